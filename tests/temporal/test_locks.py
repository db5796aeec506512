"""Named locks between conversations and workers."""

import asyncio
import os
import threading

import pytest

from ferrule import FerruleError, tool
from tests.helpers import outcomes
from tests.temporal.support import obedient, script, until, workflow_of


@pytest.fixture
def name():
    """Locks belong to the namespace, which tests share."""
    return os.urandom(4).hex()


def holder(entered, leave, **options):
    @tool.write(locks=["{names}"], trusted=True, **options)
    def hold(names: list[str], stay: bool = False) -> None:
        """Hold them."""
        entered.append(names)
        if stay:
            leave.wait(90)

    return hold


def holding(*names, stay=False, using="hold"):
    return script([[using, {"names": names, "stay": stay}]])


async def test_s10_transfers_in_every_direction_lose_nothing_across_queues(workers, name):
    books = dict.fromkeys("abcd", 100)

    @tool.write(locks=[name + "{source}", name + "{target}"], trusted=True)
    async def move(source: str, target: str) -> None:
        """Move one."""
        before = dict(books)
        await asyncio.sleep(0.1)
        books.update({source: before[source] - 1, target: before[target] + 1})

    clerk = obedient([move], name="clerk").as_tool(description="Moves.")
    plain, outer = workers.serve(obedient([move])), workers.serve(obedient([clerk]))
    moves = [script([["move", {"source": a, "target": b}]]) for a, b in ("ab", "ba", "bc", "cd", "da", "ac")]
    nested = [script([["clerk", {"request": each}]]) for each in moves]
    runs = await asyncio.gather(*map(plain.run, moves), *map(outer.run, nested))
    assert {call.outcome for run in runs for call in run.calls} == {"ok"}
    assert books == {"a": 100, "b": 98, "c": 102, "d": 100}


async def test_a_wait_ends_as_busy_and_keeps_none_of_its_locks(workers, name):
    entered, leave = [], threading.Event()
    hold, others = holder(entered, leave), [f"{name}{n}" for n in range(8)]
    agent = workers.serve(obedient([hold, hold.replace(name="hasty", timeout=1)]))
    first = await agent.start(holding(name, stay=True))
    await until(lambda: entered)
    (busy,) = (await agent.run(holding(name, *others, using="hasty"))).calls
    assert busy.outcome == "not_run" and "busy" in busy.result
    assert outcomes((await agent.run(holding(*others))).calls) == ["ok"]
    leave.set()
    assert outcomes((await first.result()).calls) == ["ok"]


async def test_reads_share_a_lock(workers, name):
    barrier = threading.Barrier(2, timeout=60)
    look = tool.read(lambda: barrier.wait(), name="look", description="Look.", locks=[name])
    agent = workers.serve(obedient([look]))
    runs = await asyncio.gather(*(agent.run(script([["look", {}]])) for _ in range(2)))
    assert [run.calls[0].outcome for run in runs] == ["ok", "ok"]


async def test_a_hook_that_changes_the_arguments_changes_the_locks(workers, name):
    async def hook(call, proceed):
        return await proceed(call.arguments | {"names": [name]})

    entered, leave = [], threading.Event()
    agent = workers.serve(obedient([holder(entered, leave)], hook=hook))
    await agent.start(holding(f"{name}a", stay=True))
    await until(lambda: entered)
    second = await agent.start(holding(f"{name}b"))
    await asyncio.sleep(1.5)
    assert entered == [[name]]
    leave.set()
    assert outcomes((await second.result()).calls) == ["ok"]


@pytest.mark.parametrize("end", ["timeout", "cancel", "terminate"])
async def test_locks_last_as_long_as_the_thread_and_no_longer(workers, temporal, name, end):
    entered, leave = [], threading.Event()
    hold = holder(entered, leave)
    agent = workers.serve(obedient([hold, hold.replace(name="hasty", timeout=3)]), lost_after=3)
    first = await agent.start(holding(name, stay=True, using="hasty" if end == "timeout" else "hold"))
    await until(lambda: entered)
    second = await agent.start(holding(name))
    if end == "timeout":
        assert outcomes((await first.result()).calls) == ["unknown"]
    else:
        await getattr(await workflow_of(temporal, first), end)()
    await asyncio.sleep(10 if end == "terminate" else 1)  # past the time when a desk would free them
    assert len(entered) == 1
    leave.set()
    assert outcomes((await second.result()).calls) == ["ok"]
    if end != "timeout":
        with pytest.raises(FerruleError, match="cannot go on"):
            await first.resume()
