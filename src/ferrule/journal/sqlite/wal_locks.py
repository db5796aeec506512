"""Backs up SQLite's locks, so that nothing which reads the journal's files can take them away.

SQLite uses POSIX locks. A process loses those as soon as any of its code closes the file, as a tool does that
searches or copies the journal's folder. SQLite does not notice, and other processes then delete the
write-ahead log, or write to it, while this one is using it.

So wherever SQLite relies on a lock, `OfdWalLocks` holds a shared OFD lock on the same byte. Only its own
descriptor can drop that, and every SQLite in every process respects it. The bytes are part of SQLite's
file format.

    While                   a lock on                       keeps others from
    the file is open        the main file's shared range    deleting the log when they close
    the file is open        the index's "in use" byte       clearing the index when they open
    a read goes on          two of the reader bytes         checkpointing, and restarting the log
    a transaction goes on   the writer and checkpoint bytes writing and checkpointing
    a checkpoint goes on    the writer byte                 writing, and restarting the log

Being shared, these locks do not keep ferrule's own processes from each other. Nor can they back up the
exclusive locks that SQLite takes and drops within one call, as it opens, closes or checkpoints. So ferrule's
processes also take turns, on two bytes that SQLite does not use: one to open or close, and one to write or
checkpoint.
"""

import os
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from ferrule.errors import JournalError
from ferrule.journal.sqlite import byte_locks

# In the main file.
_SHARED = 0x40000002
_OPEN_OR_CLOSE_TURN = 0x40001000
_WRITE_TURN = 0x40001002

# In the log's index, which is the file `runs.db-shm`.
_HEADER = struct.Struct("=8xI4xI12x8s")
_WRITER = 120
_CHECKPOINTER = 121
_FIRST_READER = 123
_LAST_READER = 127
_IN_USE = 128

_CHECKPOINT_FRAMES = 1000  # SQLite's own default


class _Header(NamedTuple):
    """What the log's index says of the log."""

    commits: int
    frames: int
    salt: bytes  # it changes whenever the log restarts


class Contended(Exception):
    """Somebody else has a lock that is needed. Nothing has changed, so the step can be tried again."""


class WalLocks:
    """Relies on SQLite's own locks, for systems without OFD locks. Any method may raise `Contended`."""

    def open_or_close_turn(self) -> AbstractContextManager[None]:
        """A context in which no other ferrule process opens or closes the file."""
        return nullcontext()

    def reading(self) -> AbstractContextManager[None]:
        """A context in which the pages that a query reads stay as they are."""
        return nullcontext()

    @contextmanager
    def transaction(self, sqlite: sqlite3.Connection) -> Iterator[None]:
        """A write transaction, which commits unless its body raises."""
        sqlite.execute("BEGIN IMMEDIATE")
        with sqlite:
            yield

    def empty_log(self, sqlite: sqlite3.Connection) -> None:
        """Copy the log into the main file, and cut what it held from the log's file."""
        _checkpoint(sqlite, "TRUNCATE")

    def keep_log(self) -> None:
        """Stop anyone from deleting the write-ahead log, this process included."""

    def release_log(self) -> None:
        """Undo `keep_log`."""

    def keep_index(self) -> None:
        """Stop anyone from clearing the log's index. SQLite must have opened it first."""

    def is_index_open(self) -> bool:
        """Whether some SQLite connection in this process is known to be using the log's index."""
        return False

    def close(self) -> None:
        """Close the descriptors. That drops all of this process's POSIX locks on the files."""


class OfdWalLocks(WalLocks):
    """`WalLocks` for Linux. One thread may read while another writes."""

    def __init__(self, path: str) -> None:
        self._index_path = f"{path}-shm"
        self._main = os.open(path, os.O_RDWR)
        self._index = -1  # until `keep_index`

    def open_or_close_turn(self) -> AbstractContextManager[None]:
        return _holding(self._main, _OPEN_OR_CLOSE_TURN, shared=False)

    @contextmanager
    def reading(self) -> Iterator[None]:
        # A checkpoint needs the first reader byte to itself, and a restart of the log needs all the others.
        with _holding(self._index, _FIRST_READER), _holding(self._index, _LAST_READER):
            yield

    @contextmanager
    def transaction(self, sqlite: sqlite3.Connection) -> Iterator[None]:
        _lock(self._main, _WRITE_TURN, shared=False)
        try:
            header = self._header()
            sqlite.execute("BEGIN IMMEDIATE")
            with sqlite:
                self._back_up_write_lock()
                if self._header() != header:  # somebody may have got in since SQLite took its lock
                    raise Contended
                yield
        finally:
            byte_locks.unlock(self._index, _CHECKPOINTER)
            byte_locks.unlock(self._index, _WRITER)
            byte_locks.unlock(self._main, _WRITE_TURN)
        # SQLite would do this as it commits, but our lock on the checkpoint byte prevents that.
        with suppress(Contended, OSError, sqlite3.Error):  # the commit stands
            if self._header().frames >= _CHECKPOINT_FRAMES:
                self._copy_log(sqlite)

    def empty_log(self, sqlite: sqlite3.Connection) -> None:
        # A truncating checkpoint takes the writer's lock where it cannot be backed up. Instead, rely on the
        # first commit after a full checkpoint, which restarts the log and cuts the file to its size limit.
        self._copy_log(sqlite)
        sqlite.execute("PRAGMA journal_size_limit = 0").fetchall()
        try:
            with self.transaction(sqlite):
                before = self._header()
                [(version,)] = sqlite.execute("PRAGMA user_version")
                sqlite.execute(f"PRAGMA user_version = {version}")  # a write that changes nothing
        finally:
            sqlite.execute("PRAGMA journal_size_limit = -1").fetchall()
        after = self._header()
        was_restarted = after.salt != before.salt and after.commits == before.commits + 1
        if before.frames and not was_restarted:  # a reader or another writer was in the way
            raise Contended

    def keep_log(self) -> None:
        _lock(self._main, _SHARED)

    def release_log(self) -> None:
        byte_locks.unlock(self._main, _SHARED)

    def keep_index(self) -> None:
        if self._is_mapped(f"{self._index_path} (deleted)") and not self.is_index_open():
            # SQLite shares one index among a process's connections, so ours would use the deleted one too.
            raise JournalError(
                f"another sqlite3 connection in this process uses a deleted {self._index_path}: close it"
            )
        if self._index < 0:
            self._index = os.open(self._index_path, os.O_RDWR)
        _lock(self._index, _IN_USE)

    def is_index_open(self) -> bool:
        return self._is_mapped(self._index_path)

    def close(self) -> None:
        os.close(self._main)
        if self._index >= 0:
            os.close(self._index)

    def _back_up_write_lock(self) -> None:
        # SQLite's exclusive lock would refuse ours. A shared one keeps other programs out just as well.
        if not byte_locks.try_downgrade_posix_lock(self._index, _WRITER):
            raise Contended
        _lock(self._index, _WRITER)
        _lock(self._index, _CHECKPOINTER)

    def _copy_log(self, sqlite: sqlite3.Connection) -> None:
        with _holding(self._main, _WRITE_TURN, shared=False), _holding(self._index, _WRITER):
            _checkpoint(sqlite, "PASSIVE")

    def _header(self) -> _Header:
        return _Header(*_HEADER.unpack(os.pread(self._index, _HEADER.size, 0)))

    @staticmethod
    def _is_mapped(name: str) -> bool:
        with suppress(OSError):
            return os.fsencode(f" {name}\n") in Path("/proc/self/maps").read_bytes()
        return False


def wal_locks_for(path: str) -> WalLocks:
    """The best locks that this system has for an existing file."""
    if byte_locks.HAS_OFD_LOCKS and os.access(path, os.W_OK):
        return OfdWalLocks(path)
    return WalLocks()


def _checkpoint(sqlite: sqlite3.Connection, mode: str) -> None:
    [(blocked, frames, copied)] = sqlite.execute(f"PRAGMA wal_checkpoint({mode})")
    if blocked or copied < frames:
        raise Contended


def _lock(descriptor: int, offset: int, *, shared: bool = True) -> None:
    if not byte_locks.try_lock(descriptor, offset, shared=shared):
        raise Contended


@contextmanager
def _holding(descriptor: int, offset: int, *, shared: bool = True) -> Iterator[None]:
    try:
        _lock(descriptor, offset, shared=shared)
        yield
    finally:
        byte_locks.unlock(descriptor, offset)
