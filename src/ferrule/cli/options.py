"""Options that several commands share."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ferrule.cli.shell import Option, command_line
from ferrule.cli.terminal import visible
from ferrule.journal.sqlite.paths import journal_path

if TYPE_CHECKING:
    from ferrule.journal.journal import Journal

DEFAULT_MODEL = "local"
DEFAULT_MAX_STEPS = 25
DEFAULT_QUEUE = "ferrule"

Model = Annotated[
    str | None,
    typer.Option(
        "--model", "-m", envvar="FERRULE_MODEL", help="provider:name.  [default: $FERRULE_MODEL or local]"
    ),
]
Planner = Annotated[
    str | None, typer.Option(metavar="MODEL", help="Writes the guard's plan.  [default: the model]")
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
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Temporal = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Have the workers of this Temporal server do it.")
]
Queue = Annotated[str, typer.Option(help="The Temporal task queue.")]
Store = Annotated[
    Path | None,
    typer.Option(exists=True, file_okay=False, help="The folder that Temporal workers and clients share."),
]
ConversationId = Annotated[str, typer.Argument(metavar="ID", help="As `ferrule runs` lists it.")]


@contextmanager
def as_usage_error(*kinds: type[Exception], option: str | None = None) -> Iterator[None]:
    """Report a ValueError, or one of these other kinds, as a mistake on the command line."""
    caught: tuple[type[Exception], ...] = (ValueError, *kinds)
    try:
        yield
    except caught as error:
        raise typer.BadParameter(visible(str(error)), param_hint=option) from None


def is_model_from_environment(model: str | None) -> bool:
    """Whether --model has only the value that it takes from the environment when it is not given."""
    return model == os.environ.get("FERRULE_MODEL")


def _log_steps(verbose: bool) -> None:
    if verbose:
        logging.getLogger("ferrule").setLevel(logging.INFO)


Verbose = Annotated[
    bool, typer.Option("--verbose", "-v", callback=_log_steps, help="Log each step, and tools' tracebacks.")
]


def _page_path(path: Path | None) -> Path | None:
    """Check the path at once, so that a mistake does not show only after an hour's evaluation."""
    if path is None:
        return None
    from ferrule.quality.reports.pages import check_path

    with as_usage_error():
        return check_path(path)


Html = Annotated[
    Path | None,
    typer.Option(
        dir_okay=False, metavar="FILE.html", callback=_page_path, help="Write a self-contained page."
    ),
]


def _check_journal_path(path: Path | None) -> Path | None:
    """Checked before any message can quote it, since a URL may hold a password."""
    if path is not None:
        with as_usage_error():
            journal_path(path)
    return path


JournalPath = Annotated[
    Path | None,
    typer.Option(
        "--journal",
        envvar="FERRULE_JOURNAL",
        callback=_check_journal_path,
        help="[default: ~/.local/share/ferrule/runs.db]",
    ),
]


def open_journal(path: Path | None, required_ids: Iterable[str] = (), *, create: bool = False) -> "Journal":
    """The journal at `path`, or the default one.

    It is a usage error if a required conversation is not in it, or, unless `create`, if `path` is no file.
    """
    from ferrule.journal.journal import Journal

    if path and not create and not path.expanduser().exists():
        raise typer.BadParameter(f"there is no journal at {path}")
    data_folder = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
    journal = Journal(path or Path(data_folder, "ferrule", "runs.db"))
    for conversation_id in required_ids:
        if conversation_id not in journal:
            command = command_line("runs", journal_location(path, journal))
            raise typer.BadParameter(
                f"{journal.path} has no conversation {conversation_id!r}; see `{command}`"
            )
    return journal


def journal_location(given_path: Path | None, journal: "Journal") -> list[Option]:
    """The options with which another command, in any folder, opens the same journal."""
    if given_path is None:
        return []
    return [("--journal", str(journal.path))]
