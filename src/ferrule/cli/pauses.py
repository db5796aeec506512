"""Shows the held calls of a paused conversation where nobody is asked, and how to decide them later."""

from collections.abc import Sequence

from ferrule.cli.groups import group_id, grouped
from ferrule.cli.held_calls import print_call, print_group
from ferrule.cli.shell import Option
from ferrule.cli.trace import Trace
from ferrule.core.events import ToolCall

_MOST_ROWS = 20


def print_held(trace: Trace, calls: Sequence[ToolCall], resume: str) -> list[Option]:
    """Print the calls, like ones together, and return the options of `resume` that approve them all."""
    ids = []
    for group in grouped(calls):
        if len(group) == 1:
            print_call(trace.console, group[0])
            ids.append(group[0].id)
        else:
            if not print_group(trace.console, group, _MOST_ROWS):
                trace.note(f"  To see all of them whole, run this on a terminal or with --json: {resume}")
            ids.append(group_id(group))
    return [("--approve", each) for each in ids]


def how_to_decide(command: str) -> str:
    """The command that approves, on a line of its own."""
    return f"\nTo go on (or use --deny CALL=REASON):\n  {command}"
