"""Long conversations and large values, against a real server's limits."""

import pytest

from ferrule import Agent, Image, tool
from ferrule.core.records import Result
from ferrule.temporal import sizes
from ferrule.temporal.wire import HistorySize
from ferrule.testing import ScriptedModel, call
from tests.helpers import scripted
from tests.temporal.support import as_bytes, histories, obedient, script

PHOTO = Image(b"\x89PNG\r\n\x1a\n" + bytes(3_000_000))


@tool.read(trusted=True)
def text(chars: int) -> str:
    """Some text."""
    return "é" * (chars - 3) + "end"


@tool.read
def photo() -> Image:
    """A photo."""
    return PHOTO


def reading(offset):
    return lambda request: call("read_result", call_id=request.messages[1].calls[0].id, offset=offset)


async def test_s8_with_a_store_megabytes_pass_and_stay_out_of_history(workers, temporal, tmp_path):
    agent = scripted([text, photo], [call("text", chars=5_000_000), call("photo")], reading(4_999_997))
    run = await workers.serve(agent, store=tmp_path).run(["Look.", PHOTO])
    assert (run.calls[1].images, run.calls[2].result) == ((PHOTO,), "end")
    assert agent.model.requests[-1].messages[0].parts[1] == PHOTO
    assert len(as_bytes(await histories(temporal, run.conversation))) < 100_000


async def test_s8_without_one_a_result_is_cut_and_a_prompt_is_refused(workers):
    calls = [call("text", chars=5_000_000), call("photo")]
    agent = workers.serve(scripted([text, photo], calls, reading(500_000)))
    cut, blank, later = (await agent.run("Go.")).calls
    assert all(each.outcome == "ok" and "The rest is gone" in each.result for each in (cut, blank))
    assert later.result.startswith("é" * 1000)
    with pytest.raises(ValueError, match=r"limit through Temporal is 1,500,000.*store"):
        await agent.run(["Look.", PHOTO])


@pytest.mark.parametrize("room", [1000, 50_000, 700_000])
@pytest.mark.parametrize("character", ["a", "🙂", "\0"])
def test_a_result_is_made_to_fit(room, character):
    result = Result("a", character * 30_000, "unknown", whole=character * 1_000_000, outside=True)
    cut = sizes.fitted(result, room)
    assert room / 3 < sizes.size_of(cut) <= room and (cut.outcome, cut.outside) == ("unknown", True)


async def test_s16_each_result_enters_history_once(workers, temporal):
    run = await workers.serve(scripted([text], *[call("text", chars=10_000)] * 20)).run("Go.")
    assert run.output == "done"
    assert len(as_bytes(await histories(temporal, run.conversation))) < 2 * 20 * 20_000


async def test_a_conversation_goes_on_across_new_histories(workers, temporal, monkeypatch):
    monkeypatch.setattr(sizes, "LONG_HISTORY", HistorySize(40, 10**9, 10**9))
    chat = workers.serve(obedient([text])).conversation()
    prompt = script(*[[["text", {"chars": 9}]]] * 6)
    assert len((await chat.run(prompt)).calls) == 6
    events = [type(event).__name__ async for event in chat.stream(prompt)]
    assert events.count("CallEnd") == 6
    found = await histories(temporal, chat)
    assert len(found) > 3 and max(len(history.events) for history in found) < 80


async def test_a_full_conversation_ends_and_says_why(workers, monkeypatch):
    monkeypatch.setattr(sizes, "FULL_HISTORY", HistorySize(10**9, 3_000_000, 10**9))
    chat = workers.serve(Agent(ScriptedModel(lambda _: call("text", chars=500_000)), [text])).conversation()
    run = await chat.run("Go.")
    assert run.status == "limit" and "store" in run.reason and len(run.calls) == 3
    with pytest.raises(ValueError, match="filled"):
        await chat.run("More.")
