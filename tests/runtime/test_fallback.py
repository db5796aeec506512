import pytest

from ferrule import Agent, ModelError, TextDelta, tool
from tests.mocks import Fail, MockProvider, Turn, Use


def test_an_outage_in_mid_conversation_goes_on_with_the_second_model():
    ran = []
    save = tool.write(lambda: ran.append(1), name="save")
    with (
        MockProvider("anthropic", [Use("save"), Fail(529)]) as first,
        MockProvider("gemini", [Use("save"), "done"]) as second,
    ):
        run = Agent(first.model(retries=0), [save], fallback=second.model()).run_sync("go")
    assert (run.output, ran, len(first.bodies), second.refusals) == ("done", [1, 1], 2, [])


def test_a_wrong_key_is_not_hidden():
    with MockProvider("openai", [Fail(401)]) as first, MockProvider("gemini", ["b"]) as second:
        with pytest.raises(ModelError, match="401"):
            Agent(first.model(), fallback=second.model()).run_sync("go")
        assert not second.bodies


async def test_streamed_text_is_never_followed_by_another_models():
    with (
        MockProvider("openai-chat", [Turn("Half of an answer", breaks="eof")]) as first,
        MockProvider("gemini", ["whole"]) as second,
    ):
        chat, shown = Agent(first.model(), fallback=second.model()).conversation(), []
        with pytest.raises(ModelError):
            async for event in chat.stream("go"):
                shown += [event.text] if isinstance(event, TextDelta) else []
        assert shown and "whole" not in "".join(shown) and (await chat.resume()).output == "whole"
