"""Gathers a program's like calls into one row of the page, which opens to list them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ferrule.core.records import Call
from ferrule.quality.reports.timeline import Bar, Row

_SMALLEST_FOLD = 4
_UNSEEN_GAP = 0.5  # in percent of the axis


@dataclass(slots=True)
class Fold:
    """Calls of one program to one tool, which were allowed in the same way and are in the same state."""

    rows: list[Row]
    kind: str = "Fold"

    @property
    def depth(self) -> int:
        """As for a `Row`."""
        return self.rows[0].depth

    @property
    def is_notable(self) -> bool:
        """As for a `Row`."""
        return self.rows[0].is_notable

    @property
    def seconds(self) -> float:
        """How long the calls worked, added up."""
        return sum(row.seconds for row in self.rows)

    @property
    def bars(self) -> list[Bar]:
        """Those of its calls, joined where they touch."""
        joined: list[Bar] = []
        bars = (bar for row in self.rows for bar in row.bars)
        for bar in sorted(bars, key=lambda bar: (bar.is_busy, bar.kind, bar.left)):
            last = joined[-1] if joined else None
            if last and last.kind == bar.kind and bar.left <= last.left + last.width + _UNSEEN_GAP:
                last.width = max(last.width, bar.left + bar.width - last.left)
            else:
                joined.append(replace(bar))
        return joined


def folded(rows: list[Row]) -> Iterator[Row | Fold]:
    """A run's rows, with each fold in the place of its first call."""
    fold_of: dict[int, Fold] = {}
    for program in rows:
        if program.code is not None:
            for fold in _folds(program.inner):
                fold_of.update((id(row), fold) for row in fold.rows)
    for row in rows:
        if id(row) not in fold_of:
            yield row
        elif row is fold_of[id(row)].rows[0]:
            yield fold_of[id(row)]


def _folds(rows: list[Row]) -> list[Fold]:
    """A call that may or may not have taken effect is never folded, nor is one with rows of its own."""
    alike: dict[object, list[Row]] = {}
    for row in rows:
        is_unsure = row.state == "unknown" or (row.held and "unknown" in (row.held.holds or ()))
        if isinstance(row.record, Call) and not (row.inner or is_unsure):
            holds = frozenset(row.held.holds or ()) if row.held else None
            key = row.record.name, row.state, holds, row.is_approved, row.entry
            alike.setdefault(key, []).append(row)
    return [Fold(each) for each in alike.values() if len(each) >= _SMALLEST_FOLD]
