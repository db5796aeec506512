"""Keeps one conversation's transcript and its rows in the journal in step."""

import asyncio
import time
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress

from ferrule.core.records import Record
from ferrule.core.transcript import Transcript
from ferrule.errors import BusyError, JournalError
from ferrule.journal import codec
from ferrule.journal.journal import Journal, lease_of

_LEASE_PATIENCE = (0.002, 0.02)  # a listing holds a lease for an instant, to see whether it is free


class Keeper:
    def __init__(self, journal: Journal, conversation_id: str) -> None:
        self.journal = journal
        self.transcript = Transcript()
        self._id = conversation_id
        self._unsaved: list[tuple[float, Record]] = []
        self._saved = 0
        self._saving: tuple[Future[None], int] | None = None

    @property
    def is_behind(self) -> bool:
        return bool(self._unsaved)

    def note(self, record: Record) -> None:
        """The record has just been appended to the transcript."""
        self._unsaved.append((time.time(), record))

    def catch_up(self) -> None:
        """Take in what others have added. The journal wins over records that could not be saved."""
        self._settle()
        if self._saving:
            return
        news = self.journal.read(self._id, max(0, self._saved - 1))
        if self._saved:
            last = self.transcript.records[self._saved - 1]
            if not news or not codec.same(news.pop(0)[1], last):
                raise self.journal.deleted(self._id)
        if news and self._unsaved:
            self.transcript, self._unsaved = Transcript(self.transcript.records[: self._saved]), []
        try:
            for _, record in news:
                self.transcript.append(record)
                self._saved += 1
        except ValueError as error:
            raise self.journal.corrupt(self._id, error) from None

    def merge(self, records: list[Record]) -> None:
        """Take in a dump. Where the journal is further on, it knows what has been done since."""
        self.catch_up()
        if not all(map(codec.same, records, self.transcript.records)):
            raise JournalError(f"the dump and {self.journal.path} hold different histories of {self._id!r}")
        for record in records[self._saved :]:
            self.transcript.append(record)
            self.note(record)

    @asynccontextmanager
    async def lease(self) -> AsyncIterator[None]:
        """The sole right to add to the conversation. However that ends, what was added is saved."""
        leases, lease, waits = self.journal.leases, lease_of(self._id), list(_LEASE_PATIENCE)
        while not leases.try_take(lease, exclusive=True):
            if not waits:
                raise BusyError(f"conversation {self._id!r} is already running, in this process or another")
            await asyncio.sleep(waits.pop())
        try:
            try:
                yield
            except BaseException:
                with suppress(JournalError):  # the first failure is the one to report
                    await self.save()
                raise
            await self.save()
        finally:
            if self._saving:  # or the next holder would read a stale history
                self._saving[0].add_done_callback(lambda _: leases.give_back(lease))
            else:
                leases.give_back(lease)

    async def save(self) -> None:
        """Return once every record noted so far is on disk. After a failure they can be saved again."""
        goal = self._saved + len(self._unsaved)
        while self._saved < goal:
            if self._saving is None:
                future = self.journal.append(
                    self._id, self._saved, self._unsaved, self._status(), self._title()
                )
                self._saving = future, len(self._unsaved)
            try:
                await asyncio.wrap_future(self._saving[0])
            finally:
                self._settle()

    def _settle(self) -> None:
        if self._saving and self._saving[0].done():
            (future, count), self._saving = self._saving, None
            if future.exception() is None:
                self._saved += count
                del self._unsaved[:count]

    def _status(self) -> str:
        ended, turn = self.transcript.run.ended, self.transcript.turn
        if ended:
            return ended.status
        if turn and turn.ready and all(state.waits for state in turn.ready.values()):
            return "running" if any(state.started for state in turn.open.values()) else "paused"
        return "running"

    def _title(self) -> str:
        return next((part[:200] for part in self.transcript.run.prompt.parts if isinstance(part, str)), "")
