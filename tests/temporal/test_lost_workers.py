"""Worker processes that die or are stopped."""

import asyncio
import os
import sys
from pathlib import Path

import pytest

from benchmarks.temporal_kills import trial
from ferrule import tool
from ferrule.temporal import RemoteAgent
from tests.helpers import outcomes
from tests.temporal import doomed
from tests.temporal.support import obedient, script, until


@pytest.fixture
def book(tmp_path):
    (path := tmp_path / "book").touch()
    return path


@pytest.fixture
async def lose(workers, temporal):
    """Begins a run on a worker that dies in it, and then starts one that does not."""
    queue = os.urandom(8).hex()
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "ferrule", "worker", "--temporal", temporal, "--queue", queue),
        *("--agent", "tests.temporal.doomed:agent", "--lost-after", "3"),
        cwd=Path(__file__).parents[2],
        env=os.environ | {"DOOMED": "1"},
    )

    async def lose(prompt, approve=False):
        chat = RemoteAgent(temporal, queue=queue).conversation()
        if approve:
            held = (await chat.run(prompt)).pending
            await (await chat.resume_stream(approve=[held[0].id]).start()).aclose()
        else:
            await chat.start(prompt)
        await process.wait()
        return workers.serve(doomed.agent, queue=queue), await chat.result()

    yield lose
    if process.returncode is None:
        process.kill()
        await process.wait()


def charging(name, book, times=1):
    return script(*[[[name, {"book": str(book)}]]] * times)


@pytest.mark.parametrize("nested", [False, True])
async def test_a_lost_write_is_unknown_and_keeps_its_locks_until_it_is_settled(lose, book, nested):
    prompt = charging("charge", book, times=2)
    agent, run = await lose(script([["clerk", {"request": prompt}]]) if nested else prompt)
    assert run.pending[0].holds == ("unknown",) and len(book.read_text().split()) == 1
    assert "busy" in (await agent.run(charging("hasty", book))).calls[0].result

    run = await run.conversation.resume(deny={run.pending[0].id: "It went through."})
    assert run.pending[0].holds == ("unknown",)  # the model's next try
    assert outcomes((await agent.run(charging("charge", book))).calls) == ["ok"]
    assert len(book.read_text().split()) == 2


async def test_a_late_copy_of_the_first_approval_does_not_run_a_lost_write_again(lose, book):
    _, run = await lose(charging("approved", book), approve=True)
    run = await run.conversation.resume(approve=[run.calls[0].id])
    assert run.status == "paused" and len(book.read_text().split()) == 1
    run = await run.conversation.resume(approve=[run.pending[0].id])
    first, second = book.read_text().split()
    assert outcomes(run.calls) == ["ok"] and first == second


async def test_an_idempotent_write_is_repeated_with_the_same_key(lose, book):
    _, run = await lose(charging("repeatable", book))
    first, second = book.read_text().split()
    assert outcomes(run.calls) == ["ok"] and first == second


async def test_a_write_that_was_never_entered_is_not_unknown(lose, book):
    _, run = await lose(charging("unlucky", book))
    assert outcomes(run.calls) == ["ok"] and len(book.read_text().split()) == 1


async def test_a_write_that_no_worker_picked_up_is_not_run(workers, book):
    entered, leave = [], asyncio.Event()

    @tool.write(locks=[str(book) + "{n}"], trusted=True)
    async def occupy(n: int) -> None:
        """Take the worker's only slot."""
        entered.append(n)
        await leave.wait()

    agent = workers.serve(obedient([occupy]), max_jobs=1)
    chat = await agent.start(script([["occupy", {"n": n}] for n in range(2)]))
    await until(lambda: entered)
    cancelling = asyncio.create_task(chat.cancel())
    await asyncio.sleep(1)
    leave.set()
    await cancelling
    assert sorted(outcomes((await chat.resume()).calls)) == ["not_run", "ok"] and len(entered) == 1


async def test_a_worker_that_is_stopped_finishes_its_write(workers):
    entered = []

    @tool.write(trusted=True)
    async def slow() -> None:
        """Take a while."""
        entered.append(1)
        await asyncio.sleep(1.5)

    agent = workers.serve(obedient([slow]))
    chat = await agent.start(script([["slow", {}]]))
    await until(lambda: entered)
    await workers.stop()
    workers.serve(obedient([slow]), queue=agent.queue)
    assert outcomes((await chat.result()).calls) == ["ok"] and entered == [1]


async def test_runs_survive_workers_that_are_killed(temporal, tmp_path):
    seen, broken = await trial(temporal, tmp_path, runs=12, accounts=2, every=3, pause=0.2)
    assert seen["kills"] and not broken
