"""Prints the writes of an audit as a table, the oldest first."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ferrule.cli.listing import aligned, decision_in_words, local_time
from ferrule.cli.programs import print_code
from ferrule.cli.terminal import clipped, literal, readable
from ferrule.cli.wrapping import behind_bar
from ferrule.journal.audit import Write
from ferrule.quality.display import shortened
from ferrule.tools.run_code import RUN_CODE

_LONGEST_VALUE = 80
_SMALLEST_FOLD = 10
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
    kind: object  # what like writes of a program share, if they ended well; else None


def print_writes(writes: Iterable[Write], programs: dict[tuple[str, str], str], with_code: bool) -> None:
    """One line each. On a terminal that is too narrow for that, the arguments go below, behind a bar.

    `programs` is as from `programs_behind`. Their like writes are folded only on a terminal, so that a
    search of the piped output misses none.
    """
    console = Console(highlight=False, soft_wrap=True)
    every_row = [_row(write, (write.conversation_id, write.call_id) in programs) for write in writes]
    every_row.sort(key=lambda row: row.at)
    rows = _folded(every_row) if console.is_terminal else every_row
    notes = Console(stderr=True, highlight=False, soft_wrap=True)
    if not rows:
        notes.print("No writes.")
        return
    owner = "OWNER" if any(row.cells[2] for row in rows) else ""
    heading, *lines = aligned(
        [["WHEN", "CONVERSATION", owner, "TOOL", "OUTCOME", "APPROVAL"], *(row.cells for row in rows)]
    )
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
    if len(rows) < len(every_row):
        notes.print("A program's like writes are counted. A pipe or --json gets each of them.")
    for code in dict.fromkeys(programs.values()) if with_code else ():
        notes.print(f"\nThe program behind {RUN_CODE}/:")
        print_code(notes, code)


def _folded(rows: list[_Row]) -> list[_Row]:
    """Of many like writes, only the first is kept, with their number."""
    counts = Counter(row.kind for row in rows)
    kept, seen = [], set()
    for row in rows:
        if row.kind is None or counts[row.kind] < _SMALLEST_FOLD:
            kept.append(row)
        elif row.kind not in seen:
            seen.add(row.kind)
            kept.append(
                row._replace(arguments=f"{counts[row.kind]:,} calls, the first with {row.arguments or '()'}")
            )
    return kept


def _row(write: Write, is_in_program: bool) -> _Row:
    values = [(literal(name)[1:-1], literal(value)) for name, value in write.arguments.items()]
    cells = [
        local_time(write.at),
        readable(write.conversation_id),
        readable(write.owner or ""),
        (f"{RUN_CODE}/" if is_in_program else "") + clipped(write.tool, 64),
        write.outcome if write.starts < 2 else f"{write.outcome} ({write.starts} starts)",
        _approval(write),
    ]
    arguments = ", ".join(f"{name}={shortened(value, _LONGEST_VALUE)}" for name, value in values)
    is_plain = is_in_program and write.outcome == "ok" and write.starts == 1
    kind = (write.call_id.rpartition("/")[0], *cells[1:]) if is_plain else None
    return _Row(write.at, cells, arguments, any(len(value) > _LONGEST_VALUE for _, value in values), kind)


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
