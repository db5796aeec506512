"""`ferrule copy`."""

from typing import Annotated

import typer

from ferrule.cli import options
from ferrule.cli.terminal import readable
from ferrule.errors import BusyError
from ferrule.quality.display import counted


def copy(
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET",
            envvar="FERRULE_COPY_TARGET",
            callback=options.check_journal,
            help="A SQLite file or a postgresql:// URL. It is made if it is not there.",
        ),
    ],
    journal: options.JournalPlace = None,
) -> None:
    """Copy the whole journal (--journal) to another. It can be repeated.

    Others can see a command line with ps. So put the target's password in PGPASSWORD or ~/.pgpass, or its
    whole URL in FERRULE_COPY_TARGET.
    """
    from ferrule.cli.journals import open_journal

    source = open_journal(journal)
    destination = open_journal(target, create=True)
    try:
        with options.as_usage_error():
            count = source.copy_to(destination)
    except BusyError as error:
        raise BusyError(f"{error}. Once it has ended, copy again to finish") from None
    print(readable(f"Copied {counted(count, 'conversation')} from {source.path} to {destination.path}"))
    if not count:
        print("There was nothing that the target lacked.")
    print("From now on, use only the target: a held call could otherwise run once in each journal.")
