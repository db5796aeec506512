"""The `Log` of a conversation that is kept in a journal.

Records are appended to the transcript at once, and go to the journal in batches, at each `flush`. The journal
is the authority: whatever it holds is taken in on `refresh`, and wins over records that were never saved.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress

from ferrule.core.records import Record
from ferrule.core.recovery import status_of
from ferrule.core.transcript import Transcript
from ferrule.errors import BusyError, JournalError
from ferrule.journal import codec
from ferrule.journal.backend import JournalBackend, TimedRecord
from ferrule.locks import Release

_LEASE_WAITS = (0.02, 0.002)  # a listing takes a lease for an instant, to see whether it is free
_TITLE_CHARS = 200


class JournalLog:
    """One conversation in any `JournalBackend`."""

    def __init__(self, journal: JournalBackend, conversation_id: str) -> None:
        self.transcript = Transcript()
        self._journal = journal
        self._id = conversation_id
        self._saved = 0  # how many of the transcript's records the journal has
        self._last_saved_at = 0.0
        self._unsaved: list[TimedRecord] = []
        self._commit: Future[None] | None = None  # the one that is under way
        self._commit_size = 0
        self._is_tentative = False
        self._is_torn = False  # an append was cut short, so the transcript is ahead of its records

    @property
    def is_flushed(self) -> bool:
        """See `Log.is_flushed`."""
        return (not self._unsaved or self._is_tentative) and not self._is_torn

    def append(self, record: Record) -> None:
        """See `Log.append`."""
        try:
            self.transcript.append(record)
            if not self._is_torn:
                self._unsaved.append((time.time(), record))
        except ValueError:  # refused, with nothing changed
            raise
        except BaseException:  # such as KeyboardInterrupt. What follows would not fit the records saved
            self._is_torn = True
            raise
        self._is_tentative = False

    async def flush(self) -> None:
        """See `Log.flush`. Many tasks may wait here at once, and share a commit."""
        if self.is_flushed:
            return
        goal = self._saved + len(self._unsaved)
        while self._saved < goal:
            try:
                # A cancel must not reach the commit, which may be stored all the same.
                await asyncio.shield(asyncio.wrap_future(self._commit or self._begin_commit()))
            except JournalError:
                raise
            except Exception as error:  # from a user's backend; a call must not take it for its tool's
                raise JournalError(f"cannot write to {self._journal!r}: {error}") from error
            finally:
                self._note_finished_commit()
        if self._is_torn:
            raise JournalError(
                f"conversation {self._id!r} was interrupted while it added a record: resume it"
            )

    def refresh(self) -> None:
        """See `Log.refresh`."""
        self._note_finished_commit()
        if self._is_torn:
            self.transcript = Transcript(self.transcript.records[: self._saved + len(self._unsaved)])
            self._is_torn = False
        if self._commit:
            return
        added = self._read_added()
        if added and self._unsaved:
            self.transcript = Transcript(self.transcript.records[: self._saved])
            self._unsaved = []
        try:
            for at, record in added:
                self.transcript.append(record)
                self._saved += 1
                self._last_saved_at = at
        except ValueError as error:
            raise JournalError(
                f"conversation {self._id!r} in {self._journal!r} is corrupt: {error}"
            ) from None

    def merge(self, records: list[Record]) -> bool:
        """Take in a dump, and return whether it is further on than the journal.

        If it ends in open calls, nothing is saved until more is appended. Otherwise a refused attempt to
        approve them would leave them in the journal, as if they were its own.
        """
        self.refresh()
        if not all(map(codec.same, records, self.transcript.records)):
            raise JournalError(f"the dump and {self._journal!r} hold different histories of {self._id!r}")
        added = records[self._saved :]
        for record in added:
            self.append(record)
        self._is_tentative = self.transcript.turn is not None
        return bool(added)

    @asynccontextmanager
    async def lease(self) -> AsyncIterator[None]:
        """See `Log.lease`."""
        release = await self._take_lease()
        try:
            self.refresh()
            try:
                yield
            except BaseException:
                with suppress(JournalError):  # the first failure is the one to report
                    await self.flush()
                raise
            await self.flush()
        finally:
            if self._commit:  # or the next holder would read a stale history
                self._commit.add_done_callback(lambda _: release())
            else:
                release()

    async def _take_lease(self) -> Release:
        for wait in (*_LEASE_WAITS, None):
            if release := self._journal.try_lease(self._id):
                return release
            if wait:
                await asyncio.sleep(wait)
        raise BusyError(f"conversation {self._id!r} is already running, in this process or another")

    def _read_added(self) -> Sequence[TimedRecord]:
        """The last known record is read too, to see that this is still the same conversation."""
        try:
            stored = self._journal.read(self._id, max(0, self._saved - 1))
        except (ValueError, OSError) as error:  # from a user's backend
            raise JournalError(f"cannot read {self._id!r} from {self._journal!r}: {error}") from error
        if not self._saved:
            return stored
        last_known = self.transcript.records[self._saved - 1]
        if not stored or not codec.same(stored[0][1], last_known):
            raise JournalError(f"conversation {self._id!r} has been deleted from {self._journal!r}")
        if stored[0][0] != self._last_saved_at:
            raise JournalError(
                f"conversation {self._id!r} has been deleted from {self._journal!r} and begun again, "
                "or the journal does not keep the exact time of a record"
            )
        return stored[1:]

    def _begin_commit(self) -> "Future[None]":
        prompt = self.transcript.run.prompt
        title = next((part[:_TITLE_CHARS] for part in prompt.parts if isinstance(part, str)), "")
        batch = self._unsaved.copy()
        commit = self._journal.append(self._id, self._saved, batch, status_of(self.transcript), title)
        if commit is None:
            commit = Future()
            commit.set_result(None)
        self._commit, self._commit_size = commit, len(batch)
        return commit

    def _note_finished_commit(self) -> None:
        if not (self._commit and self._commit.done()):
            return
        commit, self._commit = self._commit, None
        if not commit.cancelled() and commit.exception() is None:
            self._saved += self._commit_size
            self._last_saved_at, _ = self._unsaved[self._commit_size - 1]
            del self._unsaved[: self._commit_size]
