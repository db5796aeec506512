"""`max_parallel` and a tool's `concurrency`."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ferrule import Agent, tool
from ferrule.testing import ScriptedModel, call
from tests.helpers import outcomes, run_turn, scripted
from tests.programs.support import as_program, tool_calls, until


class Gauge:
    """Its first calls wait until `expected` are running, so the peak cannot fall short by chance."""

    def __init__(self, expected):
        self.expected, self.now, self.peak = expected, 0, 0
        self.mutex = threading.Lock()

    @tool.read(trusted=True)
    async def work(self, seconds: float = 0.01) -> None:
        with self.mutex:
            self.now += 1
            self.peak = max(self.peak, self.now)
        try:
            await until(lambda: self.peak >= self.expected)
            await asyncio.sleep(seconds)
        finally:
            with self.mutex:
                self.now -= 1


WORK = call("work")


def clerk_with(tools, turn, **options):
    model = ScriptedModel(lambda request: turn if len(request.messages) == 1 else "done")
    return Agent(model, tools, name="clerk", **options).as_tool(description="Works.")


ERRAND = call("clerk", request="Go.")


@pytest.fixture(params=["here", "temporal"])
def served(request):
    return (lambda agent: agent) if request.param == "here" else request.getfixturevalue("workers").serve


def test_32_calls_run_at_once_by_default():
    gauge = Gauge(32)
    assert outcomes(run_turn([gauge.work], *[WORK] * 100)) == ["ok"] * 100 and gauge.peak == 32


@pytest.mark.parametrize("cap", ["max_parallel", "concurrency"])
@pytest.mark.parametrize("made_by", ["model", "programs", "agents"])
async def test_a_cap_counts_calls_at_every_depth(served, cap, made_by):
    gauge = Gauge(3)
    work = gauge.work.replace(concurrency=3 if cap == "concurrency" else None)
    turn = {"model": [WORK] * 8, "programs": [as_program([WORK] * 4)] * 4, "agents": [ERRAND] * 4}[made_by]
    options = {"max_parallel": 3} if cap == "max_parallel" else {}
    agent = scripted([work, clerk_with([work], [WORK] * 4)], turn, programs=True, **options)
    assert set(outcomes(tool_calls(await served(agent).run("go")))) == {"ok"} and gauge.peak == 3


def test_an_inner_agent_keeps_its_own_lower_cap():
    gauge = Gauge(2)
    run_turn([clerk_with([gauge.work], [WORK] * 8, max_parallel=2)], ERRAND)
    assert gauge.peak == 2


def test_concurrency_holds_across_runs_threads_and_copies_of_the_tool():
    gauge = Gauge(2)
    work = gauge.work.replace(concurrency=2)

    def run(_):
        return outcomes(asyncio.run(scripted([work.replace(timeout=50)], [WORK] * 4).run("go")).calls)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(4))) == [["ok"] * 4] * 4
    assert gauge.peak == 2


@pytest.mark.parametrize("cap", ["max_parallel", "concurrency"])
async def test_waiting_does_not_count_against_the_timeout(served, cap):
    options = {"concurrency": 1 if cap == "concurrency" else None, "locks": [os.urandom(4).hex()]}
    tools = [Gauge(1).work.replace(**options)]
    tools.append(tools[0].replace(name="hasty", timeout=1))
    turn = [call("work", seconds=1.1), call("hasty")]
    agent = scripted(tools, turn, max_parallel=1 if cap == "max_parallel" else 32)
    assert outcomes((await served(agent).run("go")).calls) == ["ok", "ok"]


async def test_cancels_and_timeouts_leak_no_slot():
    gauge = Gauge(0)
    work = gauge.work.replace(concurrency=2)
    for ticks in range(30):
        task = asyncio.create_task(scripted([work], [call("work", seconds=ticks % 2)] * 5).run("go"))
        for _ in range(ticks):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
    await scripted([work.replace(timeout=0.01)], [call("work", seconds=60)] * 5).run("go")
    await until(lambda: gauge.now == 0)
    gauge.expected, gauge.peak = 2, 0
    assert outcomes((await scripted([work], [WORK] * 6).run("go")).calls) == ["ok"] * 6 and gauge.peak == 2


def test_one_slot_is_enough_for_agents_and_programs_within_each_other():
    inner = clerk_with([Gauge(1).work], [as_program([WORK] * 2)] * 2, programs=True, max_parallel=1)
    calls = run_turn([inner], *[as_program([ERRAND] * 2)] * 2, programs=True, max_parallel=1)
    assert [each.result for each in calls] == ['["done","done"]'] * 2


def test_a_tool_can_reach_itself_through_an_agent():
    @tool.read(concurrency=1)
    async def dig(depth: int) -> int:
        if depth == 0:
            return 0
        return int((await scripted([dig], call("dig", depth=depth - 1)).run("go")).calls[0].result) + 1

    assert run_turn([dig], call("dig", depth=2))[0].result == "2"


async def test_a_task_that_outlives_its_call_is_capped_again():
    gauge, tasks, ended = Gauge(1), [], asyncio.Event()
    work = gauge.work.replace(concurrency=1)

    async def later():
        await ended.wait()
        await scripted([work], [WORK] * 4).run("go")

    async def hook(call, proceed):
        tasks.append(asyncio.create_task(later()))
        return await proceed()

    await scripted([work], WORK, hook=hook).run("go")
    ended.set()
    await tasks[0]
    assert gauge.peak == 1


async def test_a_call_that_waits_for_a_lock_leaves_its_slot_to_the_locks_holder():
    lock, has_lock, has_slot = os.urandom(4).hex(), asyncio.Event(), asyncio.Event()
    work = Gauge(1).work.replace(concurrency=1, timeout=None)

    async def clerks_turn(request):
        has_lock.set()
        await has_slot.wait()
        return WORK if len(request.messages) == 1 else "done"

    async def hook(call, proceed):
        has_slot.set()
        return await proceed()

    clerk = Agent(ScriptedModel(clerks_turn), [work], name="clerk").as_tool(
        description="Works.", locks=[lock]
    )
    holder = asyncio.create_task(scripted([clerk], ERRAND).run("go"))
    await has_lock.wait()
    waiter = scripted([work.replace(effect="write", locks=[lock])], WORK, hook=hook).run("go")
    assert [outcomes(run.calls) for run in await asyncio.gather(holder, waiter)] == [["ok"], ["ok"]]


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", True])
def test_a_cap_is_a_positive_whole_number(count):
    with pytest.raises((TypeError, ValueError), match="concurrency"):
        tool.read(lambda: 1, name="look", concurrency=count)
    with pytest.raises((TypeError, ValueError), match="max_parallel"):
        scripted([], max_parallel=count)
