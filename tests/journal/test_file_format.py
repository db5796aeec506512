"""Files of other format versions, and other versions of SQLite."""

import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from ferrule import Journal, JournalError

FORMAT_1 = Path(__file__).parent / "data" / "format_1.db"


def sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


@pytest.fixture
def old(tmp_path):
    path = shutil.copy(FORMAT_1, tmp_path / "runs.db")
    assert sql(path, "PRAGMA user_version") == [(1,)]
    return path


def test_a_released_file_is_migrated_with_all_that_it_holds(old):
    before = [sql(old, f"SELECT * FROM {table}") for table in ("records", "conversations")]
    journal = Journal(old)
    assert sql(old, "PRAGMA user_version") == [(2,)]
    assert [sql(old, f"SELECT * FROM {table}") for table in ("records", "conversations")] == before
    assert [each.status for each in journal.conversations()] == ["paused", "done"]
    assert journal.notes("paused") == {"model": "local"}
    assert journal.delete("done") and journal.was_deleted("done")


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_many_processes_migrate_at_once_and_a_paused_run_goes_on(old, run):
    run('together(lambda n: agent(call("mail")).conversation(str(n)).run_sync("go"), 12)')
    assert run('print(agent().conversation("paused").resume_sync(approve=["p"]).calls[0].outcome)') == "ok"
    assert [each.status for each in Journal(old).conversations()] == ["done"] * 14


def test_a_migration_that_fails_changes_nothing(old):
    sql(old, "CREATE TABLE pending_scrubs (x)")
    with pytest.raises(JournalError, match="already exists"):
        Journal(old)
    assert sql(old, "PRAGMA user_version") == [(1,)]
    sql(old, "DROP TABLE pending_scrubs")
    assert "paused" in Journal(old)


def test_a_newer_file_is_refused_and_left_untouched(old):
    sql(old, "PRAGMA user_version = 3")
    before = old.read_bytes()
    with pytest.raises(JournalError, match="version 3, not 2: upgrade"):
        Journal(old)
    assert old.read_bytes() == before and list(old.parent.iterdir()) == [old]


def test_too_old_a_sqlite_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 17))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.7.17")
    with pytest.raises(JournalError, match=r"needs SQLite 3\.8\.8 .* has 3\.7\.17"):
        Journal(tmp_path / "runs.db")
    assert not list(tmp_path.iterdir())
