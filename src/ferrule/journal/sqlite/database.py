"""All that one process has for one journal: its connections, its locks and its writer thread.

The thread commits every change that is waiting at once, with one sync. When the file is not in use, the
thread ends and the connections close, so there is nothing for a caller to close. They also close at exit, and
before a fork: a child that inherits a connection believes that it holds locks which it does not.

SQLite overwrites deleted rows, but their old pages stay in the files until the write-ahead log is emptied,
which is impossible while somebody reads from an older snapshot. So a deletion leaves a row in
`pending_scrubs`, and each process that has the journal open tries to scrub until one succeeds.
"""

import atexit
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from copy import copy
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

from ferrule.errors import JournalError
from ferrule.journal.sqlite.connection import Connections, LockTimeout
from ferrule.journal.sqlite.lock_file import LockFile
from ferrule.journal.sqlite.named_locks import FileLocks

T = TypeVar("T")

_IDLE_SECONDS = 1
_SCRUB_INTERVAL_SECONDS = 0.25


class _Job(NamedTuple):
    change: Callable[[sqlite3.Connection], Any]
    future: "Future[Any]"


class Database:
    """Get one from `database_at`. Any thread may use it."""

    def __init__(self, path: str) -> None:
        self.lock_file = LockFile(f"{path}-locks")
        self.locks = FileLocks(self.lock_file)
        self._path = path
        self._connections = Connections(path)
        self._scrub_blocked = False
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._thread_running = threading.Lock()

    def read(self, query: str, *values: Any) -> list[Any]:
        """The rows of one query."""
        try:
            return self._connections.read(query, *values)
        finally:
            self._start_thread()  # it closes the connections later

    def submit(self, change: Callable[[sqlite3.Connection], T]) -> "Future[T]":
        """Have `change` called in a transaction. It may be called again if that is rolled back.

        The future is done once the change is on disk, and cannot be cancelled.
        """
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        self._jobs.put(_Job(change, future))
        self._start_thread()
        return future

    def scrub(self, seconds: float = 0) -> None:
        """Remove deleted text from the files, unless somebody stays in the way for `seconds`."""
        self._scrub(seconds)
        self._start_thread()  # it goes on trying

    def scrub_if_in_use(self) -> None:
        """Try once to scrub, but neither open a journal that was let go nor make one that was removed."""
        was_blocked, self._scrub_blocked = self._scrub_blocked, False
        if self._connections.has_file or (was_blocked and os.path.exists(self._path)):
            self._scrub(seconds=0)

    def close(self, stack: ExitStack) -> bool:
        """Close the connections until `stack` unwinds. Returns what `Connections.close` does."""
        stack.enter_context(self._connections.paused())
        return self._connections.close()

    def disown(self) -> None:
        """In a forked child: let go of the descriptors that hold the parent's locks."""
        self._connections.disown()
        self.lock_file.disown()

    def _start_thread(self) -> None:
        if self._thread_running.acquire(blocking=False):
            try:
                threading.Thread(target=self._serve, name="ferrule-journal", daemon=True).start()
            except RuntimeError:
                self._thread_running.release()
                raise

    def _serve(self) -> None:
        while True:
            self._commit_until_idle()
            with ExitStack() as stack:
                if self.close(stack):
                    self._thread_running.release()
                    break
        if not self._jobs.empty():  # a job came too late for this thread, and too early to start another
            self._start_thread()

    def _commit_until_idle(self) -> None:
        last_busy = last_scrub = time.monotonic()
        while time.monotonic() - last_busy < _IDLE_SECONDS:
            if batch := self._next_batch():
                self._commit(batch)
            now = time.monotonic()
            if now - last_scrub >= _SCRUB_INTERVAL_SECONDS:
                last_scrub = now
                self.scrub_if_in_use()
            if batch or self.lock_file.in_use or self._scrub_blocked:
                last_busy = now

    def _next_batch(self) -> list[_Job]:
        try:
            batch = [self._jobs.get(timeout=_SCRUB_INTERVAL_SECONDS)]
        except Empty:
            return []
        for _ in range(self._jobs.qsize()):
            batch.append(self._jobs.get())
        return batch

    def _commit(self, batch: list[_Job]) -> None:
        try:
            values = self._connections.write(lambda sqlite: [job.change(sqlite) for job in batch])
        except LockTimeout as error:  # no change is at fault, and each would wait as long again
            for job in batch:
                job.future.set_exception(copy(error))
        except Exception as error:
            if len(batch) == 1:
                batch[0].future.set_exception(error)
            else:
                for job in batch:  # so that only the change at fault fails
                    self._commit([job])
        else:
            for job, value in zip(batch, values, strict=True):
                job.future.set_result(value)

    def _scrub(self, seconds: float) -> None:
        try:
            tokens = self._connections.read("SELECT token FROM pending_scrubs")
            if tokens:
                self._connections.empty_log(seconds)
                done = "DELETE FROM pending_scrubs WHERE token = ?"
                self._connections.write(lambda sqlite: sqlite.executemany(done, tokens).rowcount, seconds)
        except LockTimeout:
            self._scrub_blocked = True
        except JournalError:
            pass  # the rows stay for the next try, and callers meet the error in their own reads and writes


def request_scrub(sqlite: sqlite3.Connection) -> None:
    """Note that this transaction deletes text, which `Database.scrub` must remove from the files."""
    sqlite.execute("INSERT INTO pending_scrubs VALUES (random())")


_databases: dict[str, Database] = {}
_databases_mutex = threading.Lock()
_suspension = ExitStack()


def database_at(path: str) -> Database:
    """This process's one `Database` for a real path."""
    with _databases_mutex:
        if path not in _databases:
            _databases[path] = Database(path)
        return _databases[path]


def _suspend_all() -> None:
    _databases_mutex.acquire()
    for database in _databases.values():
        database.close(_suspension)
    for database in _databases.values():
        _suspension.enter_context(database.lock_file.mutex)


def _resume_all() -> None:
    _suspension.close()
    _databases_mutex.release()


def _reset_in_child() -> None:
    for database in _databases.values():
        database.disown()
    _databases.clear()  # their threads stayed with the parent
    _resume_all()


@atexit.register
def _close_all() -> None:
    for database in list(_databases.values()):
        database.scrub_if_in_use()
    _suspend_all()
    _resume_all()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_suspend_all, after_in_parent=_resume_all, after_in_child=_reset_in_child)
