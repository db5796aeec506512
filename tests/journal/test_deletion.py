"""Tombstones, ids that are used again, and deletion while another process reads."""

import sys
import time
from datetime import timedelta

import pytest

from ferrule import Journal, JournalError
from ferrule.journal.backend import Batch
from tests.helpers import scripted

needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")

READER = """
    import sqlite3
    reader = sqlite3.connect("runs.db", isolation_level=None)
    reader.execute("BEGIN")
    reader.execute("SELECT * FROM records").fetchall()
    print(flush=True)
    until("leave")
    reader.execute("COMMIT")
    print(flush=True)
    until("close")
    reader.close()
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


def on_disk(path, text):
    return any(text.encode() in file.read_bytes() for file in path.parent.glob("runs.db*"))


def test_a_deletion_is_remembered_without_the_id(path):
    agent = scripted([], "one", "two", "three", journal=path)
    journal = agent.journal
    for name in ("ana@example.com", "bo@example.com"):
        agent.conversation(name).run_sync("go")
        assert not journal.was_deleted(name)
    assert not journal.delete("never") and not journal.was_deleted("never")
    assert journal.delete("ana@example.com") and journal.delete_older_than(timedelta(0)) == 1
    assert journal.was_deleted("ana@example.com") and journal.was_deleted("bo@example.com")
    assert not on_disk(path, "example.com")
    assert agent.conversation("bo@example.com").run_sync("go").output == "three"
    assert journal.was_deleted("bo@example.com")


@pytest.mark.parametrize(("before", "after"), [(1, 1), (1, 2), (2, 1)])
def test_a_stale_object_cannot_add_to_a_conversation_begun_anew(path, before, after):
    agent = scripted([], *["same"] * 5, journal=path)
    stale = agent.conversation("t")
    for _ in range(before):
        stale.run_sync("same")
    agent.journal.delete("t")
    for _ in range(after):
        agent.conversation("t").run_sync("same")
    stored = agent.journal.read("t")
    with pytest.raises(JournalError, match="deleted"):
        stale.run_sync("more")
    assert len(agent.journal.read("t")) == len(stored)


def test_records_are_appended_only_at_the_end(path):
    scripted([], journal=path).conversation("t").run_sync("go")
    store = Journal(path).store
    stored = store.read("t").result()
    for start in (0, len(stored) - 1, len(stored) + 1):
        with pytest.raises(JournalError, match="deleted"):
            store.append("t", Batch(start, stored[-1:], "done")).result()
    assert store.read("t").result() == stored


def test_many_old_conversations_go_and_a_leased_one_stays(path):
    scripted([], journal=path).conversation("t").run_sync("go")
    journal = Journal(path)
    rows = journal.store.read("t").result()
    for future in [journal.store.append(str(n), Batch(0, rows, "done")) for n in range(250)]:
        future.result()
    release = journal.store.try_lease("t")
    assert journal.delete_older_than(timedelta(0)) == 250
    release()
    assert [each.id for each in journal.conversations()] == ["t"]


@needs_posix
def test_a_reader_stalls_nobody_and_the_text_goes_when_it_leaves(path, start):
    agent = scripted([], "one", journal=path)
    agent.conversation("t").run_sync("a private matter")
    start(READER).stdout.readline()
    began = time.monotonic()
    assert agent.journal.delete("t")
    agent.run_sync("another run")
    assert time.monotonic() - began < 5
    time.sleep(1.5)  # longer than the journal stays open when it is idle
    assert on_disk(path, "private matter")
    path.with_name("leave").touch()
    while on_disk(path, "private matter"):
        assert time.monotonic() - began < 20
        time.sleep(0.05)


@needs_posix
@pytest.mark.parametrize("reader_closes", [True, False])
def test_the_text_goes_although_the_process_that_deleted_it_has_exited(path, start, run, reader_closes):
    run('agent().conversation("t").run_sync("a private matter")')
    reader = start(READER)
    reader.stdout.readline()
    run('assert Journal("runs.db").delete("t")')
    assert on_disk(path, "private matter")
    path.with_name("leave").touch()
    reader.stdout.readline()
    if reader_closes:
        path.with_name("close").touch()
        reader.wait()
    else:
        Journal(path)
    assert not on_disk(path, "private matter")


@needs_posix
def test_the_text_goes_while_other_processes_keep_writing(path, start):
    agent = scripted([], journal=path)
    start("""
        def keep_writing(n):
            journal = Journal("runs.db")
            while True:
                journal.set_notes(str(n), {"at": time.time()})
                journal.conversations()
        print(flush=True)
        together(keep_writing, 3)
    """).stdout.readline()
    agent.conversation("t").run_sync("a private matter")
    assert agent.journal.delete("t")
    deadline = time.monotonic() + 20
    while on_disk(path, "private matter"):
        assert time.monotonic() < deadline
        time.sleep(0.05)
