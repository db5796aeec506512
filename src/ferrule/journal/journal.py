"""The SQLite journal: every conversation's records, and what can be asked of them.

This file has the queries. `schema` has the tables, `database` runs the changes on its thread, and `lock_file`
and `named_locks` keep processes apart.
"""

import json
import os
import sqlite3
import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from hashlib import blake2b

from pydantic_core import from_json

from ferrule.core.records import JsonObject
from ferrule.core.transcript import Transcript
from ferrule.errors import BusyError, JournalError
from ferrule.journal import codec
from ferrule.journal.backend import TimedRecord
from ferrule.journal.database import Database, database_at, request_scrub
from ferrule.journal.lock_file import lease_offset
from ferrule.journal.paths import journal_path
from ferrule.locks import Locks, Release

_DELETE_BATCH = 100  # conversations in one transaction, so that runs can commit in between
_SCRUB_SECONDS = 0.1  # enough for short reads to end; after a longer one the scrub is done in the background


@dataclass(frozen=True, slots=True)
class Summary:
    """One conversation in a listing.

    `status` is that of the latest run, or "running", or "interrupted" if it can be resumed.
    """

    id: str
    updated: datetime
    status: str
    title: str


class Journal:
    """A SQLite file, made on first use, that only its owner can read. Many processes may share it.

    It is a `JournalBackend`, and needs no closing. Any method may raise `JournalError`. A URL or a connection
    string in place of the path raises ValueError.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = journal_path(path)
        self.conversations(0)  # a bad file is reported now, not in the middle of a run
        self._database.scrub()  # in case a process exited before it could

    def __repr__(self) -> str:
        return f"Journal({self.path!r})"

    def __contains__(self, conversation_id: str) -> bool:
        return bool(self._database.read("SELECT 1 FROM conversations WHERE id = ?", conversation_id))

    @property
    def locks(self) -> Locks:
        """The named locks of tools. They hold within this process, and between all that share the file."""
        return self._database.locks

    def try_lease(self, conversation_id: str) -> Release | None:
        """Take the sole right to append to a conversation. Returns what gives it back, or None if taken."""
        return self._database.lock_file.try_lock(lease_offset(conversation_id))

    def conversations(self, limit: int | None = None) -> list[Summary]:
        """The conversations, the latest first."""
        query = "SELECT id, updated, status, title FROM conversations ORDER BY updated DESC LIMIT ?"
        rows = self._database.read(query, -1 if limit is None else limit)
        summaries = []
        for conversation_id, updated, status, title in rows:
            if status == "running" and not _is_leased(self._database, conversation_id):
                status = "interrupted"
            when = datetime.fromtimestamp(updated, UTC)
            summaries.append(Summary(id=conversation_id, updated=when, status=status, title=title))
        return summaries

    def read(self, conversation_id: str, start: int = 0) -> list[TimedRecord]:
        """A conversation's records from position `start` on, each with exactly the time that it was given."""
        query = """
            SELECT position, time, body FROM records WHERE conversation = ? AND position >= ?
            ORDER BY position
        """
        records = []
        rows = self._database.read(query, conversation_id, start)
        try:
            for expected, (position, at, body) in enumerate(rows, start):
                if position != expected:
                    raise ValueError("a record is missing")
                records.append((at, codec.decode(from_json(body))))
        except (TypeError, ValueError) as error:
            raise self._corrupt(conversation_id, error) from None
        return records

    def transcript(self, conversation_id: str) -> Transcript:
        """A conversation's state as its records give it. That of an unknown conversation is empty."""
        try:
            return Transcript(record for _, record in self.read(conversation_id))
        except ValueError as error:
            raise self._corrupt(conversation_id, error) from None

    def append(
        self, conversation_id: str, start: int, records: Sequence[TimedRecord], status: str, title: str
    ) -> "Future[None]":
        """Store records after the `start` that are there. Only the holder of the lease may do this.

        The future is done once they are on disk. It fails if the conversation has some other number of
        records, as it does after a deletion.
        """
        rows = [
            (conversation_id, position, at, codec.encode(record).decode())
            for position, (at, record) in enumerate(records, start)
        ]

        def change(sqlite: sqlite3.Connection) -> None:
            self._check_length(sqlite, conversation_id, start)
            sqlite.executemany("INSERT INTO records VALUES (?, ?, ?, ?)", rows)
            if start == 0:
                _ensure_listed(sqlite, conversation_id)
            sqlite.execute(
                "UPDATE conversations SET updated = ?, status = ?, title = ? WHERE id = ?",
                (time.time(), status, title, conversation_id),
            )

        return self._database.submit(change)

    def notes(self, conversation_id: str) -> JsonObject:
        """What `set_notes` stored. The command line keeps there how to load the conversation's tools."""
        query = "SELECT notes FROM conversations WHERE id = ? AND notes IS NOT NULL"
        rows = self._database.read(query, conversation_id)
        if not rows:
            return {}
        return dict(json.loads(rows[0][0]))

    def set_notes(self, conversation_id: str, notes: JsonObject) -> None:
        """Keep a JSON object beside a conversation, in place of any earlier one. No model sees it."""
        text = json.dumps(notes)

        def change(sqlite: sqlite3.Connection) -> None:
            _ensure_listed(sqlite, conversation_id)
            sqlite.execute("UPDATE conversations SET notes = ? WHERE id = ?", (text, conversation_id))

        self._database.submit(change).result()

    def delete(self, conversation_id: str) -> bool:
        """Delete a conversation, and return whether there was one. Raises BusyError if it is running."""
        release = self.try_lease(conversation_id)
        if release is None:
            raise BusyError(f"conversation {conversation_id!r} is running, and cannot be deleted")
        try:
            count = self._database.submit(lambda sqlite: _erase(sqlite, [conversation_id])).result()
        finally:
            release()
        self._database.scrub(_SCRUB_SECONDS)
        return count > 0

    def delete_older_than(self, age: timedelta, *, unfinished: bool = False) -> int:
        """Delete the conversations that last changed more than `age` ago, and return how many.

        Paused and interrupted ones are spared unless `unfinished` is true. Running ones always are.
        """
        database = self._database
        cutoff = time.time() - age.total_seconds()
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

    def was_deleted(self, conversation_id: str) -> bool:
        """Whether a conversation of this id was ever deleted, even if the id has been used again since."""
        query = "SELECT 1 FROM tombstones WHERE id_hash = ?"
        return bool(self._database.read(query, _id_hash(conversation_id)))

    @property
    def _database(self) -> Database:
        return database_at(self.path)  # looked up each time, because a forked child needs its own

    def _check_length(self, sqlite: sqlite3.Connection, conversation_id: str, expected: int) -> None:
        query = "SELECT max(position) FROM records WHERE conversation = ?"
        [(last,)] = sqlite.execute(query, (conversation_id,))
        length = 0 if last is None else last + 1
        if length < expected:
            raise JournalError(f"conversation {conversation_id!r} has been deleted from {self.path}")
        if length > expected:
            raise JournalError(
                f"conversation {conversation_id!r} in {self.path} has been changed, or deleted and begun "
                "anew, since it was read"
            )

    def _corrupt(self, conversation_id: str, error: Exception) -> JournalError:
        return JournalError(f"conversation {conversation_id!r} in {self.path} is corrupt: {error}")


def _is_leased(database: Database, conversation_id: str) -> bool:
    return database.lock_file.is_locked(lease_offset(conversation_id))


def _ensure_listed(sqlite: sqlite3.Connection, conversation_id: str) -> None:
    statement = "INSERT OR IGNORE INTO conversations (id, updated, status, title) VALUES (?, ?, 'new', '')"
    sqlite.execute(statement, (conversation_id, time.time()))


def _erase(sqlite: sqlite3.Connection, conversation_ids: list[str]) -> int:
    """Replace conversations with tombstones, and return how many of them there were."""
    count = 0
    for conversation_id in conversation_ids:
        sqlite.execute("DELETE FROM records WHERE conversation = ?", (conversation_id,))
        if sqlite.execute("DELETE FROM conversations WHERE id = ?", (conversation_id,)).rowcount:
            sqlite.execute("INSERT OR IGNORE INTO tombstones VALUES (?)", (_id_hash(conversation_id),))
            count += 1
    if count:
        request_scrub(sqlite)
    return count


def _id_hash(conversation_id: str) -> bytes:
    return blake2b(conversation_id.encode(), digest_size=16).digest()
