"""What an approval inbox and a sweeper need: held calls and conversations, listed across the journal."""

import asyncio

import pytest

from ferrule import Journal, ModelError, tool
from ferrule.testing import call
from tests.helpers import scripted


@tool.irreversible
def pay(cents: int, currency: str = "EUR") -> None:
    """Pay a bill."""


def test_held_calls_are_listed_with_all_that_it_takes_to_decide(journal_at):
    clerk = scripted([pay], call("pay", cents=3), name="clerk").as_tool(description="Helps.")
    openings = {
        "a": ("ana", [call("pay", cents=1), call("pay", cents=2)]),
        "b": ("bob", call("clerk", request="Pay.")),
        "c": (None, call("pay", cents=4)),
        "d": ("ana", "Nothing to pay."),
    }
    for name, (owner, turn) in openings.items():
        scripted([pay, clerk], turn, journal=journal_at).conversation(name, owner=owner).run_sync("Go.")
    journal = Journal(journal_at)
    inbox = journal.pending()
    listed = [(each.conversation_id, each.owner, each.call.arguments["cents"]) for each in inbox]
    assert listed == [("a", "ana", 1), ("a", "ana", 2), ("b", "bob", 3), ("c", None, 4)]
    assert journal.pending(owner="bob") == [inbox[2]] and journal.pending(owner="eve") == []
    for number, each in enumerate(inbox, 1):
        chat = scripted([pay, clerk], journal=journal).conversation(each.conversation_id, owner=each.owner)
        assert chat.pending[0] == each.call and each.call.description == "Pay a bill."
        chat.resume_sync(approve=[each.call.id], by="amy")
        assert {left.call.id for left in journal.pending()} == {left.call.id for left in inbox[number:]}
    assert [(write.outcome, write.decided_by) for write in journal.audit()] == [("ok", "amy")] * 4


async def test_conversations_by_status_and_owner(journal_at):
    is_asked, may_answer = asyncio.Event(), asyncio.Event()

    async def slowly(request):
        is_asked.set()
        await may_answer.wait()
        return "Done."

    def start(name, owner, turn):
        return scripted([pay], turn, journal=journal_at).conversation(name, owner=owner).run("Go.")

    def listed(*limit, **selection):
        return [each.id for each in Journal(journal_at).conversations(*limit, **selection)]

    await start("done", "ana", "Done.")
    await start("paused", "bob", call("pay", cents=1))
    with pytest.raises(ModelError):
        await start("interrupted", "ana", ModelError("Down."))
    running = asyncio.create_task(start("running", "ana", slowly))
    await is_asked.wait()
    try:
        for status in ("done", "paused", "interrupted", "running"):
            assert listed(status=status) == listed(1, status=status) == [status]
        assert listed(owner="ana") == ["running", "interrupted", "done"]
        assert listed(1, owner="bob") == ["paused"] and listed(status="paused", owner="ana") == []
    finally:
        may_answer.set()
        await running
    with pytest.raises(ValueError, match="a status is one of"):
        listed(status="held")


@pytest.mark.parametrize("name", ["\0", "\ud800"])
def test_a_name_that_cannot_be_stored_finds_nothing(journal_at, name):
    journal = Journal(journal_at)
    assert name not in journal
    assert journal.conversations(owner=name) == journal.pending(owner=name) == list(journal.audit(name)) == []
    assert journal.read(name) == [] and journal.notes(name) == {}
    assert not journal.delete(name) and not journal.was_deleted(name)


def test_a_negative_limit_is_refused(tmp_path):
    with pytest.raises(ValueError, match="negative"):
        Journal(tmp_path / "runs.db").conversations(-1)
