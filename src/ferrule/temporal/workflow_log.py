"""A workflow's `Log`: its records, how they are read in pages, and how near it is to Temporal's limits."""

from bisect import bisect_right
from dataclasses import replace

from temporalio import workflow

from ferrule.core.records import Ended, Nested, Record, Result
from ferrule.runtime.logs import MemoryLog
from ferrule.temporal import sizes
from ferrule.temporal.wire import Cursor, HistorySize, RunSegment, Start, StreamNote, TranscriptPage

_NOTE_FRAME = 50  # bytes
_OWN_WORDS = 500  # the bytes that a record counts as, if the workflow has worded it


class WorkflowLog(MemoryLog):
    """There is nothing to flush, since a replay of the workflow's history appends every record again."""

    def __init__(self, start: Start) -> None:
        super().__init__()
        self.worker = start.worker
        self.updates = 0
        self.size = 0  # about the bytes in all records, and the same on every replay
        self._ends = [0]  # the bytes in the first n records
        self._notes: list[StreamNote] = []
        self._notes_before = start.notes_before
        for record in start.records:
            self.append_reported(record)

    def append(self, record: Record) -> None:
        """See `Log.append`. A later ferrule may word the record otherwise, so its length must not count."""
        size = self._add(record)
        if self.worker.version > 1 and _is_worded_by_workflow(record):
            size = _OWN_WORDS
        self.size += size

    def append_reported(self, record: Record) -> None:
        """As `append`, for a record that stands in the history."""
        self.size += self._add(record)

    def _add(self, record: Record) -> int:
        self.transcript.append(record)
        size = sizes.size_of(record)
        self._ends.append(self._ends[-1] + size)
        return size

    def add_notes(self, notes: list[StreamNote]) -> None:
        """Keep text and progress for followers, placed after the records so far."""
        position = len(self.transcript.records)
        self._notes += (replace(note, position=position) for note in notes)

    def forget_notes(self) -> int:
        """Returns how many there have ever been."""
        self._notes_before += len(self._notes)
        self._notes = []
        return self._notes_before

    def page(self, cursor: Cursor, segment: RunSegment, at_least: int = 1) -> TranscriptPage:
        """The records and notes after the cursor: about a page of them, and `at_least` so many records."""
        records = self.transcript.records
        first = min(cursor.records, len(records))
        end = max(first + at_least, bisect_right(self._ends, self._ends[first] + sizes.PAGE) - 1)
        skipped = len(self._notes) if cursor.notes is None else max(0, cursor.notes - self._notes_before)
        notes: list[StreamNote] = []
        room = sizes.PAGE // 4
        for note in self._notes[skipped:]:
            if room < 0:
                end = min(end, note.position)  # no record may overtake a note
            if room < 0 or note.position > end:
                break
            notes.append(note)
            room -= len(note.text) + _NOTE_FRAME
        notes_read = skipped + len(notes)
        more = end < len(records) or notes_read < len(self._notes)
        return TranscriptPage(segment, records[first:end], notes, self._notes_before + notes_read, more)

    @property
    def wants_new_history(self) -> bool:
        """Whether to continue as new. The transcript must go over in one payload."""
        fits = self.worker.has_store or self.size <= self.worker.largest_input
        return fits and self._is_past(self.worker.long_history)

    @property
    def is_nearly_full(self) -> bool:
        """Whether what is left of the history is needed for the results of the calls that are running."""
        return self._is_past(self.worker.full_history)

    @property
    def why_full(self) -> str | None:
        """Why the conversation can take no more, if it cannot."""
        most = self._most_bytes
        if self.size > most:
            reason = f"the conversation has reached its limit of {most // 10**6} MB"
        elif self.is_nearly_full and not self.wants_new_history:
            reason = "the conversation has filled its workflow's history"
        else:
            return None
        if self.worker.has_store:
            return reason
        return f"{reason}; for longer ones, {sizes.NEEDS_A_STORE}"

    @property
    def room(self) -> int:
        """The most bytes that a record may take, if every open call gives one as large."""
        bounds, turn = sizes.bounds(self.worker.has_store), self.transcript.turn
        calls = len(turn.calls) if turn else 1
        room = min(bounds.record, (bounds.transcript + sizes.SPARE - self.size) // calls)
        in_history = (sizes.MOST_HISTORY + sizes.SPARE - workflow.info().get_current_history_size()) // calls
        goes_to_store = self.worker.has_store and in_history > sizes.INLINE
        if not goes_to_store:
            room = min(room, in_history)
        return max(sizes.SMALL, room)

    @property
    def free_bytes(self) -> int:
        """What all open calls together may still add."""
        if self.worker.has_store:
            return self._most_bytes + sizes.SPARE - self.size
        return sizes.MOST_HISTORY + sizes.SPARE - workflow.info().get_current_history_size()

    @property
    def _most_bytes(self) -> int:
        return self.worker.full_stored_transcript if self.worker.has_store else self.worker.full_transcript

    def _is_past(self, size: HistorySize) -> bool:
        info = workflow.info()
        return (
            info.get_current_history_length() > size.events
            or info.get_current_history_size() > size.bytes
            or self.updates > size.updates
        )


def _is_worded_by_workflow(record: Record) -> bool:
    """Of the records that pass through the loop. A denial is in a person's words."""
    if isinstance(record, Nested):
        return _is_worded_by_workflow(record.record)
    if isinstance(record, Result):
        return record.outcome != "denied"
    return isinstance(record, Ended)
