"""Keeps models' replies, so that an interrupted evaluation goes on where it stopped.

Replies are kept, not verdicts: a change to what a case expects costs no request.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from ferrule.core.records import Reply
from ferrule.errors import FerruleError
from ferrule.journal import codec

_TABLE = "replies_1"  # the number is the format's version


class Cache:
    """A SQLite file that only its owner can read. Many processes may share it.

    Its methods raise FerruleError if the file cannot be used.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser()
        with self._naming_the_file():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if not self._path.exists():
                self._path.touch(0o600)
            self._database = sqlite3.connect(self._path, isolation_level=None, timeout=30)
            self._database.execute("PRAGMA journal_mode = WAL")
            self._database.execute("PRAGMA synchronous = NORMAL")
            self._database.execute(f"CREATE TABLE IF NOT EXISTS {_TABLE} (key PRIMARY KEY, reply, seconds)")

    def get(self, key: str) -> tuple[Reply, float] | None:
        """The reply under this key and the seconds that it took, if there is one."""
        with self._naming_the_file():
            query = f"SELECT reply, seconds FROM {_TABLE} WHERE key = ?"
            row = self._database.execute(query, (key,)).fetchone()
            if row is None:
                return None
            encoded, seconds = row
            reply = codec.decode(from_json(encoded))
        return (reply, seconds) if isinstance(reply, Reply) else None

    def put(self, key: str, reply: Reply, seconds: float) -> None:
        """Keep a reply, without the provider's own state."""
        row = (key, codec.encode(replace(reply, native=None)), seconds)
        with self._naming_the_file():
            self._database.execute(f"INSERT OR REPLACE INTO {_TABLE} VALUES (?, ?, ?)", row)

    def close(self) -> None:
        """Close the file."""
        self._database.close()

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, sqlite3.Error) as error:
            raise FerruleError(f"the cache {self._path} cannot be used: {error}") from None


def digest(*parts: Any) -> str:
    """A hash of values that pydantic can write as JSON."""
    return sha256(to_json(parts)).hexdigest()
