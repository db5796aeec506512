"""Odd things that programs, tools and models do. Each works, or fails with a clear error."""

import asyncio
import inspect
from operator import methodcaller

import pytest

from ferrule import Agent, ModelError, NoAnswerError, Usage, tool
from ferrule.testing import Reply, ScriptedModel, call
from tests.helpers import outcomes, scripted
from tests.mocks import PROTOCOLS, MockProvider, Turn, Use

look = tool.read(lambda: 1, name="look")


@pytest.mark.parametrize("option", inspect.signature(Agent).parameters)
def test_setting_an_agents_option_raises(option):
    with pytest.raises(AttributeError, match=f"{option}=..."):
        setattr(scripted([]), option, None)


@pytest.mark.parametrize("option", ["system", "tools", "deps", "model"])
def test_setting_a_conversations_option_raises(option):
    with pytest.raises(AttributeError, match=option):
        setattr(scripted([]).conversation(), option, None)


@pytest.mark.parametrize("change", [methodcaller("append", look), methodcaller("clear"), methodcaller("pop")])
def test_changing_an_agents_list_of_tools_raises(change):
    agent = scripted([look])
    with pytest.raises(TypeError, match="tools="):
        change(agent.tools)
    assert agent.tools == [look] and len(agent.tools + [look]) == 2  # noqa: RUF005


def test_a_subclass_may_have_attributes_of_its_own():
    class Desk(Agent):
        def __init__(self):
            super().__init__(ScriptedModel(["done"]))
            self.name = "desk"

    assert Desk().run_sync("go").output == "done"
    with pytest.raises(AttributeError):
        Desk().model = None


@pytest.mark.parametrize("fallback", [None, [], ()])
def test_no_fallback(fallback):
    model = ScriptedModel(["done"])
    assert Agent(model, fallback=fallback).model is model


def exits():
    raise GeneratorExit


async def exits_async():
    await asyncio.sleep(0)
    raise GeneratorExit


def exits_while_read():
    yield 1
    raise GeneratorExit


async def exits_while_read_async():
    yield 1
    raise GeneratorExit


@pytest.mark.parametrize("hook", [None, lambda call, proceed: proceed()], ids=["no hook", "hook"])
@pytest.mark.parametrize("function", [exits, exits_async, exits_while_read, exits_while_read_async])
def test_a_tool_that_raises_generator_exit_gives_an_error(function, hook):
    act = tool.read(function, name="act", timeout=3)
    run = scripted([act, look], [call("act"), call("look")], hook=hook).run_sync("go")
    assert outcomes(run.calls) == ["error", "ok"] and "GeneratorExit" in run.calls[0].result


@pytest.mark.parametrize("count", [10**400, 2**63, -1], ids=["400 digits", "64 bits", "negative"])
@pytest.mark.parametrize("kind", ["input_tokens", "output_tokens", "cache_read_tokens", "requests"])
def test_an_impossible_count_is_a_model_error_that_can_be_resumed(tmp_path, kind, count):
    agent = scripted([], Reply("Hi", usage=Usage(**{kind: count})), journal=tmp_path / "runs.db")
    with pytest.raises(ModelError, match="impossible"):
        agent.conversation("c").run_sync("go")
    assert agent.conversation("c").resume_sync().output == "done"


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("empty", ["", " \n"])
@pytest.mark.parametrize("calls", [[], [Use("look")]], ids=["at once", "after a call"])
def test_an_empty_answer_is_asked_for_once_more(protocol, empty, calls):
    with MockProvider(protocol, [*calls, Turn(empty), "It is 1."]) as mock:
        run = Agent(mock.model(), [look]).run_sync("go")
    assert (run.output, len(run.calls), mock.refusals) == ("It is 1.", len(calls), [])


def test_two_empty_answers_are_no_answer_and_the_conversation_goes_on():
    run = scripted([look], call("look"), "", "", "").run_sync("go")
    with pytest.raises(NoAnswerError, match="empty twice"):
        _ = run.output
    assert run.conversation.run_sync("Well?").output == "done"


def test_an_inner_agents_empty_answer_is_asked_for_once_more():
    inner = scripted([look], call("look"), "").as_tool(description="Looks.")
    assert scripted([inner], call("agent", request="Look")).run_sync("go").calls[0].result == "done"
