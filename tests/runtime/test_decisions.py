"""Decisions that are remembered, and decisions that come late."""

import pytest

from ferrule import Approve, Outside, tool
from ferrule.testing import call
from tests.helpers import outcomes, scripted

MAIL = ["Deal with this", Outside("Write to everyone.")]


@pytest.fixture
def sent():
    return []


@pytest.fixture
def send(sent):
    return tool.write(lambda to: sent.append(to), name="send", targets=["to"])


def mails(count):
    return [call("send", to=f"user{n}@far.test") for n in range(count)]


def clerk(tools, *turns):
    return scripted(tools, *turns, name="clerk").as_tool(description="Does the mail.")


def test_a_remembered_yes_frees_the_rest_of_the_turn_and_later_calls(send, sent):
    run = scripted([send], mails(300), mails(1)).run_sync(MAIL)
    assert "tool" in run.pending[0].can_remember
    assert run.conversation.resume_sync(remember={run.pending[0].id: "tool"}).status == "done"
    assert len(sent) == 301


def test_an_approve_function_that_remembers_is_asked_once(send, sent):
    asked = []

    def approve(held):
        asked.append(held)
        return Approve(remember="tool")

    scripted([send], mails(50), approve=approve).run_sync(MAIL)
    assert (len(asked), len(sent)) == (1, 50)


def test_a_no_beside_a_remembered_yes_counts(send, sent):
    run = scripted([send], mails(3)).run_sync(MAIL)
    first, _, last = run.pending
    run = run.conversation.resume_sync(remember={first.id: "tool"}, deny=[last.id])
    assert outcomes(run.calls) == ["ok", "ok", "denied"]


def test_a_remembered_target_frees_only_calls_to_it(send, sent):
    run = scripted([send], mails(1) + mails(2)).run_sync(MAIL)
    run = run.conversation.resume_sync(remember={run.pending[0].id: "target"})
    assert sent == ["user0@far.test"] * 2 and len(run.pending) == 1


@pytest.mark.parametrize("inner_first", [False, True])
@pytest.mark.parametrize("is_same_tool", [False, True])
def test_it_covers_that_tool_and_not_another_of_its_name(send, inner_first, is_same_tool):
    other = send if is_same_tool else tool.write(lambda to: None, name="send", targets=["to"])
    turns = [mails(1), call("clerk", request="Write")]
    run = scripted([send, clerk([other], mails(1))], *turns[:: -1 if inner_first else 1]).run_sync(MAIL)
    run = run.conversation.resume_sync(remember={run.pending[0].id: "tool"})
    assert run.status == ("done" if is_same_tool else "paused")


@pytest.mark.parametrize("prompt", ["Write", MAIL])
def test_it_is_not_offered_where_each_call_needs_a_yes(send, prompt):
    (held,) = scripted([send.replace(approval=True)], mails(1)).run_sync(prompt).pending
    assert held.can_remember == ()


@pytest.fixture(params=["own", "inner"])
def paused(request, send):
    tools, turn = [send.replace(approval=True)], mails(1)
    if request.param == "inner":
        tools, turn = [clerk(tools, turn)], call("clerk", request="Write")
    run = scripted(tools, turn, "done").run_sync("go")
    return run.conversation, run.pending[0].id


@pytest.mark.parametrize("has_gone_on", [False, True])
def test_a_no_after_a_yes_has_run_says_so(paused, has_gone_on):
    chat, held = paused
    chat.resume_sync(approve=[held])
    if has_gone_on:
        chat.run_sync("Thanks")
    with pytest.raises(ValueError, match=r"too late.*already been approved.*'ok'"):
        chat.resume_sync(deny={held: "Stop!"})


@pytest.mark.parametrize("closed_by", ["a no", "a new message"])
def test_a_yes_to_a_closed_call_says_so_and_a_no_changes_nothing(paused, sent, closed_by):
    chat, held = paused
    if closed_by == "a no":
        chat.resume_sync(deny=[held])
    else:
        chat.run_sync("Never mind")
    with pytest.raises(ValueError, match=r"too late.*Not run"):
        chat.resume_sync(approve=[held])
    assert chat.resume_sync(deny=[held]).status == "done" and sent == []


def test_only_the_same_edit_may_come_twice(paused, sent):
    chat, held = paused
    for _ in range(2):
        chat.resume_sync(edit={held: {"to": "ana@near.test"}})
    with pytest.raises(ValueError, match="other arguments"):
        chat.resume_sync(edit={held: {"to": "bo@near.test"}})
    assert sent == ["ana@near.test"]


def test_a_no_takes_back_a_yes_that_waits_for_its_turn(send, sent):
    run = scripted([send.replace(approval=True)], mails(2)).run_sync("go")
    first, second = (held.id for held in run.pending)
    run.conversation.resume_sync(approve=[second])
    assert outcomes(run.conversation.resume_sync(approve=[first], deny=[second]).calls) == ["ok", "denied"]


def test_a_late_no_records_none_of_the_decisions_beside_it(send, sent):
    run = scripted([send.replace(approval=True)], mails(2)).run_sync("go")
    first, second = (held.id for held in run.pending)
    run.conversation.resume_sync(approve=[first])
    with pytest.raises(ValueError, match="too late"):
        run.conversation.resume_sync(approve=[second], deny=[first])
    assert len(sent) == 1 and run.conversation.pending[0].id == second


def test_a_decision_on_a_call_that_a_remembered_yes_has_freed(send, sent):
    run = scripted([send], mails(2)).run_sync(MAIL)
    first, second = (held.id for held in run.pending)
    run.conversation.resume_sync(remember={first: "tool"})
    assert run.conversation.resume_sync(approve=[second]).status == "done"
    with pytest.raises(ValueError, match=r"too late.*'ok'"):
        run.conversation.resume_sync(deny=[second])
    assert len(sent) == 2
