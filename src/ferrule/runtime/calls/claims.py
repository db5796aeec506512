"""A call's claim on its named locks, which lasts exactly as long as its function.

A claim counts its users: the call itself, a thread that may outlive the call, and the calls that borrow from
it. The locks go back when the last of them is done.

A call made from within another, by an inner agent or by any agent that a tool runs, would wait for ever for a
lock that its caller has. So it borrows that lock. Borrowers still exclude each other, under a name of their
own within the process.
"""

import threading
from contextvars import ContextVar

from ferrule.locks import PROCESS_LOCKS, Locks, Release

_lenders: ContextVar[dict[str, "Claim"] | None] = ContextVar("lenders", default=None)


class Claim:
    """Call `release` once after `acquire`, however that ends, and once more for each `retain`."""

    def __init__(self, names: tuple[str, ...], exclusive: bool) -> None:
        self._names = names
        self._exclusive = exclusive
        self._users = 1
        self._releases: list[Release] = []
        self._mutex = threading.RLock()  # reentrant, as the garbage collector may finalise a call anywhere

    async def acquire(self, locks: Locks, owner: tuple[str, ...]) -> None:
        """Take or borrow every name, and lend them to the calls that the current task goes on to make."""
        lenders = _lenders.get() or {}
        own, borrowed = [], []
        for name in self._names:
            lender = lenders.get(name)
            if lender and lender._covers(self._exclusive) and lender.retain():
                self._releases.append(lender.release)
                borrowed.append(f"{name}\0{id(lender)}")
            else:
                own.append(name)
        if own:
            self._releases.append(await locks.acquire(tuple(own), self._exclusive, owner))
        if borrowed:
            self._releases.append(await PROCESS_LOCKS.acquire(tuple(borrowed), self._exclusive))
        _lenders.set(lenders | dict.fromkeys(self._names, self))

    def retain(self) -> bool:
        """Keep the locks until one more `release`. Returns False if they have already gone back."""
        with self._mutex:
            if self._users == 0:
                return False
            self._users += 1
            return True

    def release(self) -> None:
        """Safe from any thread."""
        with self._mutex:
            self._users -= 1
            if self._users:
                return
        for release in reversed(self._releases):
            release()

    def _covers(self, exclusive: bool) -> bool:
        return self._exclusive or not exclusive
