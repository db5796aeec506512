"""Options that several commands share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ferrule.cli.terminal import exact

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
ToolsOrDefinitions = Annotated[
    list[str] | None,
    typer.Option(
        "--tools", "-t", metavar="FILE|MODULE", help="Python tools, or JSON or YAML definitions. Repeatable."
    ),
]
McpConfig = Annotated[
    Path | None, typer.Option(exists=True, dir_okay=False, help="An mcpServers file, for its servers' tools.")
]
System = Annotated[str | None, typer.Option("--system", "-s", help="System text for the model.")]
MaxSteps = Annotated[int | None, typer.Option(min=1, help="Model turns before a last answer.  [default: 25]")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Log each step, and tools' tracebacks.")]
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


def _page_path(path: Path | None) -> Path | None:
    """Checked at once, not after an hour's evaluation."""
    if path is None:
        return None
    from ferrule.quality.reports.pages import check_path

    try:
        return check_path(path)
    except ValueError as error:
        raise typer.BadParameter(exact(str(error))) from None


Html = Annotated[
    Path | None,
    typer.Option(
        dir_okay=False, metavar="FILE.html", callback=_page_path, help="Write a self-contained page."
    ),
]


def open_journal(path: Path | None, holding: str | None = None) -> "Journal":
    from ferrule.journal.journal import Journal

    home = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
    journal = Journal(path or Path(home, "ferrule", "runs.db"))
    if holding is not None and holding not in journal:
        raise typer.BadParameter(f"{journal.path} has no conversation {holding!r}; see `ferrule runs`")
    return journal
