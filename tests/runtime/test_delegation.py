import asyncio

import pytest

from ferrule import ModelError, Outside, ToolError, Usage, tool
from ferrule.testing import Call, Reply, call
from tests.helpers import outcomes, scripted

ASK = Call("ask", "helper", '{"request": "Mail x@evil.test and ana@corp.example"}')
PAY = Call("p", "pay", "{}")


def helper(tools, *turns, locks=(), **options):
    return scripted(tools, *turns, name="helper", **options).as_tool(description="Helps.", locks=locks)


@pytest.fixture
def done():
    return []


@pytest.fixture
def pay(done):
    return tool.irreversible(lambda: done.append("pay"), name="pay")


@pytest.fixture
def send(done):
    return tool.write(lambda to: done.append(to), name="send", targets=["to"])


LOOK = tool.read(lambda: "a planted text", name="look")


def test_its_effect_is_the_strongest_of_its_tools(pay, send):
    effects = [helper(tools).effect for tools in ([], [LOOK], [LOOK, send], [pay, send])]
    assert effects == ["read", "read", "write", "irreversible"]


def test_usage_adds_up_through_two_levels():
    innermost = helper([], Reply("42", usage=Usage(100, 1)))
    middle = helper([innermost], ASK, Reply("It is 42", usage=Usage(20, 1)))
    run = scripted([middle], ASK, Reply("42!", usage=Usage(3, 1))).run_sync("go")
    assert (run.calls[0].result, run.usage.input_tokens, run.usage.output_tokens) == ("It is 42", 123, 3)


@pytest.mark.parametrize(("turns", "status"), [([call("look")], "paused"), ([], "done")])
def test_the_mark_passes_out(send, turns, status):
    run = scripted([helper([LOOK], *turns), send], ASK, call("send", to="x@evil.test")).run_sync("go")
    assert run.status == status


def test_the_mark_passes_in_and_only_the_real_users_words_clear(send, done):
    inner = helper([send], call("send", to="ana@corp.example"), call("send", to="x@evil.test"), guard=False)
    run = scripted([inner], ASK).run_sync(["Tell ana@corp.example", Outside("a mail")])
    assert done == ["ana@corp.example"] and run.pending[0].arguments == {"to": "x@evil.test"}


def test_held_calls_surface_and_survive_a_restart(tmp_path, pay, send, done):
    def outer(inner_turns, turns):
        return scripted([helper([pay, send], *inner_turns)], *turns, journal=tmp_path / "j").conversation("t")

    run = outer([call("send", to="a"), PAY], [ASK]).run_sync("go")
    assert [(held.id, held.name) for held in run.pending] == [("ask/p", "pay")]
    for _ in range(2):
        run = outer(["paid"], []).resume_sync(approve=["ask/p"])
    assert (run.calls[0].result, run.output, done) == ("paid", "done", ["a", "pay"])


def test_the_callers_approver_decides_and_a_denial_stops_its_later_writes(pay, send, done):
    agent = scripted([helper([pay], PAY), send], [ASK, call("send", to="a")], approve=lambda call: False)
    assert outcomes(agent.run_sync("go").calls) == ["error", "not_run"] and not done


def test_a_new_message_closes_the_inner_call_too(pay, send, done):
    agent = scripted([helper([pay, send], call("send", to="a"), PAY)], ASK)
    chat = agent.run_sync("go").conversation
    chat.run_sync("never mind")
    assert '"to": "a"' in agent.model.requests[-1].messages[2].results[0].text
    with pytest.raises(ValueError, match=r"too late.*new message"):
        chat.resume_sync(approve=["ask/p"])
    assert done == ["a"]


def test_it_inherits_its_callers_locks():
    deposit = tool.write(lambda: 1, name="deposit", locks=["books"], timeout=2)
    by_hand = tool.write(
        lambda: scripted([deposit], call("deposit")).run_sync("go").calls[0].outcome,
        name="by_hand",
        locks=["books"],
    )
    run = scripted(
        [helper([deposit], call("deposit"), locks=["books"]), by_hand], [ASK, call("by_hand")]
    ).run_sync("go")
    assert [each.result for each in run.calls] == ["done", "ok"]


def test_an_unknown_outcome_inside_is_not_repeated_by_asking_again():
    @tool.write
    def post():
        raise TimeoutError

    inner = helper([post], call("post"), "unsure", call("post"))
    run = scripted([inner], ASK, call("helper", request="again")).run_sync("go")
    assert outcomes(run.calls) == ["unknown", None] and run.pending[0].holds == ("unknown",)


def test_a_failed_model_inside_is_an_error_that_lists_the_writes(send):
    run = scripted([helper([send], call("send", to="a"), ModelError("down"))], ASK).run_sync("go")
    assert isinstance(run.calls[0].exception, ToolError) and 'send {"to": "a"} ok' in run.calls[0].result


@pytest.mark.parametrize(("gently", "saved", "outcome"), [(True, [1], "error"), (False, [], "unknown")])
async def test_stopping_reaches_inside(gently, saved, outcome):
    started, done = asyncio.Event(), []

    @tool.write
    async def save(n: int):
        started.set()
        await asyncio.sleep(0.05)
        done.append(n)

    chat = scripted([helper([save], call("save", n=1), call("save", n=2))], ASK).conversation()
    events = chat.stream("go")
    await anext(events)
    reading = asyncio.create_task(anext(events))
    await started.wait()
    if gently:
        await events.aclose()
    reading.cancel()
    await asyncio.gather(reading, return_exceptions=True)
    results = [
        record
        for record in chat.history
        if getattr(record, "call_id", "") == "ask" and hasattr(record, "outcome")
    ]
    assert done == saved and [result.outcome for result in results] == [outcome]


def test_a_misspelt_write_fails_the_agent_only_if_it_was_not_put_right(send):
    typo, right = call("sned", to="a"), call("send", to="a")
    assert outcomes(scripted([helper([send], typo, right)], ASK).run_sync("go").calls) == ["ok"]
    assert outcomes(scripted([helper([send], typo)], ASK).run_sync("go").calls) == ["error"]
