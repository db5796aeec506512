"""`Journal.copy_to` moves a journal whole, and can be repeated."""

import asyncio

import pytest

from ferrule import BusyError, Journal, JournalError, OwnerError, tool
from ferrule.testing import call
from tests.helpers import scripted
from tests.released.agents import agent_for, keys_of
from tests.released.test_journal import RECORDED, unpack


@tool.irreversible
def pay() -> None: ...


@pytest.fixture
def source(tmp_path):
    return Journal(tmp_path / "source.db")


def say(journal, name, *turns, owner=None):
    return scripted([pay], *turns, journal=journal).conversation(name, owner=owner).run_sync("Go \0 on.")


def contents(journal):
    return {
        each.id: (each.status, each.owner, journal.store.read(each.id).result(), journal.notes(each.id))
        for each in journal.conversations()
    }


def test_the_released_journal_is_copied_whole_and_goes_on(journal_at, tmp_path, monkeypatch):
    (tmp_path / "old").mkdir()
    (tmp_path / "effects").write_text(RECORDED["effects"])
    monkeypatch.setenv("EFFECTS", str(tmp_path / "effects"))
    old, new = Journal(unpack("killed", tmp_path / "old")), Journal(journal_at)
    assert old.copy_to(new) == len(RECORDED["statuses"])
    assert contents(new) == contents(old) and list(new.audit()) == list(old.audit())
    assert [each.call for each in new.pending()] == [each.call for each in old.pending()]
    for name, keys in RECORDED["keys"].items():
        chat = agent_for(name, journal=new).conversation(name)
        assert chat.resume_sync(approve=[chat.pending[0].id], by="amy").output == "Done."
        assert keys_of(name) == keys
        assert ("pay", "amy") in [(write.tool, write.decided_by) for write in new.audit(name)]
    [held] = agent_for("crashed", journal=new).conversation("crashed").resume_sync().pending
    assert held.holds == ("unknown",) and len(keys_of("crashed")) == 1


def test_owners_notes_and_deletions_go_there_and_back(source, journal_at, tmp_path):
    say(source, "held", call("pay"), owner="ana")
    say(source, "gone")
    source.delete("gone")
    source.set_notes("held", {"tools": "bank.py"})
    target, back = Journal(journal_at), Journal(tmp_path / "back.db")
    assert (source.copy_to(journal_at), target.copy_to(back)) == (1, 1)
    for copy in (target, back):
        assert contents(copy) == contents(source) and copy.was_deleted("gone")
        with pytest.raises(OwnerError):
            say(copy, "held")


def test_a_second_copy_adds_only_what_is_missing(source, journal_at):
    for name in ("same", "longer here", "longer there", "deleted there"):
        say(source, name)
    target = Journal(journal_at)
    assert (source.copy_to(target), source.copy_to(target)) == (4, 0)
    say(source, "longer here")
    say(target, "longer there")
    target.delete("deleted there")
    assert source.copy_to(target) == 1
    prompts = {each.id: len(target.transcript(each.id).view.prompts) for each in target.conversations()}
    assert prompts == {"same": 1, "longer here": 2, "longer there": 2}


def test_different_histories_are_refused(source, journal_at):
    target = Journal(journal_at)
    say(source, "chat", "One.")
    say(target, "chat", "Another.")
    before = contents(target)
    with pytest.raises(JournalError, match="different histories"):
        source.copy_to(target)
    with pytest.raises(ValueError, match="to itself"):
        target.copy_to(journal_at)
    assert contents(target) == before


def test_a_running_conversation_is_not_copied(source, tmp_path):
    async def copy(request):
        with pytest.raises(BusyError, match="cannot be copied"):
            await asyncio.to_thread(source.copy_to, tmp_path / "target.db")
        return "Refused."

    assert say(source, "chat", copy).output == "Refused."
    assert source.copy_to(tmp_path / "target.db") == 1
