"""The journal: every conversation's records, and what can be asked of them."""

import json
import os
import sqlite3
import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic_core import from_json

from ferrule.core.records import JsonObject, Record
from ferrule.core.transcript import Transcript
from ferrule.errors import BusyError, JournalError
from ferrule.journal import codec
from ferrule.journal.database import Change, Database, database_at
from ferrule.journal.leases import Leases

_HAS_RECORD = "SELECT 1 FROM records WHERE conversation = ? AND position = ?"
_SAVE_SUMMARY = """
    INSERT INTO conversations (id, updated, status, title) VALUES (?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET updated = excluded.updated, status = excluded.status, title = excluded.title
"""
_SAVE_NOTES = """
    INSERT INTO conversations VALUES (?, ?, 'new', '', ?) ON CONFLICT DO UPDATE SET notes = excluded.notes
"""


@dataclass(frozen=True, slots=True)
class Summary:
    """`status` is that of the latest run, or "running", or "interrupted" if it can be resumed."""

    id: str
    updated: datetime
    status: str
    title: str


class Journal:
    """A SQLite file, made on first use, that only its owner can read. Many processes may share it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise ValueError("a journal is a file; leave journal= out to keep conversations in memory")
        self.path = os.path.realpath(os.path.expanduser(path))
        self.conversations(0)  # a bad file is reported now, not in the middle of a run

    def __repr__(self) -> str:
        return f"Journal({self.path!r})"

    def __contains__(self, conversation_id: str) -> bool:
        return bool(self._database.read("SELECT 1 FROM conversations WHERE id = ?", conversation_id))

    @property
    def leases(self) -> Leases:
        return self._database.leases

    def conversations(self, limit: int | None = None) -> list[Summary]:
        """The latest first."""
        query = "SELECT id, updated, status, title FROM conversations ORDER BY updated DESC LIMIT ?"
        return [
            Summary(key, datetime.fromtimestamp(updated, UTC), self._live_status(key, status), title)
            for key, updated, status, title in self._database.read(query, -1 if limit is None else limit)
        ]

    def read(self, conversation_id: str, start: int = 0) -> list[tuple[float, Record]]:
        """A conversation's records from position `start` on, each with its Unix time."""
        query = "SELECT position, time, body FROM records WHERE conversation = ? AND position >= ? ORDER BY 1"
        rows = self._database.read(query, conversation_id, start)
        try:
            if rows and rows[-1][0] != start + len(rows) - 1:
                raise ValueError("a record is missing")
            return [(at, codec.decode(from_json(body))) for _, at, body in rows]
        except (TypeError, ValueError) as error:
            raise self.corrupt(conversation_id, error) from None

    def transcript(self, conversation_id: str) -> Transcript:
        try:
            return Transcript(record for _, record in self.read(conversation_id))
        except ValueError as error:
            raise self.corrupt(conversation_id, error) from None

    def corrupt(self, conversation_id: str, error: Exception) -> JournalError:
        return JournalError(f"conversation {conversation_id!r} in {self.path} is corrupt: {error}")

    def deleted(self, conversation_id: str) -> JournalError:
        return JournalError(f"conversation {conversation_id!r} has been deleted from {self.path}")

    def append(
        self,
        conversation_id: str,
        start: int,
        records: Sequence[tuple[float, Record]],
        status: str,
        title: str,
    ) -> "Future[None]":
        """Only the holder of the conversation's lease may append."""
        rows = [
            (conversation_id, n, at, codec.encode(record).decode())
            for n, (at, record) in enumerate(records, start)
        ]

        def change(connection: sqlite3.Connection) -> None:
            if start and not connection.execute(_HAS_RECORD, (conversation_id, start - 1)).fetchall():
                raise self.deleted(conversation_id)
            connection.executemany("INSERT INTO records VALUES (?, ?, ?, ?)", rows)
            connection.execute(_SAVE_SUMMARY, (conversation_id, time.time(), status, title))

        return self._database.change(change)

    def notes(self, conversation_id: str) -> JsonObject:
        """What `set_notes` stored. The command line keeps there how to load the conversation's tools."""
        rows = self._database.read("SELECT notes FROM conversations WHERE id = ?", conversation_id)
        return dict(json.loads(rows[0][0] or "{}")) if rows else {}

    def set_notes(self, conversation_id: str, notes: JsonObject) -> None:
        values = (conversation_id, time.time(), json.dumps(notes))
        self._database.change(lambda connection: connection.execute(_SAVE_NOTES, values).rowcount).result()

    def delete(self, conversation_id: str) -> bool:
        """Whether there was such a conversation. Raises BusyError if it is running."""
        leases, lease = self.leases, lease_of(conversation_id)
        if not leases.try_take(lease, exclusive=True):
            raise BusyError(f"conversation {conversation_id!r} is running, and cannot be deleted")
        try:
            return bool(self._delete(lambda connection: _erase(connection, conversation_id)))
        finally:
            leases.give_back(lease)

    def delete_older_than(self, age: timedelta, *, unfinished: bool = False) -> int:
        """Delete conversations that ended longer ago, or with `unfinished` stopped then, and count them."""
        query = (
            "SELECT id FROM conversations WHERE updated < ? AND (? OR status NOT IN ('paused', 'running'))"
        )
        leases, cutoff = self.leases, time.time() - age.total_seconds()

        def change(connection: sqlite3.Connection) -> int:
            old = [key for (key,) in connection.execute(query, (cutoff, unfinished))]
            return sum(_erase(connection, key) for key in old if _is_free(leases, key))

        return self._delete(change)

    def _delete(self, change: Change) -> int:
        if count := self._database.change(change).result():
            self._database.scrub()
        return int(count)

    @property
    def _database(self) -> Database:
        return database_at(self.path)

    def _live_status(self, conversation_id: str, status: Any) -> str:
        return (
            "interrupted" if status == "running" and _is_free(self.leases, conversation_id) else str(status)
        )


def lease_of(conversation_id: str) -> tuple[str]:
    return (f"\0conversation\0{conversation_id}",)


def _is_free(leases: Leases, conversation_id: str) -> bool:
    if free := leases.try_take(lease_of(conversation_id), exclusive=True):
        leases.give_back(lease_of(conversation_id))
    return free


def _erase(connection: sqlite3.Connection, conversation_id: str) -> int:
    connection.execute("DELETE FROM records WHERE conversation = ?", (conversation_id,))
    return connection.execute("DELETE FROM conversations WHERE id = ?", (conversation_id,)).rowcount
