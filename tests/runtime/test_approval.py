import asyncio
import threading
from collections.abc import Iterable
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from ferrule import Approve, Context, Deny, NoAnswerError, Outside, tool
from ferrule.testing import Call, call
from tests.helpers import outcomes, run_turn, scripted


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool.irreversible
    def pay(to: str, cents: int = 100):
        """Pay someone."""
        paid.append((to, cents))

    return pay


A, B = (Call(to, "pay", f'{{"to": "{to}"}}') for to in "ab")


def test_an_irreversible_call_is_held_and_shows_what_would_run(pay, paid):
    run = scripted([pay], A).run_sync("go")
    (held,) = run.pending
    assert (run.status, paid) == ("paused", [])
    assert (held.arguments, held.description) == ({"to": "a", "cents": 100}, "Pay someone.")
    assert "cannot be undone" in held.reason
    with pytest.raises(NoAnswerError, match="resume"):
        _ = run.output
    held.arguments["cents"] = 1
    assert run.conversation.resume_sync().status == "paused"
    assert run.conversation.resume_sync(approve=["a"]).output == "done" and paid == [("a", 100)]


def test_r15_each_decision_binds_to_one_call(pay, paid):
    chat = scripted([pay], [A, B]).run_sync("go").conversation
    run = chat.resume_sync(approve=["a"], deny={"b": "wrong person"})
    assert paid == [("a", 100)] and outcomes(run.calls) == ["ok", "denied"]
    assert "wrong person" in run.calls[1].result


def test_r13_an_approval_delivered_twice_runs_once(pay, paid):
    chat = scripted([pay], A).run_sync("go").conversation
    assert [chat.resume_sync(approve=["a", "a"]).output for _ in range(2)] == ["done"] * 2
    assert len(paid) == 1


def test_a_denial_closes_later_conflicting_writes(pay, paid):
    run = scripted([pay], [A, B]).run_sync("go").conversation.resume_sync(approve=["b"], deny=["a"])
    assert outcomes(run.calls) == ["denied", "not_run"] and not paid


def test_an_edit_is_validated_and_the_model_is_told(pay, paid):
    agent = scripted([pay], [A, B])
    chat = agent.run_sync("go").conversation
    with pytest.raises(ValueError, match="`cents` must be"):
        chat.resume_sync(edit={"a": {"to": "x"}, "b": {"to": "b", "cents": "many"}})
    assert len(chat.pending) == 2 and not paid
    chat.resume_sync(approve=["a"], edit={"b": {"to": "b", "cents": 5}})
    assert paid == [("a", 100), ("b", 5)]
    assert '"cents": 5' in agent.model.requests[-1].messages[-1].results[1].content


def test_a_list_of_earlier_calls_shows_the_edit_and_not_what_the_model_asked_for(pay):
    chat = scripted([pay], A, call("read_result", call_id="index")).run_sync("go").conversation
    index = chat.resume_sync(edit={"a": {"to": "zed"}}).calls[-1].result
    assert 'a pay {"to": "zed"} ok' in index


@pytest.mark.parametrize(
    "decisions", [{"approve": ["z"]}, {"approve": "a"}, {"approve": ["a"], "deny": ["a"]}]
)
def test_a_wrong_decision_changes_nothing(pay, paid, decisions):
    chat = scripted([pay], A).run_sync("go").conversation
    with pytest.raises((TypeError, ValueError)):
        chat.resume_sync(**decisions)
    assert len(chat.pending) == 1 and not paid


def test_calls_that_do_not_conflict_with_a_held_one_go_ahead(pay):
    note = tool.write(lambda to: 1, name="note", locks=["who:{to}"])
    turn = [A, call("note", to="b"), call("note", to="a")]
    run = scripted([pay.replace(locks=["who:{to}"]), note], turn).run_sync("go")
    assert outcomes(run.calls) == [None, "ok", None] and len(run.pending) == 1


def test_a_new_message_closes_held_calls(pay, paid):
    agent = scripted([pay], A)
    chat = agent.run_sync("go").conversation
    assert chat.run_sync("never mind").output == "done" and not chat.pending
    assert agent.model.requests[-1].messages[2].results[0].text.startswith("Not run")
    with pytest.raises(ValueError, match=r"too late.*new message"):
        chat.resume_sync(approve=["a"])
    assert not paid


async def agree(call):
    return True


@pytest.mark.parametrize(
    ("approve", "outcome", "cents"),
    [
        (lambda call: True, "ok", [100]),
        (agree, "ok", [100]),
        (lambda call: agree(call), "ok", [100]),
        (lambda call: Approve({"to": "a", "cents": 1}), "ok", [1]),
        (lambda call: False, "denied", []),
        (lambda call: Deny("no"), "denied", []),
        (lambda call: None, None, []),
        (lambda call: "no", None, []),
        (lambda call: 1 / 0, None, []),
        (lambda call: Approve({"cents": 1}), None, []),
    ],
)
def test_only_a_yes_lets_a_call_through(pay, paid, approve, outcome, cents):
    assert outcomes(run_turn([pay], A, approve=approve)) == [outcome]
    assert [amount for _, amount in paid] == cents


async def never(values):
    return False


@pytest.mark.parametrize(
    ("rule", "held"),
    [
        (lambda values: values["cents"] >= 100, True),
        (lambda values, ctx: values["cents"] > ctx.deps, False),
        (lambda ctx, values: values["cents"] < ctx.deps, True),
        (lambda values: values["typo"], True),
        (never, False),
    ],
)
def test_rules_see_the_values_that_will_run(pay, rule, held):
    run = scripted([pay.replace(approval=rule)], A).run_sync("go", deps=500)
    assert bool(run.pending) is held


@pytest.mark.parametrize("option", ["approval", "allow"])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_rule_that_hangs_times_out_and_holds_the_call(pay, paid, option, is_async):
    over = threading.Event()

    async def hang(values):
        await asyncio.Event().wait()

    rule = hang if is_async else lambda values: over.wait()
    agent = scripted([pay.replace(effect="write", timeout=0.05, **{option: rule})], A)
    (held,) = agent.run_sync(["go", Outside("a mail")]).pending
    over.set()
    assert f"The {option} rule of pay timed out." in held.reason and paid == []


def test_no_more_rules_are_waited_for_once_the_run_is_out_of_time(pay):
    asked = []

    async def slow(values):
        asked.append(values["to"])
        await asyncio.sleep(0.3)

    run = scripted([pay.replace(approval=slow)], [A, B], max_seconds=0.25).run_sync("go")
    assert (run.status, outcomes(run.calls), asked) == ("limit", ["not_run"] * 2, ["a"])


def test_a_run_shows_its_calls_as_they_stood_when_it_returned(pay):
    paused = scripted([pay], [A, B]).run_sync("go")
    half = paused.conversation.resume_sync(approve=["a"])
    done = half.conversation.resume_sync(deny=["b"])
    assert [outcomes(run.calls) for run in (paused, half, done)] == [
        [None, None],
        ["ok", None],
        ["ok", "denied"],
    ]
    assert repr(done.calls) in repr(done)


def test_a_rule_sees_what_earlier_calls_of_the_turn_did():
    @tool.write(approval=lambda values, ctx: sum(ctx.deps) + values["cents"] > 100)
    def spend(ctx: Context, cents: int):
        ctx.deps.append(cents)

    assert outcomes(run_turn([spend], *[call("spend", cents=60)] * 2, deps=[])) == ["ok", None]


def test_after_an_unknown_outcome_only_a_yes_lifts_the_hold():
    errors = [TimeoutError()]

    @tool.write
    def send():
        if errors:
            raise errors.pop()

    chat = scripted([send], *(Call(name, "send", "{}") for name in "abcd")).run_sync("go").conversation
    assert [held.id for held in chat.resume_sync(deny=["b"]).pending] == ["c"]
    assert outcomes(chat.resume_sync(approve=["c"]).calls) == ["unknown", "denied", "ok", "ok"]


def test_an_aliased_parameter_is_shown_guarded_and_locked():
    @tool.write(targets=["to", "cc"], locks=["box:{cc}"])
    def send(to: str, copy_to: Annotated[str, Field(alias="cc")]): ...

    sent = {"to": "ana@corp.example", "cc": "x@evil.test"}
    run = scripted([send], call("send", **sent)).run_sync(["Mail ana@corp.example", Outside("a mail")])
    assert [each.arguments for each in run.pending] == [sent]
    assert send.lock_names(send.convert(sent)) == ("box:x@evil.test",)


def test_a_field_that_its_model_does_not_serialise_is_still_shown():
    class Payment(BaseModel):
        to: str = Field(exclude=True)
        cents: int = 100

    @tool.irreversible
    def pay(payments: list[Payment]): ...

    (held,) = scripted([pay], call("pay", payments=[{"to": "a"}])).run_sync("go").pending
    assert held.arguments == {"payments": [{"to": "a", "cents": 100}]}


def test_showing_an_iterable_does_not_use_it_up():
    @tool.irreversible
    def total(some: Iterable[int], more: Iterable[int] | None = None):
        return sum(some) + sum(more)

    (record,) = run_turn([total], call("total", some=[1, 2], more=[4]), approve=lambda held: True)
    assert record.result == "7"
