"""The file `runs.db-locks`, on whose bytes processes take the leases of conversations and named locks.

The operating system drops a process's locks when it dies, so there is nothing to expire or clean up. A
process has one descriptor for the file, which is open for as long as it holds any lock. The system does not
set one holder in a process against another, so `LockFile` keeps track of which bytes this process holds.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from hashlib import blake2b

from ferrule.errors import JournalError
from ferrule.journal.sqlite import byte_locks
from ferrule.locks import Release

# The bytes that are locked lie far beyond the file's content. Leases have all the offsets below these.
QUEUE_OFFSET = 1 << 56
TICKET_OFFSETS = range(1 << 61, 1 << 62)

_OPEN_FLAGS = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)


def lease_offset(conversation_id: str) -> int:
    """The byte that the driver of a conversation holds. Every version of ferrule must agree on it."""
    name = f"\0conversation\0{conversation_id}"
    return int.from_bytes(blake2b(name.encode(), digest_size=7).digest())


class LockFile:
    """Exclusive locks on bytes, for any thread. Each method may raise `JournalError`."""

    def __init__(self, path: str) -> None:
        # Reentrant, because the garbage collector may finalise an abandoned call at any point.
        self.mutex = threading.RLock()
        self._path = path
        self._descriptor: int | None = None
        self._users = 0
        self._held: set[int] = set()

    @property
    def in_use(self) -> bool:
        """Whether this process holds any lock."""
        return bool(self._held)

    def try_lock(self, offset: int) -> Release | None:
        """Lock a byte and return the function that unlocks it, or return None if it is held."""
        with self.opened() as descriptor:
            if offset in self._held or not byte_locks.try_lock(descriptor, offset):
                return None
            self._held.add(offset)
            return partial(self._unlock, offset)

    def is_locked(self, offset: int) -> bool:
        """Whether any process holds a byte, this one included."""
        with self.opened() as descriptor:
            return offset in self._held or byte_locks.is_locked(descriptor, offset)

    @contextmanager
    def opened(self) -> Iterator[int]:
        """The file's descriptor, for one thread at a time."""
        with self.mutex:
            self._users += 1
            try:
                if self._descriptor is None:
                    self._descriptor = os.open(self._path, _OPEN_FLAGS, 0o600)
                yield self._descriptor
            except OSError as error:
                raise JournalError(f"cannot lock {self._path}: {error.strerror}") from error
            finally:
                self._users -= 1
                if not self._users and not self._held:
                    self._close()

    def disown(self) -> None:
        """In a forked child: leave the locks to the parent, so that they end when the parent does."""
        self._held.clear()
        self._close()

    def _unlock(self, offset: int) -> None:
        with self.mutex:
            if offset not in self._held:  # it stayed with the parent of this process
                return
            with self.opened() as descriptor:
                self._held.remove(offset)
                byte_locks.unlock(descriptor, offset)

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
