"""Each of these takes one protection out of a replica, to show that the oracle notices."""

import asyncio

from ferrule.journal.postgres import schema
from ferrule.runtime.calls import claims


def _change_functions(old: str, new: str) -> None:
    """The replicas make the tables, so the server gets the changed text."""
    if schema._FUNCTIONS.count(old) != 1:
        raise LookupError(f"the journal's functions no longer have {old!r} exactly once")
    schema._FUNCTIONS = schema._FUNCTIONS.replace(old, new)


def fence() -> None:
    """The server takes records from a replica whose lease has run out."""
    _change_functions("RETURN FOUND;", "RETURN true;")


def pinning() -> None:
    """The locks of a write that may yet land run out with its lease."""
    _change_functions("SET pinned = true", "SET pinned = false")


def locks() -> None:
    """No call takes its locks."""
    claims.Claim.acquire = lambda *arguments: asyncio.sleep(0)


DEFEATS = {"fence": fence, "pinning": pinning, "locks": locks}
