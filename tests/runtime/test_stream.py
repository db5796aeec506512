import asyncio

import pytest

from ferrule import CallEnd, CallProgress, CallStart, Context, ModelError, Run, TextDelta, tool
from ferrule.testing import Reply, call
from tests.helpers import scripted


def sync_work(ctx: Context):
    ctx.progress("half")
    return 1


async def async_work(ctx: Context):
    return sync_work(ctx)


@pytest.mark.parametrize("work", [sync_work, async_work])
async def test_events_come_in_order_and_the_run_comes_last(work):
    agent = scripted([tool.read(work, name="work")], call("work"), call("nope"), "two words")
    events = [event async for event in agent.stream("go")]
    kinds = [CallStart, CallProgress, CallEnd, CallStart, CallEnd, TextDelta, TextDelta, Run]
    assert [type(event) for event in events] == kinds
    assert events[1].text == "half" and events[2].call.result == "1"
    assert events[5].text + events[6].text == events[-1].output


async def test_a_model_error_reaches_the_reader():
    with pytest.raises(ModelError):
        async for _ in scripted([], ModelError("down")).stream("go"):
            pass


@pytest.mark.parametrize("close", [True, False], ids=["closed", "dropped"])
async def test_leaving_early_lets_a_started_write_finish_and_starts_no_more(close):
    saved = []

    @tool.write
    async def save(n: int):
        await asyncio.sleep(0.05)
        saved.append(n)

    agent = scripted([save], [call("save", n=1), call("save", n=2)])
    chat = agent.conversation()
    events = chat.stream("go")
    assert isinstance(await anext(events), CallStart)
    if close:
        await events.aclose()
        assert saved == [1]
    del events
    await chat.run("again")
    results = agent.model.requests[-1].messages[2].results
    assert saved == [1] and [result.is_error for result in results] == [False, True]


async def test_no_call_starts_behind_a_reader_who_stopped_at_the_text():
    saved = []
    agent = scripted([tool.write(lambda: saved.append(1), name="save")], Reply("Saving", (call("save"),)))
    async with agent.stream("go") as events:
        await anext(events)
        await asyncio.sleep(0.05)
    assert not saved


async def test_a_client_that_goes_away_does_not_cut_a_write():
    saved = []

    @tool.write
    async def save():
        await asyncio.sleep(0.05)
        saved.append(1)

    chat = scripted([save], call("save")).conversation()
    lines = (await chat.stream("go").start()).json_lines()
    assert b'"call_start"' in await anext(lines)
    reading = asyncio.create_task(anext(lines))
    await asyncio.sleep(0)
    reading.cancel()
    await asyncio.gather(reading, return_exceptions=True)
    assert (await chat.resume()).calls[0].outcome == "ok" and saved == [1]
