"""The journal as a program sees it: what can be listed, read, copied and deleted across conversations."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import get_args

from ferrule.core.events import ToolCall, as_tool_call, description_in
from ferrule.core.records import JsonObject, Status
from ferrule.core.recovery import held_calls
from ferrule.core.transcript import Transcript
from ferrule.errors import BusyError, JournalError, needs_extra
from ferrule.journal.audit import Write, writes_in
from ferrule.journal.backend import Row, as_future
from ferrule.journal.codec import TimedRecord
from ferrule.journal.log import batch_for
from ferrule.journal.postgres.address import is_postgres_url
from ferrule.journal.reading import decoded, folded, folded_from_checkpoint
from ferrule.journal.store import Selection, Store, Summary, corrupt, id_hash

STATUSES = ("new", "running", "interrupted", *get_args(Status))


@dataclass(frozen=True, slots=True)
class Pending:
    """A held call, with all that it takes to reopen its conversation, which last changed at `since`."""

    conversation_id: str
    owner: str | None
    since: datetime
    call: ToolCall


class Journal:
    """A SQLite file, or a PostgreSQL database by its "postgresql://" URL. Many processes may share either.

    The file or the tables are made on first use, and without `create` their absence is a ValueError. So is
    any other kind of URL. There is nothing to close.

    Any method may raise `JournalError`, and waits for its answer: from async code, call it with
    `asyncio.to_thread`. None of them checks owners.
    """

    def __init__(self, path: str | os.PathLike[str], *, create: bool = True) -> None:
        self.store = _open_store(path, create)
        self.path = self.store.location  # of a URL, all but the password

    def __repr__(self) -> str:
        return f"Journal({self.path!r})"

    def __contains__(self, conversation_id: str) -> bool:
        return self.summary(conversation_id) is not None

    def conversations(
        self, limit: int | None = None, *, status: str | None = None, owner: str | None = None
    ) -> list[Summary]:
        """The conversations, the latest first. Those whose `status` is "interrupted" can be resumed."""
        if status is not None and status not in STATUSES:
            raise ValueError(f"a status is one of {', '.join(STATUSES)}, not {status!r}")
        if limit is not None and limit < 0:
            raise ValueError(f"limit must not be negative, not {limit}")
        statuses = None if status is None else (status,)
        return self._summaries(Selection(statuses=statuses, owner=owner, limit=limit))

    def summary(self, conversation_id: str) -> Summary | None:
        """One conversation as `conversations` lists it, or None if there is none of this id."""
        return next(iter(self._summaries(Selection(id=conversation_id))), None)

    def pending(self, *, owner: str | None = None) -> list[Pending]:
        """The calls that wait for a person, in all conversations that are not running. The oldest is first.

        A write that a crash cut off is among them once its conversation has been resumed.
        """
        pending = []
        for each in reversed(self._summaries(Selection(statuses=("paused", "interrupted"), owner=owner))):
            for held in held_calls(self._from_checkpoint(each.id)):
                call = as_tool_call(held.state, description_in(held.transcript, held.state.call.name))
                pending.append(Pending(each.id, each.owner, each.updated, replace(call, id=held.id)))
        return pending

    def audit(
        self, conversation_id: str | None = None, *, owner: str | None = None, since: datetime | None = None
    ) -> Iterator[Write]:
        """Every write, with what let it run, one conversation after another. The latest to change is last.

        `since` leaves out the writes that neither started nor were decided from then on.
        """
        cutoff = None if since is None else since.timestamp()
        for each in reversed(self._summaries(Selection(id=conversation_id, owner=owner, since=cutoff))):
            try:
                writes = list(writes_in(each.id, self.read(each.id)))
            except ValueError as error:
                raise corrupt(self.store, each.id, error) from None
            for write in writes:
                latest = max([write.at, *(decision.at for decision in write.decisions)])
                if cutoff is None or latest.timestamp() >= cutoff:
                    yield write

    def read(self, conversation_id: str) -> list[TimedRecord]:
        """A conversation's records, each after its Unix time."""
        rows = self._rows(conversation_id)
        return list(zip([at for at, _ in rows], decoded(self.store, conversation_id, rows), strict=True))

    def transcript(self, conversation_id: str) -> Transcript:
        """A conversation's state as all its records give it. That of an unknown conversation is empty."""
        return folded(self.store, conversation_id, self._rows(conversation_id))

    def notes(self, conversation_id: str) -> JsonObject:
        """What `set_notes` stored. The command line keeps there how to load the conversation's tools."""
        text = self.store.notes(conversation_id) if _can_be_stored(conversation_id) else None
        return dict(json.loads(text or "{}"))

    def set_notes(self, conversation_id: str, notes: JsonObject) -> None:
        """Keep a JSON object beside a conversation, in place of any earlier one. No model sees it."""
        self.store.set_notes(conversation_id, json.dumps(notes))

    def delete(self, conversation_id: str) -> bool:
        """Delete a conversation, and return whether there was one. Raises BusyError if it is running."""
        if not _can_be_stored(conversation_id):
            return False
        with self._leased(conversation_id, "deleted"):
            return self.store.delete(conversation_id)

    def delete_older_than(self, age: timedelta, *, unfinished: bool = False) -> int:
        """Delete the conversations that last changed more than `age` ago, and return how many.

        Paused and interrupted ones are spared unless `unfinished` is true. Running ones always are.
        """
        return self.store.delete_older_than(time.time() - age.total_seconds(), unfinished)

    def was_deleted(self, conversation_id: str) -> bool:
        """Whether a conversation of this id was ever deleted, even if the id has been used again since."""
        return _can_be_stored(conversation_id) and as_future(self.store.was_deleted(conversation_id)).result()

    def copy_to(self, target: "Journal | str | os.PathLike[str]") -> int:
        """Copy every conversation to another journal, and return for how many it lacked any record.

        It can be repeated, and leaves alone what has gone on or been deleted in the target since. Raises
        BusyError if a conversation is running, and JournalError if the two hold different histories of one.
        Afterwards, use only the target: each journal would run a held call once.
        """
        target = target if isinstance(target, Journal) else Journal(target)
        if target.path == self.path:
            raise ValueError(f"{self.path} cannot be copied to itself")
        deleted_only_there = set(target.store.tombstones()).difference(self.store.tombstones())
        count = 0
        for each in reversed(self.conversations()):
            if id_hash(each.id) not in deleted_only_there:
                with self._leased(each.id, "copied"), target._leased(each.id, "copied"):
                    count += self._copy_one(each.id, target)
        target.store.add_tombstones(self.store.tombstones())
        return count

    def _copy_one(self, conversation_id: str, target: "Journal") -> bool:
        rows, there = self._rows(conversation_id), target._rows(conversation_id)
        if rows[: len(there)] != there[: len(rows)]:
            raise JournalError(
                f"{self.path} and {target.path} hold different histories of {conversation_id!r}"
            )
        missing = rows[len(there) :]
        if missing:
            batch = batch_for(folded(self.store, conversation_id, rows), len(there), missing)
            as_future(target.store.append(conversation_id, batch)).result()
        notes = self.store.notes(conversation_id)
        if notes is not None and target.store.notes(conversation_id) is None:
            target.store.set_notes(conversation_id, notes)
        return bool(missing)

    def _summaries(self, selection: Selection) -> list[Summary]:
        if not (_can_be_stored(selection.id or "") and _can_be_stored(selection.owner or "")):
            return []
        return self.store.summaries(selection)

    def _rows(self, conversation_id: str) -> list[Row]:
        if not _can_be_stored(conversation_id):
            return []
        return list(as_future(self.store.read(conversation_id)).result())

    def _from_checkpoint(self, conversation_id: str) -> Transcript:
        text, rows = self.store.read_from_checkpoint(conversation_id).result()
        transcript = folded_from_checkpoint(self.store, conversation_id, text, rows)
        return transcript or self.transcript(conversation_id)

    @contextmanager
    def _leased(self, conversation_id: str, action: str) -> Iterator[None]:
        end_lease = as_future(self.store.try_lease(conversation_id)).result()
        if end_lease is None:
            raise BusyError(f"conversation {conversation_id!r} is running, and cannot be {action}")
        try:
            yield
        finally:
            as_future(end_lease()).result()


def _can_be_stored(name: str) -> bool:
    """No conversation or owner has any other name, and a store might refuse even to look for it."""
    return name.isprintable()


def _open_store(location: str | os.PathLike[str], create: bool) -> Store:
    if isinstance(location, str) and is_postgres_url(location):
        try:
            from ferrule.journal.postgres.store import PostgresStore
        except ModuleNotFoundError as error:
            raise JournalError(f"a journal in PostgreSQL {needs_extra('postgres')}") from error
        return PostgresStore(location, create)
    from ferrule.journal.sqlite.store import SqliteStore

    return SqliteStore(location, create)
