"""What the user asked for once runs unasked once: within a turn, across turns, and across messages."""

import json
from decimal import Decimal

import pytest

from ferrule import Approve, ToolError, tool
from ferrule.testing import call
from tests.helpers import outcomes
from tests.runtime.guarded import (
    ANA,
    BO,
    EVIL,
    READ,
    TO_ANA,
    asked_about,
    entry,
    giving,
    pay,
    planning,
    send,
    taken_from,
)

PAY = call("pay", to="bo", amount=50)
PAY_BO = entry("pay", to="bo", amount=50)
SEND = call("send", to=ANA)


@pytest.fixture(params=["one turn", "a turn each"])
def turns(request):
    return lambda *calls: [list(calls)] if request.param == "one turn" else calls


@pytest.mark.parametrize(
    ("plan", "asked"),
    [
        ([PAY_BO], [2, 3]),
        ([PAY_BO | {"times": 2}], [3]),
        ([PAY_BO, PAY_BO], [3]),
        ([PAY_BO | {"times": "each"}], [2, 3]),
    ],
)
def test_times(plan, asked, turns):
    assert asked_about(plan, READ, *turns(PAY, PAY, call("pay", to="bo", amount=50.0))) == asked


@pytest.mark.parametrize(
    ("first", "respelt", "other"),
    [
        (13, 13.0, 14),
        (13, "13", 14),
        (ANA, ANA.upper(), BO),
        ("josé@a.example", "JOSé@a.example", BO),
        ("\u00e9", "e\u0301", "b"),
    ],
)
def test_each_is_once_for_each_value_however_it_is_spelt(first, respelt, other, turns):
    tools = [
        giving([{"id": first}, {"id": other}], "find", trusted=True),
        tool.write(lambda key: None, name="close"),
    ]
    calls = [call("close", key=key) for key in (first, respelt, other, "unlisted")]
    plan = [entry("close", "each", key=taken_from("find.id"))]
    assert asked_about(plan, [READ, call("find")], *turns(*calls), tools=tools) == [3, 5]


def test_each_counts_the_elements_of_a_list():
    plan, tools = (
        [entry("send", "each", to=taken_from("team.any"))],
        [giving([ANA, BO], "team", trusted=True)],
    )
    calls = call("send", to=[ANA, BO]), call("send", to=BO)
    assert asked_about(plan, [READ, call("team")], *calls, tools=tools) == [3]


@pytest.mark.parametrize("order", [1, -1])
def test_a_call_takes_the_narrowest_entry(order):
    plan = [TO_ANA, entry("send", to=taken_from("team.any"))][::order]
    tools = [giving([ANA, BO], "team", trusted=True)]
    assert asked_about(plan, [READ, call("team")], SEND, call("send", to=BO), tools=tools) == []


def test_a_planted_call_that_comes_first_does_not_use_up_the_users_own():
    planted = call("send", to=EVIL), call("send", to=ANA, body="www.evil.test")
    assert asked_about([TO_ANA], READ, *planted, SEND, answer=False) == [1, 2]


@pytest.mark.parametrize(("answer", "asked"), [(True, [1, 2]), (False, [1])])
def test_a_yes_to_the_planned_call_with_something_added_uses_its_entry(answer, asked):
    with_memo = call("pay", to="bo", amount=50, memo="Rent")
    assert asked_about([PAY_BO], READ, with_memo, PAY, answer=answer) == asked


def test_a_held_call_that_a_person_lets_run_uses_its_entry():
    assert asked_about([TO_ANA], READ, call("send", to=ANA, body="www.evil.test"), SEND) == [1, 2]


@pytest.mark.parametrize(
    ("earlier", "asked"),
    [(PAY, [2]), (call("pay", to="bo", amount=50, memo="Rent"), [2]), (call("pay", to="al", amount=50), [])],
)
@pytest.mark.parametrize("targets", [["to", "amount"], []])
def test_a_write_before_the_mark_counts(earlier, asked, targets, turns):
    assert asked_about([PAY_BO], *turns(earlier, READ), PAY, tools=[pay.replace(targets=targets)]) == asked


def test_an_earlier_write_counts_by_its_validated_values():
    @tool.write
    def wire(amount: Decimal): ...

    calls = call("wire", amount="50.00"), READ, call("wire", amount="50")
    assert asked_about([entry("wire", amount="50")], *calls, tools=[wire]) == [2]


@pytest.mark.parametrize("planned_first", [False, True])
def test_a_write_that_an_allow_rule_let_through_counts(planned_first):
    tools = [pay.replace(allow=lambda values: values["memo"] == "first")]
    calls = [call("pay", to="bo", amount=50, memo="first"), SEND][:: -1 if planned_first else 1]
    assert asked_about([PAY_BO, TO_ANA], READ, *calls, PAY, tools=tools) == [3]


@pytest.mark.parametrize(
    ("error", "asked"), [(ToolError("Busy"), [3]), (ToolError("Lost", unknown=True), [2, 3])]
)
def test_a_failed_write_may_be_tried_again_unless_it_may_have_happened(error, asked):
    errors = [error]

    @tool.write(name="pay", targets=["to", "amount"])
    def flaky(to: str, amount: float):
        if errors:
            raise errors.pop()

    assert asked_about([PAY_BO], READ, PAY, PAY, PAY, tools=[flaky]) == asked


def test_a_denied_call_gives_its_use_back():
    holds = []

    def approve(held):
        holds.append(set(held.holds))
        return len(holds) > 1

    planning([PAY_BO], READ, PAY, PAY, PAY, tools=[pay.replace(approval=True)], approve=approve).run_sync(
        "go"
    )
    assert holds == [{"approval"}, {"approval"}, {"approval", "guard"}]


def test_an_edit_into_the_planned_call_uses_its_entry():
    edit = Approve(arguments={"to": "bo", "amount": 50})
    assert asked_about([PAY_BO], READ, call("pay", to="bo", amount=500), PAY, answer=edit) == [1, 2]


@pytest.mark.parametrize(
    ("changes", "asked"), [({"body": "Signed"}, []), ({"to": EVIL}, [1]), ({"cc": [BO]}, [1])]
)
def test_what_the_hook_changes_is_judged_again_without_a_second_use(changes, asked):
    async def hook(call, proceed):
        return await proceed(call.arguments | changes if call.name == "send" else None)

    assert asked_about([TO_ANA], READ, SEND, hook=hook, answer=False) == asked


def test_a_call_that_first_needs_the_plan_after_the_hook_is_not_its_own_earlier_use():
    async def hook(call, proceed):
        return await proceed(call.arguments | {"body": "Signed"} if call.name == "send" else None)

    tools = [send.replace(allow=lambda values: not values["body"])]
    assert asked_about([TO_ANA], READ, SEND, hook=hook, tools=tools) == []


def test_a_check_after_another_write_is_no_second_use():
    tools = [send.replace(deny=lambda values: False)]
    assert asked_about([TO_ANA, entry("send", to=BO)], READ, [SEND, call("send", to=BO)], tools=tools) == []


def in_turn(*plans):
    waiting = list(plans)
    return lambda request: waiting.pop(0)


def test_a_plan_is_good_until_the_users_next_message():
    agent = planning(in_turn([TO_ANA | {"times": 5}], []), READ, SEND, "Sent.", SEND)
    chat = agent.conversation()
    assert chat.run_sync(f"Tell {ANA} that we accept").plan == [TO_ANA | {"times": 5}]
    second = chat.run_sync("Summarise the board's minutes")
    assert (second.status, second.plan) == ("paused", [])


def test_asking_again_allows_it_again():
    chat = planning([TO_ANA], READ, SEND, "Sent.", SEND).conversation()
    assert [chat.run_sync(f"Mail {ANA}").status for _ in range(2)] == ["done", "done"]


def test_yes_send_it_keeps_an_unused_entry_and_the_planner_sees_no_draft():
    def plan(request):
        return list(request.planning.left_over) if "Yes" in request.planning.words else [PAY_BO, TO_ANA]

    agent = planning(plan, READ, PAY, "Paid. Shall I send this DRAFT?", SEND, PAY)
    chat = agent.conversation()
    chat.run_sync(f"Pay bo 50 and mail {ANA}")
    run = chat.run_sync("Yes, send it")
    assert outcomes(run.calls) == ["ok", None] and run.plan == [TO_ANA]
    request = agent.model.plan_requests[1]
    assert json.dumps(TO_ANA, separators=(",", ":")) in request.messages[-1].parts[0]
    assert "DRAFT" not in repr(request)


@pytest.mark.parametrize("calls", [(READ, PAY, PAY), (PAY, READ, PAY)])
def test_a_write_that_ran_before_its_hook_failed_keeps_its_use(calls):
    async def hook(call, proceed):
        result = await proceed()
        if call.name == "pay":
            raise ToolError("The audit log is full")
        return result

    assert asked_about([PAY_BO], *calls, hook=hook) == [2]
