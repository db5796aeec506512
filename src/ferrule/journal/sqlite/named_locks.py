"""Tools' named locks, between the processes that share a journal.

The content of the lock file is a queue. A request takes a ticket, which is a lock on a random byte, and adds
one entry for each of its names, all in one move. It is granted once the tickets of the conflicting entries
that were there before it are unlocked. Since every request waits only for earlier ones, none can deadlock and
none starves.

To leave the queue, a request unlocks its ticket, and the death of its process does the same. Entries whose
tickets are unlocked mean nothing, and are swept out from time to time.
"""

import asyncio
import os
import random
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from hashlib import blake2b
from typing import NamedTuple

from ferrule.journal.sqlite.lock_file import QUEUE_OFFSET, TICKET_OFFSETS, LockFile
from ferrule.locks import PROCESS_LOCKS, Release

_ENTRY = struct.Struct("<16sQ?7x")  # 32 bytes, so that no entry lies across two pages of the file
_SWEEP_AFTER_ENTRIES = 16
_RANDOM = random.SystemRandom()  # a program that seeds `random` would draw the same tickets in every process


class _Entry(NamedTuple):
    name_hash: bytes
    ticket: int
    exclusive: bool


class FileLocks:
    """`Locks` that hold against this process's other conversations, and against other processes."""

    def __init__(self, file: LockFile) -> None:
        self._file = file
        self._sweep_at = _SWEEP_AFTER_ENTRIES

    async def acquire(self, names: tuple[str, ...], exclusive: bool, owner: tuple[str, ...] = ()) -> Release:
        """See `Locks.acquire`."""
        with ExitStack() as held:
            held.callback(await PROCESS_LOCKS.acquire(names, exclusive, owner))
            if names:
                ticket = self._take_ticket(held)
                entries = [_Entry(_hash(name), ticket, exclusive) for name in names]
                await self._wait_for(await self._enqueue(entries))
            return held.pop_all().close

    def _take_ticket(self, held: ExitStack) -> int:
        while True:
            ticket = _RANDOM.randrange(TICKET_OFFSETS.start, TICKET_OFFSETS.stop)
            if unlock := self._file.try_lock(ticket):
                held.callback(unlock)
                return ticket

    async def _enqueue(self, entries: list[_Entry]) -> list[int]:
        """Add a request's entries to the queue, and return the tickets that it has to wait for."""
        delays = _delays()
        while (earlier := self._try_append(entries)) is None:
            await asyncio.sleep(next(delays))
        names = {entry.name_hash for entry in entries}
        exclusive = entries[0].exclusive
        return [each.ticket for each in earlier if each.name_hash in names and (exclusive or each.exclusive)]

    async def _wait_for(self, tickets: list[int]) -> None:
        for ticket in tickets:
            delays = _delays()
            while self._is_live(ticket):
                await asyncio.sleep(next(delays))

    def _is_live(self, ticket: int) -> bool:
        # The file is never synced, so a power cut may leave anything in it.
        return ticket in TICKET_OFFSETS and self._file.is_locked(ticket)

    def _try_append(self, entries: list[_Entry]) -> list[_Entry] | None:
        """Returns the entries that were there, or None if another process is changing the queue."""
        with self._file.opened() as descriptor:
            unlock = self._file.try_lock(QUEUE_OFFSET)
            if unlock is None:
                return None
            try:
                earlier = _read_queue(descriptor)
                if len(earlier) >= self._sweep_at:
                    earlier = [entry for entry in earlier if self._is_live(entry.ticket)]
                    # Entries move only towards the front, so to die halfway through loses none.
                    _write_queue(descriptor, 0, earlier)
                    os.ftruncate(descriptor, len(earlier) * _ENTRY.size)
                    self._sweep_at = 2 * len(earlier) + _SWEEP_AFTER_ENTRIES
                _write_queue(descriptor, len(earlier), entries)
                return earlier
            finally:
                unlock()


def _read_queue(descriptor: int) -> list[_Entry]:
    size = os.lseek(descriptor, 0, os.SEEK_END)
    os.lseek(descriptor, 0, os.SEEK_SET)
    content = os.read(descriptor, size)
    whole = len(content) - len(content) % _ENTRY.size  # a full disk may have cut the last entry short
    return [_Entry(*fields) for fields in _ENTRY.iter_unpack(content[:whole])]


def _write_queue(descriptor: int, position: int, entries: list[_Entry]) -> None:
    content = b"".join(_ENTRY.pack(*entry) for entry in entries)
    os.lseek(descriptor, position * _ENTRY.size, os.SEEK_SET)
    while content:
        written = os.write(descriptor, content)
        content = content[written:]


def _hash(name: str) -> bytes:
    return blake2b(name.encode(errors="surrogatepass"), digest_size=16).digest()


def _delays() -> Iterator[float]:
    """Seconds between polls. A blocking wait for a lock could not be cancelled."""
    delay = 0.001
    while True:
        yield delay
        delay = min(delay * 1.5, 0.01)
