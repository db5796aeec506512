"""Locks between the processes that share a journal: one byte of a side file for each name.

The operating system drops a process's locks when it dies, so there is nothing to expire or clean up.
They belong to the process as a whole, and closing any handle on the file drops them all: hence one
handle, open for as long as any is held, and a count of this process's holders.
"""

import asyncio
import errno
import os
import random
import sys
import threading
from collections import Counter
from hashlib import blake2b

from ferrule.errors import JournalError

if sys.platform == "win32":
    import msvcrt

    def _set(handle: int, offset: int, exclusive: bool | None) -> None:
        os.lseek(handle, offset, os.SEEK_SET)
        msvcrt.locking(handle, msvcrt.LK_UNLCK if exclusive is None else msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    def _set(handle: int, offset: int, exclusive: bool | None) -> None:
        mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
        fcntl.lockf(handle, fcntl.LOCK_UN if exclusive is None else mode | fcntl.LOCK_NB, 1, offset)


class Leases:
    def __init__(self, path: str) -> None:
        self._path = path
        self._handle: int | None = None
        self._mutex = threading.RLock()
        self._holders: Counter[str] = Counter()

    @property
    def in_use(self) -> bool:
        return bool(self._holders)

    def try_take(self, names: tuple[str, ...], exclusive: bool) -> bool:
        """All of the names, or none."""
        with self._mutex:
            taken = 0
            try:
                while taken < len(names) and self._try_one(names[taken], exclusive):
                    self._holders[names[taken]] += 1
                    taken += 1
            finally:
                if taken < len(names):
                    self.give_back(names[:taken])
            return taken == len(names)

    async def take(self, names: tuple[str, ...], exclusive: bool) -> None:
        # Polled: a blocking wait could be neither cancelled nor made for several names at once.
        while not self.try_take(names, exclusive):
            await asyncio.sleep(random.uniform(0.002, 0.02))

    def give_back(self, names: tuple[str, ...]) -> None:
        with self._mutex:
            if self._handle is None:
                return
            for name in names:
                self._holders[name] -= 1
                if not self._holders[name]:
                    del self._holders[name]
                    _set(self._handle, _offset(name), None)
            if not self._holders:
                os.close(self._handle)
                self._handle = None

    def _try_one(self, name: str, exclusive: bool) -> bool:
        if name in self._holders:
            return not exclusive
        try:
            if self._handle is None:
                self._handle = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
            _set(self._handle, _offset(name), exclusive)
        except OSError as error:
            if self._handle is None or error.errno not in (errno.EACCES, errno.EAGAIN):
                raise JournalError(f"cannot lock {self._path}: {error.strerror}") from error
            return False
        return True


def _offset(name: str) -> int:
    return int.from_bytes(blake2b(name.encode(), digest_size=7).digest())
