"""The `Log` of a conversation that is kept in a journal.

Records are appended to the transcript at once, and go to the journal in batches, at each `flush`. The journal
is the authority: whatever it holds is taken in on `refresh`, and wins over records that were never saved.

The first read begins at the conversation's checkpoint, if it has one. The checkpoint moves on when a lease
ends after a summary.
"""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import partial

from ferrule.core.records import Record
from ferrule.core.recovery import status_of, unsettled_calls
from ferrule.core.transcript import Transcript
from ferrule.errors import BusyError, JournalError
from ferrule.journal import codec
from ferrule.journal.backend import Batch, EndLease, JournalBackend, Row, as_future, settled
from ferrule.journal.checkpoints import CheckpointWriter
from ferrule.journal.codec import TimedRecord
from ferrule.journal.reading import aside, decoded, folded, folded_from_checkpoint
from ferrule.journal.store import Store, corrupt
from ferrule.threads import in_thread

_LEASE_WAITS = (0.02, 0.002)  # a listing takes a lease for an instant, to see whether it is free
_TITLE_CHARS = 200


class JournalLog:
    """One conversation in any `JournalBackend`. If it `is_new`, its id has only just been made up."""

    def __init__(
        self,
        journal: JournalBackend,
        conversation_id: str,
        is_new: bool = False,
        uses_checkpoint: bool = True,
    ) -> None:
        self.transcript = Transcript()
        self.journal = journal
        self._is_new = is_new
        self._id = conversation_id
        self._store = journal if isinstance(journal, Store) and uses_checkpoint else None
        self._checkpoints = CheckpointWriter(journal, conversation_id) if isinstance(journal, Store) else None
        self._saved = 0  # how many records the journal has, as far as this log knows
        self._last_saved_at = 0.0
        self._unsaved: list[TimedRecord] = []
        self._earlier: list[Record] | None = None  # the records before the checkpoint, once they are needed
        self._commit: Future[None] | None = None  # the one that is under way
        self._commit_size = 0
        self._is_tentative = False
        self._is_torn = False  # an append was cut short, so the transcript is ahead of its records
        self._is_leased = False
        self._mutex = threading.Lock()  # a `refresh` on one thread may meet the start of a lease on another

    @property
    def is_flushed(self) -> bool:
        """See `Log.is_flushed`."""
        return (not self._unsaved or self._is_tentative) and not self._is_torn

    @property
    def knows_owner(self) -> bool:
        """False until a stored record has been read, since anybody may yet begin this conversation."""
        return self._is_new or self._saved > 0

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
                await settled(self._commit or self._begin_commit())
            except JournalError:
                raise
            except Exception as error:  # from a user's backend; a call must not take it for its tool's
                raise JournalError(f"cannot write to {self.journal!r}: {error}") from error
            finally:
                self._note_finished_commit()
        if self._is_torn:
            raise JournalError(
                f"conversation {self._id!r} was interrupted while it added a record: resume it"
            )

    async def refresh(self) -> None:
        """See `Log.refresh`. Under its own lease, the log is up to date already."""
        if not self._is_leased:
            await self._catch_up(has_lease=False)

    async def read_earlier(self) -> list[Record]:
        """The records that come before the transcript's checkpoint."""
        position = self.transcript.checkpoint.position
        if not position:
            return []
        if self._earlier is None:
            with self._mutex:  # a commit may end during the read
                saved, last_saved_at = self._saved, self._last_saved_at
            rows = await self._read(0)
            self._require_same_conversation(rows[saved - 1 :], saved, last_saved_at)
            self._earlier = await in_thread(partial(decoded, self.journal, self._id, rows[:position]))
        return self._earlier

    async def read_whole(self) -> Transcript:
        """A copy of the transcript that begins with the first record, and not at a checkpoint."""
        return await in_thread(partial(Transcript, await self.read_earlier() + self.transcript.records))

    def merge(self, records: list[Record]) -> bool:
        """Take in a dump after a `refresh`, and return whether it is further on than the journal.

        If it ends in open calls, nothing is saved until more is appended. Otherwise a refused attempt to
        approve them would leave them in the journal, as if they were its own.
        """
        if not all(map(codec.same, records, self.transcript.records)):
            raise JournalError(f"the dump and {self.journal!r} hold different histories of {self._id!r}")
        added = records[self._saved :]
        for record in added:
            self.append(record)
        self._is_tentative = self.transcript.turn is not None
        return bool(added)

    @asynccontextmanager
    async def lease(self) -> AsyncIterator[None]:
        """See `Log.lease`."""
        end_lease = await self._take_lease()
        is_closing = False
        try:
            with self._mutex:
                self._is_leased = True
            await self._catch_up(has_lease=True)
            try:
                yield
            except BaseException:
                with suppress(JournalError):  # the first failure is the one to report
                    await self.flush()
                raise
            await self.flush()
            if self._checkpoints and not self._unsaved:
                await self._checkpoints.advance(self.transcript)
        except GeneratorExit:  # Python is closing this coroutine, which may await nothing more
            is_closing = True
            raise
        finally:
            self._is_leased = False
            if self._commit:  # or the next holder would read a stale history
                self._commit.add_done_callback(lambda _: end_lease())
            else:
                ending = end_lease()
                if not is_closing:
                    await settled(ending)

    async def _take_lease(self) -> EndLease:
        for wait in (*_LEASE_WAITS, None):
            taking = as_future(self.journal.try_lease(self._id))
            try:
                end_lease = await settled(taking)
            except BaseException:  # not only a cancel: a lease that nobody ends is renewed for ever
                taking.add_done_callback(_end_unwanted_lease)
                raise
            if end_lease:
                return end_lease
            if wait:
                await asyncio.sleep(wait)
        raise BusyError(f"conversation {self._id!r} is already running, in this process or another")

    async def _catch_up(self, has_lease: bool) -> None:
        if has_lease and self._commit:  # from an earlier lease, and the journal may be about to get it
            with suppress(Exception):
                await settled(self._commit)
        with self._mutex:
            if self._is_leased and not has_lease:
                return
            self._note_finished_commit()
            self._mend_tear()
            if self._commit:
                return
            saved, last_saved_at = self._saved, self._last_saved_at
        if saved or self._unsaved:
            take_in = await self._read_added(saved, last_saved_at)
        else:
            take_in = await self._read_first()
        with self._mutex:
            is_overtaken = (self._is_leased and not has_lease) or self._saved != saved or self._commit
            if not is_overtaken:
                take_in()

    async def _read_first(self) -> Callable[[], None]:
        transcript = None
        if self._store:
            text, rows = await settled(self._store.read_from_checkpoint(self._id))
            transcript = await aside(len(rows), folded_from_checkpoint, self.journal, self._id, text, rows)
        if transcript is None:
            rows = list(await self._read(0))
            transcript = await aside(len(rows), folded, self.journal, self._id, rows)

        def take_in() -> None:
            if rows:
                self.transcript = transcript
                self._saved = transcript.checkpoint.position + len(rows)
                self._last_saved_at, _ = rows[-1]

        return take_in

    async def _read_added(self, saved: int, last_saved_at: float) -> Callable[[], None]:
        """The last known record is read too, to see that this is still the same conversation."""
        rows = await self._read(max(0, saved - 1))
        if saved:
            self._require_same_conversation(rows, saved, last_saved_at)
            rows = rows[1:]
        records = await aside(len(rows), decoded, self.journal, self._id, rows)
        return partial(self._take_in, [(at, record) for (at, _), record in zip(rows, records, strict=True)])

    def _take_in(self, added: list[TimedRecord]) -> None:
        for at, record in added:
            if self._unsaved and self._unsaved[0][0] == at and codec.same(self._unsaved[0][1], record):
                del self._unsaved[0]  # its commit seemed to fail, but only the answer was lost
            else:
                self._drop_unsaved()
                try:
                    self.transcript.append(record)
                except ValueError as error:
                    raise corrupt(self.journal, self._id, error) from None
            self._saved += 1
            self._last_saved_at = at

    def _drop_unsaved(self) -> None:
        if self._unsaved:
            self._unsaved = []
            self._refold()

    def _mend_tear(self) -> None:
        if self._is_torn:
            self._refold()
            self._is_torn = False

    def _refold(self) -> None:
        checkpoint = self.transcript.checkpoint
        count = self._saved + len(self._unsaved) - checkpoint.position
        self.transcript = Transcript(self.transcript.records[:count], checkpoint=checkpoint)

    async def _read(self, start: int) -> Sequence[Row]:
        try:
            return await settled(self.journal.read(self._id, start))
        except (ValueError, OSError) as error:  # from a user's backend
            raise JournalError(f"cannot read {self._id!r} from {self.journal!r}: {error}") from error

    def _require_same_conversation(self, rows: Sequence[Row], saved: int, last_saved_at: float) -> None:
        """The first of `rows` should be the last of the `saved` records."""
        last_known = self.transcript.records[saved - 1 - self.transcript.checkpoint.position]
        if not rows or not codec.same(decoded(self.journal, self._id, rows[:1])[0], last_known):
            raise JournalError(f"conversation {self._id!r} has been deleted from {self.journal!r}")
        if rows[0][0] != last_saved_at:
            raise JournalError(
                f"conversation {self._id!r} has been deleted from {self.journal!r} and begun again, "
                "or the journal does not keep the exact time of a record"
            )

    def _begin_commit(self) -> Future[None]:
        rows = [(at, codec.encode_record(record)) for at, record in self._unsaved]
        self._commit = as_future(self.journal.append(self._id, batch_for(self.transcript, self._saved, rows)))
        self._commit_size = len(rows)
        return self._commit

    def _note_finished_commit(self) -> None:
        if not (self._commit and self._commit.done()):
            return
        commit, self._commit = self._commit, None
        if not commit.cancelled() and commit.exception() is None:
            self._saved += self._commit_size
            self._last_saved_at, _ = self._unsaved[self._commit_size - 1]
            del self._unsaved[: self._commit_size]


def batch_for(transcript: Transcript, start: int, rows: Sequence[Row]) -> Batch:
    """The batch of a transcript's last records."""
    parts = transcript.run.prompt.parts
    title = next((part[:_TITLE_CHARS] for part in parts if isinstance(part, str)), "")
    return Batch(start, rows, status_of(transcript), title, transcript.owner, unsettled_calls(transcript))


def _end_unwanted_lease(taking: Future[EndLease | None]) -> None:
    if not taking.cancelled() and taking.exception() is None and (end_lease := taking.result()):
        end_lease()
