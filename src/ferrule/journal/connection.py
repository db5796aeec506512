"""A connection to the journal's file. It opens when it is needed, and checks or makes the file then."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ferrule.errors import JournalError
from ferrule.journal.codec import VERSION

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

_creating = threading.Lock()  # closing the new file's handle would drop the locks of one who had opened it


class Connection:
    def __init__(self, path: str) -> None:
        self.lock = threading.Lock()
        self._path = path
        self._sqlite: sqlite3.Connection | None = None
        self._file: tuple[int, int] | None = None

    @contextmanager
    def use(self) -> Iterator[sqlite3.Connection]:
        """For one thread at a time. Any failure becomes a JournalError."""
        with self.lock:
            try:
                # SQLite would go on writing to a file that has been deleted or replaced.
                if self._sqlite is None or self._file != _identity(self._path):
                    self.close()
                    self._sqlite, self._file = _connect(self._path), _identity(self._path)
                yield self._sqlite
            except (OSError, sqlite3.Error) as error:
                raise JournalError(
                    f"cannot use the journal {self._path}: {error}.{_advice(error)}"
                ) from error

    def close(self) -> None:
        """The caller holds `lock`. The last connection to close folds the side files into the main one."""
        if self._sqlite:
            self._sqlite.close()
            self._sqlite = None


@contextmanager
def transaction(sqlite: sqlite3.Connection) -> Iterator[None]:
    sqlite.execute("BEGIN IMMEDIATE")
    with sqlite:
        yield


def _identity(path: str) -> tuple[int, int] | None:
    with suppress(FileNotFoundError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None


def _connect(path: str) -> sqlite3.Connection:
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    with _creating, suppress(FileExistsError):  # SQLite gives its side files the same permissions
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    sqlite = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        if _is_blank(sqlite, path):
            with transaction(sqlite):
                if _is_blank(sqlite, path):  # another process may have got there first
                    os.chmod(path, 0o600)
                    for statement in _TABLES:
                        sqlite.execute(statement)
        _use_wal(sqlite)
        for setting in ("synchronous = FULL", "fullfsync = ON", "secure_delete = ON"):
            sqlite.execute(f"PRAGMA {setting}")
    except BaseException:
        sqlite.close()
        raise
    return sqlite


def _is_blank(sqlite: sqlite3.Connection, path: str) -> bool:
    owner, version, tables = sqlite.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and owner != _APPLICATION_ID:
        raise JournalError(f"{path} is another program's database; give the journal its own file")
    if tables and version != VERSION:
        raise JournalError(f"{path} has format version {version}, not {VERSION}: upgrade ferrule")
    return not tables


def _use_wal(sqlite: sqlite3.Connection) -> None:
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:  # this one statement does not wait for other processes by itself
        try:
            sqlite.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _advice(error: Exception) -> str:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return " It is corrupt, or not a journal: restore it, or use another file."
    return " The disk may be full." if name.startswith("SQLITE_IOERR") else ""
