"""A workflow's transcript: how it is read in pages, and how near it is to Temporal's limits."""

from bisect import bisect_right
from dataclasses import replace

from temporalio import workflow

from ferrule.core.records import Record
from ferrule.core.transcript import Transcript
from ferrule.temporal import sizes
from ferrule.temporal.wire import Cursor, News, Note, Start, Stretch

_LONG = (2_000, 8_000_000, 300)  # events, bytes and updates, after which a history is best begun anew
_FULL = (30_000, sizes.MOST_HISTORY, 1_500)


class Ledger(Transcript):
    def __init__(self, start: Start) -> None:
        self.plan = start.plan
        self.updates = 0
        self._ends = [0]  # the bytes in the first n records
        self._notes: list[Note] = []
        self._notes_before = start.notes_before
        super().__init__(start.records)

    @property
    def size(self) -> int:
        return self._ends[-1]

    def append(self, record: Record) -> None:
        super().append(record)
        self._ends.append(self.size + sizes.size_of(record))

    def add_notes(self, notes: list[Note]) -> None:
        self._notes += (replace(note, position=len(self.records)) for note in notes)

    def forget_notes(self) -> int:
        """How many there have ever been."""
        self._notes_before += len(self._notes)
        self._notes = []
        return self._notes_before

    def news(self, cursor: Cursor, stretch: Stretch) -> News:
        first = min(cursor.records, len(self.records))
        end = max(first + 1, bisect_right(self._ends, self._ends[first] + sizes.PAGE) - 1)
        skipped = len(self._notes) if cursor.notes is None else max(0, cursor.notes - self._notes_before)
        notes: list[Note] = []
        room = sizes.PAGE // 4
        for note in self._notes[skipped:]:
            if room < 0:
                end = min(end, note.position)
            if room < 0 or note.position > end:
                break
            notes.append(note)
            room -= len(note.text) + 50
        more = end < len(self.records) or skipped + len(notes) < len(self._notes)
        return News(stretch, self.records[first:end], notes, self._notes_before + skipped + len(notes), more)

    @property
    def wants_new_history(self) -> bool:
        """The transcript must go over in one payload."""
        fits = self.plan.has_store or self.size <= sizes.bounds(False).record
        return fits and self._is_past(_LONG)

    @property
    def is_strained(self) -> bool:
        """What is left of the history is needed for the results of the calls that are running."""
        return self._is_past(_FULL)

    @property
    def why_full(self) -> str | None:
        if self.size > (most := sizes.bounds(self.plan.has_store).transcript):
            reason = f"the conversation has reached its limit of {most // 10**6} MB"
        elif self.is_strained and not self.wants_new_history:
            reason = "the conversation has filled its workflow's history"
        else:
            return None
        return reason if self.plan.has_store else f"{reason}; for longer ones, {sizes.NEEDS_A_STORE}"

    @property
    def room(self) -> int:
        """The most bytes that a record may take, if every open call gives one as large."""
        bounds, calls = sizes.bounds(self.plan.has_store), len(self.turn.calls) if self.turn else 1
        room = min(bounds.record, (bounds.transcript + sizes.SPARE - self.size) // calls)
        inline = (sizes.MOST_HISTORY + sizes.SPARE - workflow.info().get_current_history_size()) // calls
        return max(1000, room if self.plan.has_store and inline > sizes.INLINE else min(room, inline))

    def _is_past(self, marks: tuple[int, int, int]) -> bool:
        info = workflow.info()
        used = (info.get_current_history_length(), info.get_current_history_size(), self.updates)
        return any(amount > mark for amount, mark in zip(used, marks, strict=True))
