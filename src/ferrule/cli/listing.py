"""The columns, times and decisions in what the journal's commands print."""

from collections.abc import Sequence
from datetime import datetime

from rich.cells import cell_len, set_cell_size

from ferrule.cli.terminal import readable


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """A line for each row, in columns. One that is empty in every row is left out."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(set_cell_size(cell, width) for cell, width in zip(row, widths, strict=True) if width)
        for row in rows
    ]


def local_time(at: datetime) -> str:
    """Such as "2026-03-01 14:05:09"."""
    return f"{at.astimezone():%Y-%m-%d %H:%M:%S}"


def decision_in_words(verdict: str, by: str | None, when: str | None) -> str:
    """Such as "approved by ana at 14:05:09", without what was not recorded."""
    words = [verdict]
    if by:
        words += ["by", readable(by)]
    if when:
        words += ["at", when]
    return " ".join(words)
