"""`ferrule pending`."""

from itertools import groupby
from typing import TYPE_CHECKING

import typer

from ferrule.cli import options
from ferrule.cli.shell import Location, command_line
from ferrule.cli.terminal import print_json, readable
from ferrule.quality.display import counted

if TYPE_CHECKING:
    from ferrule.journal.journal import Journal, Pending


def pending(
    owner: options.OnlyOwner = None, journal: options.JournalPlace = None, as_json: options.Json = False
) -> None:
    """List the held calls of all conversations, and how to decide them."""
    from ferrule.cli.journals import journal_if_any, location_of
    from ferrule.cli.programs import programs_behind
    from ferrule.runtime.as_json import held_call_as_json

    opened = journal_if_any(journal)
    found = opened.pending(owner=owner) if opened else []
    programs = programs_behind(opened, ((each.conversation_id, each.call.id) for each in found))
    if as_json:
        rows = [
            {
                "conversation_id": each.conversation_id,
                "owner": each.owner,
                "since": each.since.isoformat(),
                "call": held_call_as_json(each.call),
            }
            | ({"program": code} if (code := programs.get((each.conversation_id, each.call.id))) else {})
            for each in found
        ]
        print_json(rows)
    elif opened and found:
        _print_by_conversation(found, programs, opened, location_of(journal, opened))
    else:
        typer.echo("No calls are held.", err=True)


def _print_by_conversation(
    found: "list[Pending]", programs: dict[tuple[str, str], str], journal: "Journal", location: Location
) -> None:
    from rich.console import Console

    from ferrule.cli.listing import local_time
    from ferrule.cli.pauses import how_to_decide, print_held
    from ferrule.cli.programs import print_code
    from ferrule.cli.trace import Trace

    trace = Trace(Console(highlight=False))
    for conversation_id, held in groupby(found, lambda each: each.conversation_id):
        first, *others = held
        owner = f" · owner {readable(first.owner)}" if first.owner else ""
        trace.note(f"{readable(conversation_id)}{owner} · since {local_time(first.since)}", "bold")
        resume = command_line("resume", location.options, conversation_id)
        calls = [each.call for each in (first, *others)]
        for code in dict.fromkeys(programs.get((conversation_id, call.id)) for call in calls):
            if code:
                trace.note("The model's program, which waits for these calls:")
                print_code(trace.console, code)
        approvals = print_held(trace, calls, resume)
        if not journal.notes(conversation_id):
            trace.note(
                "\nPython code began this conversation. Decide there, or add its -m MODEL and -t TOOLS."
            )
        command = command_line("resume", location.options, conversation_id, approvals)
        trace.note(f"{how_to_decide(command)}\n", style="")
    conversations = len({each.conversation_id for each in found})
    trace.note(f"{counted(len(found), 'held call')} in {counted(conversations, 'conversation')}.")
    if location.note:
        trace.note(location.note)
