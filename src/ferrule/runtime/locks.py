"""Named locks, shared by every conversation, thread and event loop of the process.

A claim joins the queue of all its names in one move, and is granted once nothing that it conflicts with
stands ahead of it in any. All queues thus agree on the order: no deadlock, and nobody starves.
"""

import asyncio
import os
import threading
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ferrule.journal.leases import Leases

_mutex = threading.RLock()  # reentrant, as the collector may finalise an abandoned call at any point
_queues: dict[str, dict["Claim", None]] = {}
_inherited: ContextVar[dict[str, "Claim"]] = ContextVar("locks", default={})  # noqa: B039  (never changed)


def _forget() -> None:
    global _mutex
    _mutex = threading.RLock()
    _queues.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)


class Claim:
    """Reads share a name; a write has it alone."""

    def __init__(self, names: tuple[str, ...], exclusive: bool, leases: "Leases | None" = None) -> None:
        self._leases = leases  # the same names, between processes
        self._leased = False
        held = _inherited.get()
        self._asked = names
        self._names = tuple(held[name]._alias(name, exclusive) if name in held else name for name in names)
        self._exclusive = exclusive
        self._awaited: set[str] = set()
        self._granted = asyncio.get_running_loop().create_future()
        self._users = 1

    async def acquire(self) -> None:
        """Call `release` afterwards, even if this is cancelled."""
        with _mutex:
            for name in self._names:
                queue = _queues.setdefault(name, {})
                last = next(reversed(queue), None)
                if last and (self._exclusive or last._exclusive or name in last._awaited):
                    self._awaited.add(name)
                queue[self] = None
            waits = bool(self._awaited)
        if waits:
            await self._granted
        if self._leases:
            await self._leases.take(self._names, self._exclusive)
            self._leased = True

    def hand_down(self) -> None:
        """Let calls made from within this one, by an inner agent, use its locks and not wait for them."""
        _inherited.set(_inherited.get() | dict.fromkeys(self._asked, self))

    def _alias(self, name: str, exclusive: bool) -> str:
        """A name of their own for those calls, so that they still exclude each other."""
        covered = self._users and (self._exclusive or not exclusive)
        return f"{name}\0{os.getpid()}\0{id(self)}" if covered else name

    def retain(self) -> None:
        """Keep the locks until one more `release`: for a thread, which may outlive its call."""
        with _mutex:
            self._users += 1

    def release(self) -> None:
        with _mutex:
            self._users -= 1
            if self._users:
                return
            if self._leases and self._leased:
                self._leases.give_back(self._names)
            for name in self._names:
                queue = _queues.get(name, {})
                queue.pop(self, None)
                if not queue:
                    _queues.pop(name, None)
                elif self._exclusive or next(iter(queue))._exclusive:  # a reader frees no other reader
                    _admit(name, queue)

    def _grant(self, name: str) -> None:
        if name in self._awaited:
            self._awaited.remove(name)
            if not self._awaited:
                with suppress(RuntimeError):  # its loop has closed
                    self._granted.get_loop().call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        if not self._granted.done():
            self._granted.set_result(None)


def _admit(name: str, queue: dict[Claim, None]) -> None:
    for position, claim in enumerate(queue):
        if position == 0 or not claim._exclusive:
            claim._grant(name)
        if claim._exclusive:
            return
