"""The queries of the SQLite journal."""

import os
import sqlite3
from collections.abc import Sequence
from concurrent.futures import Future
from datetime import UTC, datetime
from functools import partial
from time import time

from ferrule.journal.backend import Batch, Row
from ferrule.journal.sqlite.database import Database, database_at, request_scrub
from ferrule.journal.sqlite.lock_file import lease_offset
from ferrule.journal.sqlite.paths import journal_path
from ferrule.journal.store import CHECKPOINT, Selection, Store, Summary, id_hash
from ferrule.locks import Locks, Release
from ferrule.threads import start_thread

_DELETE_BATCH = 100  # conversations in one transaction, so that runs can commit in between
_SCRUB_SECONDS = 0.1  # enough for short reads to end; after a longer one the scrub is done in the background

_RECORDS = "SELECT position, time, body FROM records WHERE conversation = ?1"
_FROM_CHECKPOINT = f"""
    SELECT {CHECKPOINT}, position, body FROM checkpoints WHERE conversation = ?1
    UNION ALL
    {_RECORDS} AND position >= coalesce((SELECT position FROM checkpoints WHERE conversation = ?1), 0)
"""


class SqliteStore(Store):
    """A file that only its owner can read. See `Store` and `JournalBackend` for the methods."""

    def __init__(self, path: str | os.PathLike[str], create: bool) -> None:
        self.location = journal_path(path)
        if not (create or os.path.isfile(self.location)):
            raise ValueError(f"there is no journal at {os.fspath(path)}")
        self.summaries(Selection(limit=0))  # a bad file is reported now, not in the middle of a run
        self._database.scrub()  # in case a process exited before it could

    def locks_for(self, conversation_id: str) -> Locks:
        return self._database.locks

    def try_lease(self, conversation_id: str) -> Release | None:
        return self._database.lock_file.try_lock(lease_offset(conversation_id))

    def read(self, conversation_id: str, start: int = 0) -> Future[Sequence[Row]]:
        def read() -> Sequence[Row]:
            rows = self._database.read(
                f"{_RECORDS} AND position >= ?2 ORDER BY position", conversation_id, start
            )
            return self._in_sequence(conversation_id, rows, start)

        return start_thread(read)

    def read_from_checkpoint(self, conversation_id: str) -> Future[tuple[str | None, list[Row]]]:
        def read() -> tuple[str | None, list[Row]]:
            rows = self._database.read(_FROM_CHECKPOINT, conversation_id)
            return self._split_at_checkpoint(conversation_id, sorted(rows))

        return start_thread(read)

    def append(self, conversation_id: str, batch: Batch) -> Future[None]:
        rows = [(conversation_id, position, *row) for position, row in enumerate(batch.rows, batch.start)]
        updated, _ = batch.rows[-1]

        def change(sqlite: sqlite3.Connection) -> None:
            query = "SELECT coalesce(max(position) + 1, 0) FROM records WHERE conversation = ?"
            [(length,)] = sqlite.execute(query, (conversation_id,))
            if length != batch.start:
                raise self._not_at(conversation_id, batch.start, length)
            sqlite.executemany("INSERT INTO records VALUES (?, ?, ?, ?)", rows)
            if batch.start == 0:
                _ensure_listed(sqlite, conversation_id)
            if batch.start == 0 and batch.owner is not None:
                sqlite.execute("INSERT OR REPLACE INTO owners VALUES (?, ?)", (conversation_id, batch.owner))
            sqlite.execute(
                "UPDATE conversations SET updated = ?, status = ?, title = ? WHERE id = ?",
                (updated, batch.status, batch.title, conversation_id),
            )

        return self._database.submit(change)

    def write_checkpoint(self, conversation_id: str, position: int, text: str) -> Future[None]:
        def change(sqlite: sqlite3.Connection) -> None:
            sqlite.execute(
                "INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?)", (conversation_id, position, text)
            )

        return self._database.submit(change)

    def was_deleted(self, conversation_id: str) -> Future[bool]:
        query = "SELECT 1 FROM tombstones WHERE id_hash = ?"
        return start_thread(lambda: bool(self._database.read(query, id_hash(conversation_id))))

    def summaries(self, selection: Selection) -> list[Summary]:
        tests = {"id = ?": selection.id, "owner = ?": selection.owner, "updated >= ?": selection.since}
        conditions = [test for test, value in tests.items() if value is not None]
        values = [value for value in tests.values() if value is not None]
        if selection.statuses is not None:
            conditions.append(f"status IN ({', '.join('?' * len(selection.statuses))})")
            values += selection.stored_statuses
        query = f"""
            SELECT id, updated, status, title, owner FROM conversations LEFT JOIN owners ON conversation = id
            WHERE {" AND ".join(conditions) or "1"} ORDER BY updated DESC LIMIT ?
        """
        # Only the leases tell how many of the running ones will count.
        is_unlimited = selection.limit is None or "running" in selection.stored_statuses
        rows = self._database.read(query, *values, -1 if is_unlimited else selection.limit)
        summaries = []
        for conversation_id, updated, status, title, owner in rows:
            if status == "running" and not _is_leased(self._database, conversation_id):
                status = "interrupted"
            if selection.statuses is None or status in selection.statuses:
                when = datetime.fromtimestamp(updated, UTC)
                summaries.append(Summary(conversation_id, when, status, title, owner))
        return summaries[: selection.limit]

    def notes(self, conversation_id: str) -> str | None:
        rows = self._database.read("SELECT notes FROM conversations WHERE id = ?", conversation_id)
        return rows[0][0] if rows else None

    def set_notes(self, conversation_id: str, text: str) -> None:
        def change(sqlite: sqlite3.Connection) -> None:
            _ensure_listed(sqlite, conversation_id)
            sqlite.execute("UPDATE conversations SET notes = ? WHERE id = ?", (text, conversation_id))

        self._database.submit(change).result()

    def delete(self, conversation_id: str) -> bool:
        count = self._database.submit(lambda sqlite: _erase(sqlite, [conversation_id])).result()
        self._database.scrub(_SCRUB_SECONDS)
        return count > 0

    def delete_older_than(self, cutoff: float, unfinished: bool) -> int:
        database = self._database
        query = "SELECT id FROM conversations WHERE updated < ?"
        if not unfinished:
            query += " AND status NOT IN ('paused', 'running')"

        def erase_if_still_old(candidates: list[str], sqlite: sqlite3.Connection) -> int:
            old = []
            for conversation_id in candidates:
                is_old = sqlite.execute(f"{query} AND id = ?", (cutoff, conversation_id)).fetchall()
                if is_old and not _is_leased(database, conversation_id):
                    old.append(conversation_id)
            return _erase(sqlite, old)

        found = [conversation_id for (conversation_id,) in database.read(query, cutoff)]
        count = 0
        for first in range(0, len(found), _DELETE_BATCH):
            batch = found[first : first + _DELETE_BATCH]
            count += database.submit(partial(erase_if_still_old, batch)).result()
        database.scrub(_SCRUB_SECONDS)
        return count

    def tombstones(self) -> list[bytes]:
        return [each for (each,) in self._database.read("SELECT id_hash FROM tombstones")]

    def add_tombstones(self, hashes: Sequence[bytes]) -> None:
        self._database.submit(partial(_add_tombstones, hashes)).result()

    @property
    def _database(self) -> Database:
        return database_at(self.location)  # looked up each time, because a forked child needs its own


def _is_leased(database: Database, conversation_id: str) -> bool:
    return database.lock_file.is_locked(lease_offset(conversation_id))


def _ensure_listed(sqlite: sqlite3.Connection, conversation_id: str) -> None:
    statement = "INSERT OR IGNORE INTO conversations (id, updated, status, title) VALUES (?, ?, 'new', '')"
    sqlite.execute(statement, (conversation_id, time()))


def _erase(sqlite: sqlite3.Connection, conversation_ids: list[str]) -> int:
    """Replace conversations with tombstones, and return how many of them there were."""
    erased = []
    for conversation_id in conversation_ids:
        for table in ("records", "checkpoints", "owners"):
            sqlite.execute(f"DELETE FROM {table} WHERE conversation = ?", (conversation_id,))
        if sqlite.execute("DELETE FROM conversations WHERE id = ?", (conversation_id,)).rowcount:
            erased.append(id_hash(conversation_id))
    if erased:
        _add_tombstones(erased, sqlite)
        request_scrub(sqlite)
    return len(erased)


def _add_tombstones(hashes: Sequence[bytes], sqlite: sqlite3.Connection) -> None:
    sqlite.executemany("INSERT OR IGNORE INTO tombstones VALUES (?)", [(each,) for each in hashes])
