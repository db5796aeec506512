"""`ferrule audit`."""

import json
import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from ferrule.cli import options

_UNITS = {"m": "minutes", "h": "hours", "d": "days"}


def audit(
    conversation: Annotated[str | None, typer.Argument(metavar="ID", help="Only this conversation.")] = None,
    owner: options.OnlyOwner = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Such as 2026-03-01, 2026-03-01T14:00Z, 30m, 12h or 7d."),
    ] = None,
    journal: options.JournalPlace = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON lines, with whole values.")] = False,
) -> None:
    """List every write, and the person, rule or plan that let it run."""
    from dataclasses import asdict

    from ferrule.cli.audit_table import print_writes
    from ferrule.cli.journals import journal_if_any
    from ferrule.cli.programs import programs_behind

    cutoff = None if since is None else _moment(since)
    opened = journal_if_any(journal, () if conversation is None else [conversation])
    writes = opened.audit(conversation, owner=owner, since=cutoff) if opened else ()
    if as_json:
        for write in writes:
            print(json.dumps(asdict(write), default=datetime.isoformat), flush=True)
    else:
        listed = list(writes)
        programs = programs_behind(opened, ((each.conversation_id, each.call_id) for each in listed))
        print_writes(listed, programs, with_code=conversation is not None)


def _moment(text: str) -> datetime:
    """An age, or a time in ISO 8601, which is local unless it has an offset."""
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?)([mhd])", text):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: float(age[1])})
        return datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError):
        raise typer.BadParameter(
            "give a date or time, such as 2026-03-01 or 2026-03-01T14:00Z, or an age, such as 30m, 12h or 7d",
            param_hint="--since",
        ) from None
