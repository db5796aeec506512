"""A job's line to its workflow, in the place of a journal: it saves records and waits for locks."""

import asyncio
import os
import threading
from dataclasses import dataclass
from typing import Any, cast

from temporalio import activity
from temporalio.exceptions import TemporalError

from ferrule.core.content import encodable
from ferrule.core.events import CallProgress, TextDelta
from ferrule.core.records import Record
from ferrule.core.turn import CallState
from ferrule.errors import JournalError
from ferrule.runtime.locks import Claim
from ferrule.runtime.session import Session
from ferrule.runtime.stream import Outbox
from ferrule.temporal import desks, sizes
from ferrule.temporal.connection import patiently
from ferrule.temporal.wire import Job, Note, Path, Report

_NOTE_CHARS = 1_000
_MOST_NOTES = 50  # in one report


class Relay:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.outbox = Outbox()
        self.claims: list[RelayedClaim] = []
        self.granted: tuple[Path, tuple[str, ...]] | None = None  # the locks that came with the job
        self.refused = False  # once is for good
        self.abandoned = False
        info = activity.info()
        self.workflow = activity.client().get_workflow_handle(
            info.workflow_id or "", run_id=info.workflow_run_id
        )
        self._unsaved: list[Record] = []
        self._saved = 0
        self._saving = asyncio.Lock()

    @property
    def is_behind(self) -> bool:
        return bool(self._unsaved)

    @property
    def locking(self) -> list["RelayedClaim"]:
        self.claims = [claim for claim in self.claims if claim.users]
        return self.claims

    def note(self, record: Record) -> None:
        self._unsaved.append(record)

    def forget(self) -> None:
        self._unsaved = []

    async def save(self) -> None:
        """Raises JournalError if the workflow will let nothing more start."""
        await self.send(everything=True)
        if self.refused or self.abandoned:
            raise JournalError("the run was stopped")

    async def send(self, everything: bool) -> None:
        async with self._saving:
            while not self.abandoned:
                unsaved = self._unsaved if self.job.number else []  # only a call reports records as it goes
                page = sizes.page_of(unsaved, self.job.room + sizes.PAGE)
                is_last = len(page) == len(unsaved)
                if (is_last and not everything) or not await self._deliver(self._report(page, is_last)):
                    return
                del self._unsaved[: len(page)]
                self._saved += len(page)
                if is_last:
                    return

    async def last_report(self) -> Report:
        await self.send(everything=False)
        return self._report(self._unsaved, True)

    async def keep_locks(self) -> None:
        """For a call that may have outlived its workflow."""
        for desk in desks.by_desk(tuple(name for claim in self.locking for name in claim.names)):
            await desks.open_and_tell(desks.Message(desk, still_running=self.workflow.run_id))

    async def _deliver(self, report: Report) -> bool:
        once = os.urandom(8).hex()
        try:
            self.refused |= not await patiently(
                lambda: self.workflow.execute_update("report", report, id=once)
            )
        except TemporalError:
            self.refused = True
            return False
        return True

    def _report(self, records: list[Record], is_last: bool) -> Report:
        notes = []
        while self.outbox.events:
            match self.outbox.events.popleft():
                case TextDelta(text):
                    notes.append(Note(encodable(text)))
                case CallProgress(call_id, text):
                    notes.append(Note(text[:_NOTE_CHARS], call_id))
        if self.job.number:
            notes = notes[-_MOST_NOTES:]
        elif len(notes) > _MOST_NOTES:
            notes = [Note("".join(note.text for note in notes))]
        # A call's locks are asked for only once the workflow has every record that names them.
        locking = [claim.path for claim in self.locking if is_last or claim.held]
        return Report(self.job.number, self._saved, records, notes, locking)


class RelayedClaim:
    """Says how long a call needs the locks that the workflow holds for it."""

    def __init__(self, relay: Relay, path: Path, names: tuple[str, ...]) -> None:
        self.path = path
        self.names = names
        self.users = 1
        self.held = relay.granted == (path, names)
        self._relay = relay
        self._mutex = threading.Lock()
        relay.claims.append(self)

    async def acquire(self) -> None:
        if not self.held:
            await self._relay.save()
        workflow, wait = self._relay.workflow, 0.02
        while not self.held:
            await asyncio.sleep(wait := min(1.5 * wait, 1))
            try:
                self.held = await patiently(lambda: workflow.query("holds_locks", list(self.path)))
            except TemporalError:
                raise JournalError("the run was stopped") from None

    def hand_down(self) -> None:
        """The workflow sees that from the path."""

    def retain(self) -> None:
        with self._mutex:
            self.users += 1

    def release(self) -> None:
        with self._mutex:
            self.users -= 1


@dataclass(slots=True)
class RelayedSession(Session):
    relay: Any = None

    def record(self, record: Record) -> None:
        Session.record(self, sizes.fitted(record, self.relay.job.room))

    def claim(self, state: CallState) -> Claim:
        path, caller = [state.call.id], self.caller
        while caller:
            path.insert(0, caller[1])
            caller = caller[0].caller
        return cast(Claim, RelayedClaim(self.relay, tuple(path), state.locks))
