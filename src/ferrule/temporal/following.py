"""A client's reading of a workflow's records, page by page, and the stream events that they make."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

from ferrule.core.events import CallProgress, TextDelta
from ferrule.core.records import Prompt, Record
from ferrule.runtime.logs import MemoryLog
from ferrule.runtime.observers.streams import StreamObserver
from ferrule.runtime.ports import Recorded
from ferrule.runtime.recorder import Recorder
from ferrule.runtime.stream import EventQueue
from ferrule.temporal.wire import Cursor, Failure, RunSegment, StreamNote, TranscriptPage


class Follower:
    """Reads on from the `known` records: to the end, or with `until_it_stops` until the run has stopped."""

    def __init__(
        self, conversation_id: str, known: list[Record], queue: EventQueue | None, until_it_stops: bool
    ) -> None:
        log = MemoryLog(known)
        self.transcript = log.transcript
        self.describe = Recorder(log, conversation_id).describe
        self.failure: Failure | None = None
        self._conversation_id = conversation_id
        self._queue = queue
        self._observer = StreamObserver(queue.put) if queue else None
        self._until_it_stops = until_it_stops
        self._segment = RunSegment()  # the one that it follows

    async def follow(
        self, page: TranscriptPage | None, fetch: Callable[[Cursor], Awaitable[TranscriptPage]]
    ) -> None:
        """`page` is the first, if a command has brought it."""
        page = page or await fetch(self._cursor(next_note=0))
        wait = 0.0
        while self._take(page):
            if not page.more and not (self._until_it_stops and page.segment.running):
                self.failure = page.segment.failure
                return
            wait = _next_wait(page, wait)
            await asyncio.sleep(wait)
            page = await fetch(self._cursor(page.next_note))

    def _cursor(self, next_note: int) -> Cursor:
        return Cursor(len(self.transcript.records), next_note if self._queue else None)

    def _take(self, page: TranscriptPage) -> bool:
        """Returns False at a newer prompt, with which somebody else has begun the next run."""
        if not self._segment.opened or page.segment.command_id == self._segment.command_id:
            self._segment = page.segment
        notes = deque(page.notes)
        for record in page.records:
            self._put_notes_so_far(notes)
            position = len(self.transcript.records)
            if isinstance(record, Prompt) and self._until_it_stops and 0 < self._segment.opened <= position:
                return False
            self.transcript.append(record)
            if self._observer and position >= self._segment.began:
                event = Recorded(self._conversation_id, self.transcript, record, self.describe)
                self._observer.notify(event)
        self._put_notes_so_far(notes)
        return True

    def _put_notes_so_far(self, notes: deque[StreamNote]) -> None:
        while self._queue and notes and notes[0].position <= len(self.transcript.records):
            note = notes.popleft()
            self._queue.put(CallProgress(note.call_id, note.text) if note.call_id else TextDelta(note.text))


def _next_wait(page: TranscriptPage, last_wait: float) -> float:
    """Seconds until the next query: none while there is more, and ever longer while nothing happens."""
    if page.more:
        return 0
    if page.records or page.notes:
        return 0.05
    return min(1.5 * last_wait + 0.02, 1)
