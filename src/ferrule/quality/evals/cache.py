"""Keeps models' replies, so that an interrupted evaluation goes on where it stopped.

Replies are kept, not verdicts: a change to what a case expects costs no request.
"""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from ferrule import providers
from ferrule.core.records import Reply
from ferrule.core.request import Model
from ferrule.errors import FerruleError
from ferrule.journal import codec
from ferrule.providers.services import SERVICES

_TABLE = "replies_1"  # the number is the format's version
_NOT_SETTINGS = ("_api_key", "_endpoint", "_engine", "_codec", "_timeout", "_retries", "context_window")


class Cache:
    """A SQLite file that only its owner can read. Many processes may share it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser()
        with self._explained():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if not self._path.exists():
                self._path.touch(0o600)
            self._database = sqlite3.connect(self._path, isolation_level=None, timeout=30)
            self._database.execute("PRAGMA journal_mode = WAL")
            self._database.execute("PRAGMA synchronous = NORMAL")
            self._database.execute(f"CREATE TABLE IF NOT EXISTS {_TABLE} (key PRIMARY KEY, reply, seconds)")

    def get(self, key: str) -> tuple[Reply, float] | None:
        with self._explained():
            row = self._database.execute(f"SELECT * FROM {_TABLE} WHERE key = ?", (key,)).fetchone()
            reply = row and codec.decode(from_json(row[1]))
        return (reply, row[2]) if isinstance(reply, Reply) else None

    def put(self, key: str, reply: Reply, seconds: float) -> None:
        row = (key, codec.encode(replace(reply, native=None)), seconds)
        with self._explained():
            self._database.execute(f"INSERT OR REPLACE INTO {_TABLE} VALUES (?, ?, ?)", row)

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, sqlite3.Error) as error:
            raise FerruleError(f"the cache {self._path} cannot be used: {error}") from None


def digest(*parts: Any) -> str:
    return sha256(to_json(parts)).hexdigest()


def identity(model: Model) -> str:
    """All that decides how this model answers. Raises TypeError for a model that does not tell."""
    if isinstance(own := getattr(model, "cache_key", None), str):
        return digest(model.name, own)
    if not _is_ours(model):
        raise TypeError(f"to cache a {type(model).__name__}, give it a `cache_key` that names its settings")
    # Whatever is not known to be harmless counts, so a new setting can never bring back a stale reply.
    settings = {name: value for name, value in vars(model).items() if name not in _NOT_SETTINGS}
    provider, _, name = model.name.partition(":")
    url = os.environ.get(SERVICES[provider].url_variable) if provider in SERVICES else None
    weights = Path(name if provider == "local" else "").expanduser()
    changed = weights.stat().st_mtime_ns if os.path.isfile(weights) else None
    return digest(json.dumps(settings, default=_stable), url, changed, _providers_code())


def _stable(value: Any) -> Any:
    """A setting in a form that is the same in every process, as the order of a set is not."""
    if isinstance(value, Model):  # one model may wrap another
        return identity(value)
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if _is_ours(value) and hasattr(value, "__dict__"):
        return {"": type(value), **vars(value)}
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return getattr(value, "__qualname__", None) or repr(value)


def _is_ours(value: object) -> bool:
    return type(value).__module__.startswith(providers.__name__)


@cache
def _providers_code() -> str:
    """This code words the request, so a new version of it may get other replies."""
    files = sorted(Path(providers.__file__).parent.rglob("*.py"))
    return sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
