"""The SQLite file. One thread writes to it, and commits all that is waiting at once, with one sync."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any

from ferrule.errors import JournalError
from ferrule.journal.codec import VERSION
from ferrule.journal.leases import Leases

Change = Callable[[sqlite3.Connection], Any]

_APPLICATION_ID = 0x66657272  # "ferr"
_BUSY_SECONDS = 30
_TABLES = (
    """CREATE TABLE conversations (
        id TEXT PRIMARY KEY, updated REAL NOT NULL, status TEXT NOT NULL, title TEXT NOT NULL, notes TEXT)""",
    "CREATE INDEX by_age ON conversations (updated)",
    """CREATE TABLE records (
        conversation TEXT NOT NULL, position INTEGER NOT NULL, time REAL NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (conversation, position))""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
)

_mutex = threading.Lock()
_open: dict[str, "Database"] = {}
_inherited: list["Database"] = []


def database_at(path: str) -> "Database":
    """This process's one Database for the file, which locking needs."""
    with _mutex:
        if path not in _open or not os.path.exists(path):
            _open[path] = Database(path)
        return _open[path]


def _after_fork() -> None:
    global _mutex
    _mutex = threading.Lock()
    _inherited.extend(_open.values())  # a connection must be neither used nor closed across a fork
    _open.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Database:
    def __init__(self, path: str) -> None:
        self._path = path
        self._changes: SimpleQueue[tuple[Change, Future[Any]]] = SimpleQueue()
        self._reading = threading.Lock()
        with self._explained():
            os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
            with suppress(FileExistsError):  # SQLite gives its side files the same permissions
                os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
            self._writer = self._connect()
            try:
                self._prepare()
            except BaseException:
                self._writer.close()
                raise
            self._reader = self._connect()
            self.leases = Leases(f"{path}-locks")
        threading.Thread(target=self._write_forever, name="ferrule-journal", daemon=True).start()

    def read(self, query: str, *values: Any) -> list[Any]:
        with self._reading, self._explained():
            return self._reader.execute(query, values).fetchall()

    def change(self, change: Change) -> "Future[Any]":
        """The future is done once the change is on disk. It cannot be cancelled."""
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        self._changes.put((change, future))
        return future

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False)

    def _prepare(self) -> None:
        writer = self._writer
        if self._is_blank():
            with self._transaction():
                if self._is_blank():  # another process may have got there first
                    os.chmod(self._path, 0o600)
                    for statement in _TABLES:
                        writer.execute(statement)
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:  # this one statement does not wait for other processes by itself
            try:
                writer.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        for setting in ("synchronous = FULL", "fullfsync = ON", "secure_delete = ON"):
            writer.execute(f"PRAGMA {setting}")

    def _is_blank(self) -> bool:
        owner, version, tables = self._writer.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and owner != _APPLICATION_ID:
            raise JournalError(f"{self._path} is another program's database; give the journal its own file")
        if tables and version != VERSION:
            raise JournalError(f"{self._path} has format version {version}, not {VERSION}: upgrade ferrule")
        return not tables

    def _write_forever(self) -> None:
        while True:
            batch = [self._changes.get()]
            batch += [self._changes.get() for _ in range(self._changes.qsize())]
            self._commit(batch)
            del batch

    def _commit(self, batch: list[tuple[Change, "Future[Any]"]]) -> None:
        try:
            with self._explained(), self._transaction():
                values = [change(self._writer) for change, _ in batch]
        except Exception as error:
            if len(batch) == 1:
                batch[0][1].set_exception(error)
            else:  # so that one conversation's failure is not everyone's
                for each in batch:
                    self._commit([each])
        else:
            for (_, future), value in zip(batch, values, strict=True):
                future.set_result(value)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._writer.execute("BEGIN IMMEDIATE")
        with self._writer:
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            damaged = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
            advice = " It is corrupt, or not a journal: restore it, or use another file." if damaged else ""
            raise JournalError(f"cannot use the journal {self._path}: {error}.{advice}") from error
