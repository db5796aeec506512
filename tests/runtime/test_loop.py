import asyncio
import logging
from dataclasses import dataclass

import pytest

from ferrule import Agent, BusyError, Image, ModelError, NoAnswerError, Outside, ToolError, Usage, tool
from ferrule.core.messages import INSTRUCTIONS
from ferrule.testing import Call, Reply, ScriptedModel, call
from tests.helpers import outcomes, scripted


@tool.read
async def add(a: int, b: int) -> int:
    return a + b


@tool.read(trusted=True)
async def fail(n: int = 0):
    raise ToolError("no")


ADD = call("add", a=1, b=2)


def test_results_go_back_and_usage_adds_up():
    model = ScriptedModel([Reply(calls=(ADD,), usage=Usage(10, 2)), Reply("3", usage=Usage(20, 1))])
    run = Agent(model, [add], system="Be brief.").run_sync("1+2?")
    assert (run.status, run.output, run.usage.total_tokens) == ("done", "3", 33)
    assert [(each.name, each.arguments, each.result) for each in run.calls] == [
        ("add", {"a": 1, "b": 2}, "3")
    ]
    assert model.requests[1].messages[-1].results[0].content == "3"
    assert model.requests[0].setup.system == f"{INSTRUCTIONS}\n\nBe brief."


def test_the_default_instruction_can_be_replaced():
    agent = scripted([add], instructions="Mine.")
    agent.run_sync("go")
    assert agent.model.requests[0].setup.system == "Mine."


def test_a_conversation_remembers_and_only_appends():
    agent = scripted([add], ADD, "3")
    chat = agent.conversation(system="Own.")
    chat.run_sync("one")
    assert chat.run_sync("two").calls == []
    first, second, third = agent.model.requests
    assert first.setup is third.setup and third.messages[:3] == second.messages
    assert first.setup.system.endswith("Own.")


def test_prompt_parts():
    agent, image = scripted([]), Image(b"GIF89a")
    agent.run_sync(["Read", Outside("a mail"), image])
    text, outside, sent = agent.model.requests[0].messages[0].parts
    assert (text, sent) == ("Read", image) and outside.startswith("<data-") and "a mail" in outside
    for bad in ("", " ", [], None, [1]):
        with pytest.raises((TypeError, ValueError), match="prompt"):
            agent.run_sync(bad)


def test_s12_a_model_that_never_stops_is_stopped():
    model = ScriptedModel(lambda request: ADD)
    run = Agent(model, [add], max_steps=3).run_sync("go")
    assert [request.tool_choice for request in model.requests] == ["auto"] * 3 + ["none"]
    assert (run.status, outcomes(run.calls)) == ("limit", ["ok"] * 3 + ["not_run"])
    with pytest.raises(NoAnswerError, match=r"limit of 3 steps.*Raise the limit"):
        _ = run.output


def until_told(turn):
    return ScriptedModel(lambda request: "my best" if request.tool_choice == "none" else turn(request))


def test_the_token_limit_gives_a_last_answer():
    model = until_told(lambda _: Reply(calls=(ADD,), usage=Usage(40, 10)))
    run = Agent(model, [add], max_total_tokens=100).run_sync("go")
    assert (run.status, run.output, len(run.calls)) == ("limit", "my best", 2)


def test_the_time_limit_cuts_reads_but_lets_writes_finish():
    @tool.read(locks=["a"])
    async def hang():
        await asyncio.Event().wait()

    @tool.write(locks=["b"])
    async def save():
        await asyncio.sleep(0.6)

    model = until_told(lambda _: [call("hang"), call("save"), call("save")])
    run = Agent(model, [hang, save], max_seconds=0.5).run_sync("go")
    assert (run.status, run.output, outcomes(run.calls)) == ("limit", "my best", ["error", "ok", "not_run"])


def test_the_time_limit_bounds_a_silent_model():
    run = Agent(ScriptedModel(lambda _: asyncio.Event().wait()), max_seconds=0.05).run_sync("go")
    assert (run.status, run.answered) == ("limit", False)


def test_the_same_failing_call_stops_the_run_after_five():
    spellings = iter(['{"n":1}', '{"n": 1}'] * 9)
    run = Agent(until_told(lambda _: Call("", "fail", next(spellings))), [fail]).run_sync("go")
    assert (run.status, run.output, len(run.calls)) == ("limit", "my best", 5)


def test_failures_that_differ_or_follow_a_change_do_not_stop_the_run():
    edit = tool.write(lambda: None, name="edit")
    turns = [call("fail", n=n) for n in range(7)] + [call("fail"), call("edit")] * 7
    assert scripted([fail, edit], *turns).run_sync("go").status == "done"


def test_s13_no_call_of_a_cut_off_reply_runs():
    ran = []
    purge = tool.write(lambda days=0: ran.append(days), name="purge")
    cut = Reply(calls=(call("purge", days=1), Call("b", "purge", '{"days": 3')), stop="truncated")
    run = scripted([purge], cut).run_sync("go")
    assert not ran and run.status == "done" and all("output limit" in each.result for each in run.calls)


@pytest.mark.parametrize("stop", ["truncated", "refused"])
def test_a_cut_or_refused_answer_is_no_answer(stop):
    run = scripted([add], Reply("Half of", stop=stop)).run_sync("go")
    assert (run.status, run.text) == (stop, "Half of")
    with pytest.raises(NoAnswerError, match=stop):
        _ = run.output


def test_a_refused_reply_runs_nothing():
    run = scripted([add], Reply(calls=(ADD,), stop="refused")).run_sync("go")
    assert (run.status, outcomes(run.calls)) == ("refused", ["not_run"])


def test_s14_repeated_and_empty_ids_become_distinct():
    same, empty = (Call(call_id, "add", ADD.arguments) for call_id in ("x", ""))
    agent = scripted([add], [same, same], [same, empty])
    ids = [each.id for each in agent.run_sync("go").calls]
    sent = [c.id for message in agent.model.requests[-1].messages for c in getattr(message, "calls", ())]
    assert len(set(ids)) == 4 and all(ids) and ids[0] == "x" and sent == ids


def test_r23_a_marker_is_cut_and_the_rest_must_match_exactly():
    turn = [Call("", f"{name}<|channel|>commentary", ADD.arguments) for name in ("add", "Add")]
    assert outcomes(scripted([add], turn).run_sync("go").calls) == ["ok", "error"]


def test_a_forced_choice_lasts_one_turn_and_none_lasts_the_run():
    agent = scripted([add], ADD)
    agent.run_sync("go", tool_choice=add)
    assert [(r.tool_choice, r.only_tool) for r in agent.model.requests] == [
        ("required", "add"),
        ("auto", None),
    ]
    assert outcomes(scripted([add], ADD).run_sync("go", tool_choice="none").calls) == ["not_run"]
    with pytest.raises(ValueError, match="'sub'"):
        agent.run_sync("go", tool_choice="sub")


def test_after_a_model_error_resume_reruns_no_tool():
    ran = []
    agent = scripted([tool.write(lambda: ran.append(1), name="save")], call("save"), ModelError("down"))
    with pytest.raises(ModelError) as caught:
        agent.run_sync("go")
    assert caught.value.conversation.resume_sync().output == "done" and ran == [1]


async def test_a_second_run_at_the_same_time_raises():
    release = asyncio.Event()

    async def slow(_):
        await release.wait()
        return "late"

    chat = Agent(ScriptedModel(slow)).conversation()
    first = asyncio.create_task(chat.run("one"))
    await asyncio.sleep(0)
    with pytest.raises(BusyError):
        await chat.run("two")
    release.set()
    assert (await first).output == "late"


def test_each_step_is_logged_without_content(caplog):
    with caplog.at_level(logging.INFO, "ferrule"):
        scripted([add], call("add", a=98765, b=0)).run_sync("private")
    assert all(text in caplog.text for text in ("step 1", "'add': ok", "step 2", "ended: done"))
    assert "98765" not in caplog.text and "private" not in caplog.text


@dataclass
class Total:
    value: int


@pytest.mark.parametrize(
    ("kind", "text", "output"),
    [
        (Total, '{"value": 3}', Total(3)),
        (Total, '```json\n{"value": 3}\n```', Total(3)),
        (list[int], '{"value": [3]}', [3]),
    ],
)
def test_typed_answers_work_with_tools_and_are_corrected(kind, text, output):
    model = ScriptedModel([ADD, '{"valeu": 3}', text])
    assert Agent(model, [add], output_type=kind).run_sync("go").output == output
    assert "did you mean `value`" in model.requests[-1].messages[-1].parts[0]


def test_corrections_are_bounded():
    model = ScriptedModel(lambda _: "three")
    run = Agent(model, output_type=int).run_sync("go")
    assert (run.status, len(model.requests)) == ("limit", 3)
    with pytest.raises(NoAnswerError, match="did not fit output_type"):
        _ = run.output


def test_the_scripted_model_is_strict():
    with pytest.raises(AssertionError, match="request 2 came"):
        Agent(ScriptedModel([ADD]), [add]).run_sync("go")
    with pytest.raises(AssertionError, match="not used"):
        ScriptedModel(["a"]).assert_finished()
