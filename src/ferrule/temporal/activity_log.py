"""A job's `Log` and `Locks`. Both are kept by the workflow, and reached with reports and queries.

A job that runs a call reports its records as it goes, so that a write's start is in the history before the
write is entered. Any other job changes nothing in the world, and its records travel in its result.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from temporalio import activity
from temporalio.client import WorkflowHandle
from temporalio.exceptions import TemporalError

from ferrule.core.content import encodable
from ferrule.core.events import Delta, TextDelta
from ferrule.core.records import Record, Result
from ferrule.core.transcript import Transcript
from ferrule.errors import BusyError, JournalError
from ferrule.locks import Release
from ferrule.runtime.ports import LogClosed
from ferrule.temporal import lock_shards, sizes, wire
from ferrule.temporal.connection import has_store, patiently
from ferrule.temporal.wire import CallPath, Job, Receipt, Report, StreamNote

_NOTE_CHARS = 1_000
_MOST_NOTES = 50  # in one report
_MOST_TEXT = 50_000  # characters of the model's text in one report, which may also hold its whole reply
_STOPPED = "the run was stopped"
_FULL = "this call has filled its workflow's history; do the rest in another, smaller one"


@dataclass(eq=False)
class _Claim:
    path: CallPath
    names: tuple[str, ...]
    is_granted: bool
    is_released: bool = False

    def release(self) -> None:
        self.is_released = True


class ActivityLog:
    """The transcript as far as the job's position, and what the job adds to it."""

    def __init__(self, job: Job, transcript: Transcript, workflow: WorkflowHandle[Any, Any]) -> None:
        self.job = job
        self.transcript = transcript
        self.workflow = workflow
        self.is_refused = False  # the workflow will let nothing more start
        self.is_abandoned = False  # nothing more is reported, so to the workflow this worker is lost
        self.claims: list[_Claim] = []
        self._unreported: list[Record] = []
        self._reported = 0
        self._allowance = job.allowance  # the bytes that the job may still add
        self._notes: list[StreamNote] = []
        self._reporting = asyncio.Lock()
        self._is_leased = False
        self._is_full = False
        self._has_store = has_store(activity.client())

    @property
    def is_flushed(self) -> bool:
        """See `Log.is_flushed`."""
        return not (self.job.number and self._unreported)

    @property
    def has_news(self) -> bool:
        """Whether a report would tell followers anything."""
        return bool(self._notes) or not self.is_flushed

    @property
    def claims_in_use(self) -> list[_Claim]:
        """The locks that the job's calls have or wait for."""
        self.claims = [claim for claim in self.claims if not claim.is_released]
        return self.claims

    def append(self, record: Record) -> None:
        """See `Log.append`. A result that is too large is cut, and any other such record is a ValueError."""
        record = sizes.fitted(record, self.job.room, self._has_store, self._allowance)
        self.transcript.append(record)
        self._unreported.append(record)
        if self._allowance is not None:
            self._allowance -= sizes.size_of(record)

    async def flush(self) -> None:
        """See `Log.flush`. Raises JournalError if the workflow will let nothing more start."""
        await self.report()
        if not (self.is_refused or self.is_abandoned):
            return
        # Once the workflow has the call's result, there is nothing left for it to refuse.
        is_complete = not self._unreported and isinstance(self.transcript.records[-1], Result)
        if not is_complete:
            raise LogClosed(_FULL if self._is_full else _STOPPED)

    async def refresh(self) -> None:
        """A job works on the transcript as it was at the job's position."""

    @asynccontextmanager
    async def lease(self) -> AsyncIterator[None]:
        """See `Log.lease`. No other job can append, as the workflow hears only a call's current attempt."""
        if self._is_leased:
            raise BusyError("the conversation is already running")
        self._is_leased = True
        try:
            yield
        except BaseException:
            with suppress(JournalError):  # the first failure is the one to report
                await self.flush()
            raise
        else:
            await self.flush()
        finally:
            self._is_leased = False

    def emit(self, delta: Delta) -> None:
        """Pass text or progress on to followers, with the next report."""
        if isinstance(delta, TextDelta):
            self._notes.append(StreamNote(encodable(delta.text)))
        else:
            self._notes.append(StreamNote(delta.text[:_NOTE_CHARS], delta.call_id))

    def forget(self) -> None:
        """Drop the records of a job that has failed as a whole."""
        self._unreported = []

    async def report(self, but_last_page: bool = False) -> None:
        """Send the workflow all that it does not have yet, a page at a time."""
        async with self._reporting:
            while not self.is_abandoned:
                unreported = self._unreported if self.job.number else []
                page = sizes.page_of(unreported, self.job.room + sizes.PAGE)
                is_last = len(page) == len(unreported) and not self._has_too_much_text
                if is_last and but_last_page:
                    return
                receipt = await self._deliver(self._make_report(page, is_last))
                if receipt is None or not receipt.may_start:
                    self.is_refused = True
                if receipt is None:
                    return
                self._is_full = self._is_full or receipt.is_full
                del self._unreported[: len(page)]
                self._reported += len(page)
                if receipt.allowance is not None:
                    self._allowance = receipt.allowance - sum(map(sizes.size_of, self._unreported))
                if is_last:
                    return

    async def last_report(self) -> Report:
        """What is left, for the job's result."""
        await self.report(but_last_page=True)
        return self._make_report(self._unreported, is_last=True)

    async def _deliver(self, report: Report) -> Receipt | None:
        """None if the workflow has gone."""
        update_id = os.urandom(8).hex()
        try:
            if sum(map(sizes.size_of, report.records)) > sizes.LARGEST_UPDATE:
                large = replace(report, notes=[])  # records are taken once, but notes each time
                await patiently(lambda: self.workflow.signal(wire.LARGE_REPORT, large))
                report = replace(report, offset=report.offset + len(report.records), records=[])
            receipt: Receipt = await patiently(
                lambda: self.workflow.execute_update(wire.REPORT, report, id=update_id, result_type=Receipt)
            )
        except TemporalError:
            return None
        return receipt

    @property
    def _has_too_much_text(self) -> bool:
        return sum(len(note.text) for note in self._notes if not note.call_id) > _MOST_TEXT

    def _take_notes(self) -> list[StreamNote]:
        """Those for one report. Old progress may be dropped, but the model's text only waits its turn."""
        must_join = len(self._notes) > _MOST_NOTES or self._has_too_much_text
        notes, self._notes = self._notes, []
        if self.job.number or not must_join:
            return notes[-_MOST_NOTES:]
        text = "".join(note.text for note in notes)
        if len(text) > _MOST_TEXT:
            self._notes.append(StreamNote(text[_MOST_TEXT:]))
        return [StreamNote(text[:_MOST_TEXT])]

    def _make_report(self, records: list[Record], is_last: bool) -> Report:
        notes = self._take_notes()
        # A call's locks are asked for only once the workflow has every record that names them.
        locking = [claim.path for claim in self.claims_in_use if is_last or claim.is_granted]
        return Report(self.job.number, self._reported, records, notes, locking)


class ActivityLocks:
    """The workflow takes the locks that a call's records name. This tells it for how long they are needed.

    It gives them back once they have been released here and the call has its result.
    """

    def __init__(self, log: ActivityLog) -> None:
        self._log = log
        state = log.transcript.calls.get(log.job.call_id)
        self._came_with_job = ((log.job.call_id,), state.locks) if state else None

    async def acquire(self, names: tuple[str, ...], exclusive: bool, owner: tuple[str, ...] = ()) -> Release:
        """See `Locks.acquire`. Raises JournalError if the workflow has stopped the run."""
        claim = _Claim(owner, names, is_granted=(owner, names) == self._came_with_job)
        self._log.claims.append(claim)
        try:
            if not claim.is_granted:
                await self._log.flush()
                await _poll(lambda: self._log.workflow.query(wire.HAS_LOCKS, list(owner)))
                claim.is_granted = True
        except BaseException:
            claim.release()
            raise
        return claim.release

    async def keep_alive(self) -> None:
        """For a call that may have outlived its workflow: ask the shards not to let its locks expire."""
        names = tuple(name for claim in self._log.claims_in_use for name in claim.names)
        for shard in lock_shards.keys_by_shard(names):
            message = lock_shards.LockMessage(shard, still_running=self._log.workflow.run_id)
            await lock_shards.start_and_tell(message)


async def _poll(is_granted: Callable[[], Awaitable[bool]]) -> None:
    wait = 0.02
    while True:
        wait = min(1.5 * wait, 1)
        await asyncio.sleep(wait)
        try:
            if await patiently(is_granted):
                return
        except TemporalError:
            raise LogClosed(_STOPPED) from None
