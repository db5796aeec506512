"""The SQLite file. One thread writes to it, and commits all that is waiting at once, with one sync.

When the file is not in use the thread ends and the connections close, so there is nothing for a caller to
close. They also close at exit, and before a fork: a child that inherits one believes that it holds locks
which it does not, and loses what it writes.
"""

import atexit
import os
import sqlite3
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from copy import copy
from queue import Empty, SimpleQueue
from typing import Any

from ferrule.journal.connection import Connection, transaction
from ferrule.journal.leases import Leases

Change = Callable[[sqlite3.Connection], Any]
_Waiting = tuple[Change, "Future[Any]"]

_IDLE_SECONDS = 1

_mutex = threading.Lock()
_databases: dict[str, "Database"] = {}
_shut = ExitStack()


def database_at(path: str) -> "Database":
    """This process's one Database for the file, which locking needs."""
    with _mutex:
        if path not in _databases:
            _databases[path] = Database(path)
        return _databases[path]


class Database:
    def __init__(self, path: str) -> None:
        self.leases = Leases(f"{path}-locks")
        self._writer = Connection(path)
        self._reader = Connection(path)  # so that a read never waits for a commit
        self._changes: SimpleQueue[_Waiting] = SimpleQueue()
        self._serving = threading.Lock()  # held for as long as the thread runs

    def read(self, query: str, *values: Any) -> list[Any]:
        with self._reader.use() as sqlite:
            self._wake()
            return sqlite.execute(query, values).fetchall()

    def change(self, change: Change) -> "Future[Any]":
        """The future is done once the change is on disk. It cannot be cancelled."""
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        self._changes.put((change, future))
        self._wake()
        return future

    def scrub(self) -> None:
        """Empty the write-ahead log, which still holds the text of deleted rows."""
        with self._writer.use() as sqlite:
            sqlite.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def shut(self, stack: ExitStack) -> None:
        """Close the connections, and keep them closed until the stack unwinds."""
        for connection in (self._writer, self._reader):
            stack.enter_context(connection.lock)
            connection.close()

    def _wake(self) -> None:
        if self._serving.acquire(blocking=False):
            try:
                threading.Thread(target=self._serve, name="ferrule-journal", daemon=True).start()
            except RuntimeError:
                self._serving.release()
                raise

    def _serve(self) -> None:
        while True:
            try:
                first = self._changes.get(timeout=_IDLE_SECONDS)
                self._commit([first, *(self._changes.get() for _ in range(self._changes.qsize()))])
            except Empty:
                if not self.leases.in_use:
                    break
        with ExitStack() as stack:
            self.shut(stack)
            self._serving.release()
        if not self._changes.empty():  # it came too late for this thread, and too early to start another
            self._wake()

    def _commit(self, batch: list[_Waiting]) -> None:
        try:
            with self._writer.use() as sqlite, transaction(sqlite):
                values = [change(sqlite) for change, _ in batch]
        except Exception as error:
            if len(batch) > 1 and _may_be_one_changes_fault(error):
                for each in batch:
                    self._commit([each])
            else:
                for _, future in batch:
                    future.set_exception(copy(error) if len(batch) > 1 else error)
        else:
            for (_, future), value in zip(batch, values, strict=True):
                future.set_result(value)


def _may_be_one_changes_fault(error: Exception) -> bool:
    """A file that stays locked is everyone's trouble, and each would wait for it in turn."""
    return getattr(error.__cause__, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY


def _shut_all() -> None:
    _mutex.acquire()
    for database in _databases.values():
        database.shut(_shut)


def _allow_all() -> None:
    _shut.close()
    _mutex.release()


def _start_afresh() -> None:
    _databases.clear()  # their threads and leases stayed with the parent
    _allow_all()


@atexit.register
def _close_all() -> None:
    _shut_all()
    _allow_all()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_shut_all, after_in_parent=_allow_all, after_in_child=_start_afresh)
