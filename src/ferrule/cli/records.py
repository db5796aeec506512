"""`ferrule runs`, `show` and `delete`, which work on the journal. They load no model or tool."""

from datetime import timedelta
from typing import Annotated

import typer

from ferrule.cli import options
from ferrule.cli.terminal import clipped, print_json, readable
from ferrule.quality.display import counted


def runs(
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="How many.")] = 20,
    status: Annotated[
        str | None, typer.Option(metavar="WORD", help="Only those that are paused, interrupted, done, etc.")
    ] = None,
    owner: options.OnlyOwner = None,
    journal: options.JournalPlace = None,
    as_json: options.Json = False,
) -> None:
    """List the latest conversations."""
    from ferrule.cli.journals import journal_if_any
    from ferrule.cli.listing import aligned

    opened = journal_if_any(journal)
    with options.as_usage_error(option="--status"):
        found = opened.conversations(limit, status=status, owner=owner) if opened else []
    if as_json:
        rows = [
            {
                "id": each.id,
                "updated": each.updated.isoformat(),
                "status": each.status,
                "title": each.title,
                "owner": each.owner,
            }
            for each in found
        ]
        print_json(rows)
        return
    cells = [
        [
            readable(each.id),
            f"{each.updated.astimezone():%Y-%m-%d %H:%M}",
            each.status,
            readable(each.owner or ""),
        ]
        for each in found
    ]
    for line, each in zip(aligned(cells), found, strict=True):
        print(f"{line}  {clipped(each.title, 70)}")
    if not found:
        typer.echo("No such conversations." if status or owner else "No conversations yet.", err=True)


def show(
    conversation: options.ConversationId,
    journal: options.JournalPlace = None,
    html: options.Html = None,
    every_call: Annotated[bool, typer.Option("--all", help="List each of a program's calls, whole.")] = False,
    as_json: options.Json = False,
) -> None:
    """Print a conversation: its prompts, calls, results and answers. --json gives its dump."""
    from ferrule.cli.journals import open_journal
    from ferrule.cli.replay import print_transcript
    from ferrule.journal import codec

    opened = open_journal(journal, [conversation])
    transcript = opened.transcript(conversation)
    if html:
        from ferrule.quality.reports import write_conversation_sync

        if not transcript.records:
            raise typer.BadParameter(f"conversation {conversation!r} has had no prompt, so it has no page")
        write_conversation_sync(opened, conversation, html)
    if as_json:
        from pydantic_core import from_json

        print_json(from_json(codec.dump(conversation, transcript.records, has_journal=True)))
    elif not html:
        print_transcript(transcript, every_call)


def delete(
    conversations: Annotated[list[str] | None, typer.Argument(metavar="[ID]...")] = None,
    older_than: Annotated[
        float | None, typer.Option(min=0, max=100_000, metavar="DAYS", help="All that ended longer ago.")
    ] = None,
    unfinished: Annotated[
        bool, typer.Option("--unfinished", help="Old paused and interrupted ones too.")
    ] = False,
    journal: options.JournalPlace = None,
) -> None:
    """Delete conversations from the journal."""
    from ferrule.cli.journals import journal_if_any

    by_id = bool(conversations)
    by_age = older_than is not None
    if by_id == by_age:
        raise typer.BadParameter("give either ids or --older-than")
    opened = journal_if_any(journal, conversations or ())
    if opened is None:
        count = 0
    elif older_than is not None:
        count = opened.delete_older_than(timedelta(days=older_than), unfinished=unfinished)
    else:
        count = 0
        for conversation_id in conversations or ():
            if opened.delete(conversation_id):
                count += 1
    print(f"Deleted {counted(count, 'conversation')}.")
