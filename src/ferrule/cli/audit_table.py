"""Prints the writes of an audit as a table, the oldest first."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ferrule.cli.listing import aligned, decision_in_words, local_time
from ferrule.cli.terminal import clipped, literal, readable
from ferrule.cli.wrapping import behind_bar
from ferrule.journal.audit import Write
from ferrule.quality.display import shortened

_LONGEST_VALUE = 80
_AUTHORITIES = {
    "plan": "the plan",
    "allow rule": "allow rule",
    "approval rule": "approval rule",
    "remembered": "remembered yes",
    "default": "none needed",
    "unrecorded": "not recorded",
}


class _Row(NamedTuple):
    at: datetime
    cells: list[str]
    arguments: str
    is_cut: bool


def print_writes(writes: Iterable[Write]) -> None:
    """One line each. On a terminal that is too narrow for that, the arguments go below, behind a bar."""
    rows = sorted(map(_row, writes), key=lambda row: row.at)
    notes = Console(stderr=True, highlight=False, soft_wrap=True)
    if not rows:
        notes.print("No writes.")
        return
    owner = "OWNER" if any(row.cells[2] for row in rows) else ""
    heading, *lines = aligned(
        [["WHEN", "CONVERSATION", owner, "TOOL", "OUTCOME", "APPROVAL"], *(row.cells for row in rows)]
    )
    console = Console(highlight=False, soft_wrap=True)
    widest = len(heading) + 2 + max(cell_len(row.arguments) for row in rows)
    if console.is_terminal and widest > console.width:
        console.print(Text(heading.rstrip(), "dim"))
        for line, row in zip(lines, rows, strict=True):
            below = behind_bar("  ", row.arguments, console.width, "cyan") if row.arguments else []
            console.print(Text("\n").join([Text(line.rstrip()), *below]))
    else:
        print(f"{heading}  ARGUMENTS")
        for line, row in zip(lines, rows, strict=True):
            print(f"{line}  {row.arguments}".rstrip())
    if any(row.is_cut for row in rows):
        notes.print("Some values are cut short. --json gives them whole.")


def _row(write: Write) -> _Row:
    values = [(literal(name)[1:-1], literal(value)) for name, value in write.arguments.items()]
    cells = [
        local_time(write.at),
        readable(write.conversation_id),
        readable(write.owner or ""),
        clipped(write.tool, 64),
        write.outcome if write.starts < 2 else f"{write.outcome} ({write.starts} starts)",
        _approval(write),
    ]
    arguments = ", ".join(f"{name}={shortened(value, _LONGEST_VALUE)}" for name, value in values)
    return _Row(write.at, cells, arguments, any(len(value) > _LONGEST_VALUE for _, value in values))


def _approval(write: Write) -> str:
    """What let the call run unasked, and then every decision: one that a crash cut off may have several."""
    parts = []
    if write.allowed_by == "remembered" and write.decided_by and not write.decisions:
        parts.append(f"remembered yes of {readable(write.decided_by)}")
    elif write.allowed_by and write.allowed_by != "person":
        parts.append(_AUTHORITIES[write.allowed_by])
    same_day = f"{write.at.astimezone():%Y-%m-%d} "
    for each in write.decisions:
        parts.append(decision_in_words(each.verdict, each.by, local_time(each.at).removeprefix(same_day)))
    return "; ".join(parts) or ("denied by a rule" if write.outcome == "denied" else "-")
