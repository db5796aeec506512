"""Options that several commands share."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from ferrule.cli.passwords import with_password
from ferrule.cli.terminal import visible
from ferrule.journal.sqlite.paths import journal_path

DEFAULT_MODEL = "local"
DEFAULT_MAX_STEPS = 25
DEFAULT_QUEUE = "ferrule"
JOURNAL_VARIABLE = "FERRULE_JOURNAL"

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
Programs = Annotated[
    bool, typer.Option("--programs", help="Let the model write programs that call the tools.")
]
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


def check_journal(place: str | None) -> str | None:
    """Checked before any message can quote it, since an address may hold a password."""
    if place is not None:
        from ferrule.journal.postgres.address import is_postgres_url, parse

        with as_usage_error():
            if is_postgres_url(place):
                parse(with_password(place))
            elif place:
                journal_path(place)
            else:
                raise ValueError("it is empty")
    return place


JournalPlace = Annotated[
    str | None,
    typer.Option(
        "--journal",
        metavar="FILE|URL",
        envvar=JOURNAL_VARIABLE,
        callback=check_journal,
        help="A SQLite file or a postgresql:// URL.  [default: ~/.local/share/ferrule/runs.db]",
    ),
]


def _check_name(name: str | None) -> str | None:
    if name is not None:
        from ferrule.runtime.prompts import require_name

        with as_usage_error():
            require_name("a name", name)
    return name


Owner = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", callback=_check_name, help="Whose conversation it is. Another's is refused."
    ),
]
OnlyOwner = Annotated[
    str | None, typer.Option(metavar="NAME", callback=_check_name, help="Only this owner's conversations.")
]
By = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", callback=_check_name, help="Who decides, for the record.  [default: your login name]"
    ),
]
