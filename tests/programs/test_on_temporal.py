"""Programs on Temporal, where one activity runs a whole program."""

import asyncio
import os
import sys
from pathlib import Path

import pytest

from ferrule import CallEnd, CallProgress, CallStart, Context, tool
from ferrule.temporal import RemoteAgent, sizes
from ferrule.temporal.wire import HistorySize
from ferrule.testing import Call
from tests.helpers import outcomes, scripted
from tests.programs import doomed
from tests.programs.support import CATCHING, obedient, program, until
from tests.temporal.support import histories


@pytest.fixture
def saved():
    return []


@pytest.fixture
def tools(saved):
    @tool.read(trusted=True)
    async def look(ctx: Context, n: int) -> int:
        ctx.progress("looking")
        return n

    @tool.write(trusted=True)
    async def save(n: float, seconds: float = 0) -> None:
        saved.append(n)
        await asyncio.sleep(seconds)

    return [look, save, save.replace(name="pay", approval=True, locks=[os.urandom(4).hex() + "{n}"])]


async def test_a_paused_program_goes_on_with_another_worker(workers, tools, saved):
    code = "import asyncio, random\nn = random.random()\nawait save(n=n)\n"
    remote = workers.serve(obedient(tools))
    run = await remote.run(code + "await asyncio.gather(pay(n=1), pay(n=2))\nawait save(n=n)")
    await workers.stop()
    workers.serve(obedient(tools), queue=remote.queue)
    first, second = (each.id for each in run.pending)
    run = await run.conversation.resume(approve=[first], edit={second: {"n": 3}})
    assert outcomes(run.calls[0].calls) == ["ok"] * 4
    assert saved[0] == saved[3] and sorted(saved[1:3]) == [1, 3]


async def test_a_stream_follows_its_calls(workers, tools):
    remote = workers.serve(obedient(tools))
    *events, run = [each async for each in remote.stream("await look(n=1)\nawait save(n=1)")]
    (outer,) = run.calls
    ids = [each.id for each in outer.calls]
    assert [each.call.id for each in events if isinstance(each, CallStart)] == [outer.id, *ids]
    assert [each.call.id for each in events if isinstance(each, CallEnd)] == [*ids, outer.id]
    assert CallProgress(ids[0], "looking") in events


async def test_a_cancel_lets_its_write_finish_and_starts_no_other(workers, tools, saved):
    chat = workers.serve(obedient(tools), lost_after=2).conversation()
    await chat.start(CATCHING + "for n in range(9): await attempt(save(n=n, seconds=1))")
    await until(lambda: saved)
    await chat.cancel()
    (stopped,) = (await chat.resume()).calls
    assert len(saved) < 9 and f"must not be made again ({len(saved)})" in stopped.result


@pytest.mark.parametrize(("name", "writes"), [("charge", 1), ("repeatable", 3)])
async def test_a_lost_worker_repeats_no_write_unasked(workers, temporal, tmp_path, name, writes):
    queue = os.urandom(8).hex()
    book = tmp_path / queue  # its name is a lock, which a write of unknown outcome keeps
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "ferrule", "worker", "--temporal", temporal, "--queue", queue),
        *("--agent", "tests.programs.doomed:agent", "--lost-after", "2"),
        cwd=Path(__file__).parents[2],
        env=os.environ | {"DOOMED": "1"},
    )
    try:
        chat = await RemoteAgent(temporal, queue=queue).start(
            f"for _ in 'ab': await {name}(book={str(book)!r})"
        )
        await process.wait()
    finally:
        if process.returncode is None:
            process.kill()
    workers.serve(doomed.agent, queue=queue)
    run = await chat.result()
    assert len(book.read_text().split()) == writes
    assert [each.holds for each in run.pending] == ([("unknown",)] if name == "charge" else [])


async def test_a_thousand_calls_with_300_writes_fit_one_history(workers, temporal, tools, saved):
    code = "for n in range(700):\n  if await look(n=n) < 300: await save(n=n)"
    run = await workers.serve(obedient(tools)).run(code)
    assert outcomes(run.calls[0].calls) == ["ok"] * 1000 and saved == list(range(300))
    assert max(len(each.events) for each in await histories(temporal, run.conversation)) < 6_000


async def test_a_program_that_fills_the_history_is_told_so_and_the_run_goes_on(
    workers, tools, saved, monkeypatch
):
    monkeypatch.setattr(sizes, "LONG_HISTORY", HistorySize(events=2_000, bytes=8_000_000, updates=5))
    monkeypatch.setattr(sizes, "FULL_HISTORY", HistorySize(events=30_000, bytes=30_000_000, updates=20))
    run = await workers.serve(obedient(tools)).run(CATCHING + "for n in range(99): await attempt(save(n=n))")
    assert "filled its workflow's history" in run.calls[0].result and run.output == "done"
    assert f"must not be made again ({len(saved)})" in run.calls[0].result


async def test_a_value_that_is_too_large_is_an_error_and_never_cut_short(workers, tools):
    export = tool.read(lambda: "a" * 2_000_000, name="export", trusted=True)
    upload = tool.write(lambda data: len(data), name="upload")
    codes = ["await export()", "await earlier_result(call_id='e')", "await upload(data='a' * 2_000_000)"]
    agent = scripted([export, upload], Call("e", "export", "{}"), *map(program, codes), programs=True)
    _, inner, earlier, sent = (await workers.serve(agent).run("go")).calls
    assert "too large to be kept whole" in inner.result and "too large to be kept whole" in earlier.result
    assert "a call takes 2,000," in sent.result and "It changed nothing" in sent.result
