"""Opens the journal that `--journal` names, and says how a later command finds it again."""

import os
from collections.abc import Iterable
from pathlib import Path

import typer

from ferrule.cli.options import JOURNAL_VARIABLE, as_usage_error
from ferrule.cli.passwords import with_password
from ferrule.cli.shell import Location, command_line
from ferrule.journal.journal import Journal
from ferrule.journal.postgres.address import is_postgres_url, parse

_NEEDS_PASSWORD = "Printed commands leave out the journal's password: set PGPASSWORD, or use ~/.pgpass."


def open_journal(given: str | None, required_ids: Iterable[str] = (), *, create: bool = False) -> Journal:
    """The journal at this path or URL, or the default one.

    It is a usage error if a required conversation is not in it, or, unless `create`, if there is no journal.
    """
    with as_usage_error():
        journal = Journal(with_password(given) if given else _default_path(), create=create)
    for conversation_id in required_ids:
        if not conversation_id.isprintable() or conversation_id not in journal:  # it may not be UTF-8
            location = location_of(given, journal)
            command = command_line("runs", location.options)
            message = f"{journal.path} has no conversation {conversation_id!r}; see `{command}`"
            raise typer.BadParameter(f"{message}\n{location.note}".strip())
    return journal


def journal_if_any(given: str | None, required_ids: Iterable[str] = ()) -> Journal | None:
    """As `open_journal`, but None if the default one has never been used, which is no mistake."""
    if given or required_ids or _default_path().exists():
        return open_journal(given, required_ids)
    return None


def location_of(given: str | None, journal: Journal) -> Location:
    """How another command, in any folder, opens the same journal."""
    if given is None:
        return Location()
    typed = with_password(given)
    is_url = is_postgres_url(typed)
    if is_url and typed == os.environ.get(JOURNAL_VARIABLE):  # the option would hide the variable's password
        return Location()
    note = _NEEDS_PASSWORD if is_url and parse(typed).secrets else ""
    return Location([("--journal", journal.path)], note)


def _default_path() -> Path:
    data_folder = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
    return Path(data_folder, "ferrule", "runs.db")
