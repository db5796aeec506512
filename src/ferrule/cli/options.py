"""Options that several commands share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ferrule.journal.journal import Journal

Model = Annotated[
    str | None,
    typer.Option(
        "--model", "-m", envvar="FERRULE_MODEL", help="provider:name.  [default: $FERRULE_MODEL or local]"
    ),
]
Tools = Annotated[
    list[str] | None,
    typer.Option("--tools", "-t", metavar="FILE.py|MODULE", help="Its tools, or one with :NAME. Repeatable."),
]
McpConfig = Annotated[
    Path | None, typer.Option(exists=True, dir_okay=False, help="An mcpServers file, for its servers' tools.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
JournalPath = Annotated[
    Path | None,
    typer.Option("--journal", envvar="FERRULE_JOURNAL", help="[default: ~/.local/share/ferrule/runs.db]"),
]
Temporal = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Have the workers of this Temporal server do it.")
]
Queue = Annotated[str, typer.Option(help="The Temporal task queue.")]
Store = Annotated[
    Path | None,
    typer.Option(exists=True, file_okay=False, help="The folder that Temporal workers and clients share."),
]
ConversationId = Annotated[str, typer.Argument(metavar="ID", help="As `ferrule runs` lists it.")]


def open_journal(path: Path | None, holding: str | None = None) -> "Journal":
    from ferrule.journal.journal import Journal

    home = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
    journal = Journal(path or Path(home, "ferrule", "runs.db"))
    if holding is not None and holding not in journal:
        raise typer.BadParameter(f"{journal.path} has no conversation {holding!r}; see `ferrule runs`")
    return journal
