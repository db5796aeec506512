"""This process's two SQLite connections to a journal: one writes, and one reads without waiting for it.

They open together when either is needed, and the file is then made, checked or migrated. Nothing waits inside
SQLite or while it holds a lock. A step that meets another process's lock gives up all that it has, and is
tried again until `_BUSY_SECONDS` have passed.
"""

import os
import random
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from ferrule.errors import JournalError
from ferrule.journal.sqlite import schema
from ferrule.journal.sqlite.wal_locks import Contended, WalLocks, wal_locks_for

T = TypeVar("T")

_BUSY_SECONDS = 30
_CLOSE_SECONDS = 1
_OLDEST_SQLITE = (3, 8, 8)  # the first that can truncate the write-ahead log
_SETTINGS = ("synchronous = FULL", "fullfsync = ON", "secure_delete = ON")


class LockTimeout(JournalError):
    """Another process kept the file locked for too long."""


@dataclass(frozen=True, slots=True)
class _Pair:
    reader: sqlite3.Connection
    writer: sqlite3.Connection


class Connections:
    """For any thread. Every failure to use the file becomes a `JournalError`."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._read_mutex = threading.Lock()
        self._write_mutex = threading.Lock()
        self._pair: _Pair | None = None
        self._locks = WalLocks()
        self._file_id: tuple[int, int] | None = None  # of the file that `_locks` is for

    @property
    def has_file(self) -> bool:
        """Whether the file is open or locked, and still in its place. If not, any use opens or makes it."""
        return self._file_id is not None and self._file_id == _file_id(self._path)

    def read(self, query: str, *values: Any) -> list[Any]:
        """The rows of one query."""

        def attempt() -> list[Any]:
            with self._use(self._read_mutex) as pair, self._locks.reading():
                return pair.reader.execute(query, values).fetchall()

        return self._run(attempt, _BUSY_SECONDS)

    def write(self, change: Callable[[sqlite3.Connection], T], seconds: float = _BUSY_SECONDS) -> T:
        """Call `change` in a transaction, and return its value once that is on disk."""

        def attempt() -> T:
            with self._use(self._write_mutex) as pair, self._locks.transaction(pair.writer):
                return change(pair.writer)

        return self._run(attempt, seconds)

    def empty_log(self, seconds: float) -> None:
        """Move the write-ahead log into the main file. Raises LockTimeout if a reader goes on using it."""

        def attempt() -> None:
            with self._use(self._write_mutex) as pair:
                self._locks.empty_log(pair.writer)

        self._run(attempt, seconds)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """A context in which no other thread uses or opens the connections."""
        with self._write_mutex, self._read_mutex:
            yield

    def close(self) -> bool:
        """Close the connections, while `paused`. The last of all processes to close removes the side files.

        Returns False if it has to be called again later, because other code in this process has the file
        open with SQLite.
        """
        with ExitStack() as turn:
            with suppress(Contended):  # without a turn, the side files are left for somebody else to remove
                _retry(lambda: turn.enter_context(self._locks.open_or_close_turn()), _CLOSE_SECONDS)
                self._locks.release_log()
            self._close_pair()
            if self._keep_locks_for_others():
                return False
        self.disown()
        return True

    def disown(self) -> None:
        """Close the descriptors of the locks. A forked child does this, to leave them to its parent."""
        locks, self._locks = self._locks, WalLocks()
        self._file_id = None
        locks.close()

    def _run(self, attempt: Callable[[], T], seconds: float) -> T:
        try:
            return _retry(attempt, seconds)
        except Contended as error:
            raise LockTimeout(f"cannot use the journal {self._path}: database is locked.") from error
        except (OSError, sqlite3.Error) as error:
            raise JournalError(f"cannot use the journal {self._path}: {error}.{_advice(error)}") from error

    @contextmanager
    def _use(self, mutex: threading.Lock) -> Iterator[_Pair]:
        while True:
            with mutex:
                if pair := self._current_pair():
                    yield pair
                    return
            with self.paused():
                if not self._current_pair():
                    self._open()

    def _current_pair(self) -> _Pair | None:
        # SQLite would go on writing to a file that has been deleted or replaced.
        return self._pair if self.has_file else None

    def _open(self) -> None:
        _check_sqlite_version()
        if not self.has_file:
            self._close_pair()
            self.disown()
            _create(self._path)
            self._locks = wal_locks_for(self._path)
            self._file_id = _file_id(self._path)
        try:
            with self._locks.open_or_close_turn():
                self._pair = self._connect_pair()
        except BaseException:
            if not self._keep_locks_for_others():
                self.disown()
            raise

    def _connect_pair(self) -> _Pair:
        with ExitStack() as opened:
            writer = opened.enter_context(closing(_connect(self._path)))
            opened.callback(self._locks.release_log)  # so that a refused file is left without side files
            self._locks.keep_log()
            version = schema.file_format(writer, self._path)
            if version == 0:
                os.chmod(self._path, 0o600)
            self._use_wal(writer)
            self._locks.keep_index()
            for setting in _SETTINGS:
                writer.execute(f"PRAGMA {setting}")
            reader = opened.enter_context(closing(_connect(self._path)))
            if not os.access(self._path, os.W_OK):
                schema.stand_in_for_migration(reader, version)
            elif version < schema.FILE_FORMAT:
                with self._locks.transaction(writer):
                    schema.migrate(writer, self._path)
            opened.pop_all()
        return _Pair(reader=reader, writer=writer)

    def _use_wal(self, sqlite: sqlite3.Connection) -> None:
        [(mode,)] = sqlite.execute("PRAGMA journal_mode")
        if mode != "wal":
            self._locks.release_log()  # the change needs the file to itself
            sqlite.execute("PRAGMA journal_mode = WAL").fetchall()
            self._locks.keep_log()
            schema.file_format(sqlite, self._path)  # the first read opens the log

    def _keep_locks_for_others(self) -> bool:
        """With our connections closed: keep the log if other code in this process has the file open.

        SQLite would give our next connections the same index as that code's, even if it had been deleted.
        """
        if self.has_file and self._locks.is_index_open():
            with suppress(Contended):
                self._locks.keep_log()
                return True
        return False

    def _close_pair(self) -> None:
        pair, self._pair = self._pair, None
        if pair:
            pair.reader.close()
            pair.writer.close()


def _retry(attempt: Callable[[], T], seconds: float) -> T:
    """Call `attempt` until it meets nobody's lock. Raises Contended if it still does after `seconds`."""
    started = time.monotonic()
    while True:
        try:
            return attempt()
        except Contended:
            pass
        except sqlite3.OperationalError as error:
            if not _error_name(error).startswith("SQLITE_BUSY"):
                raise
        waited = time.monotonic() - started
        if waited >= seconds:
            raise Contended
        longest_delay = 0.002 if waited < 0.1 else 0.02
        time.sleep(random.SystemRandom().uniform(0, longest_delay))


def _check_sqlite_version() -> None:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        needed = ".".join(map(str, _OLDEST_SQLITE))
        raise JournalError(f"a journal needs SQLite {needed} or later; Python has {sqlite3.sqlite_version}")


def _create(path: str) -> None:
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    with suppress(FileExistsError):  # SQLite gives its side files the same permissions
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))


def _connect(path: str) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)


def _file_id(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _error_name(error: Exception) -> str:
    return getattr(error, "sqlite_errorname", "")


def _advice(error: Exception) -> str:
    name = _error_name(error)
    if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return " It is corrupt, or not a journal: restore it, or use another file."
    if name.startswith("SQLITE_IOERR"):
        return " The disk may be full."
    return ""
