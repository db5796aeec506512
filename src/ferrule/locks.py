"""Named locks within one process, shared by every conversation, thread and event loop.

Each name has a queue. A request joins the queues of all its names in one move, and is granted once nothing
that it conflicts with stands ahead of it in any of them. All queues thus agree on the order of requests, so
none can deadlock and none starves.
"""

import asyncio
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

Release = Callable[[], None]


class Locks(Protocol):
    """Named locks. Reads share a name, and a write has it alone."""

    async def acquire(self, names: tuple[str, ...], exclusive: bool, owner: tuple[str, ...] = ()) -> Release:
        """Wait for all of `names`, in order of arrival, and return the function that gives them back.

        If the wait is cancelled or fails, no name is held. The function is called once, from any thread.
        `owner` is the id of the call that asks, after the ids of the calls that it is nested in.
        """
        ...


class _Request:
    def __init__(self, names: tuple[str, ...], exclusive: bool) -> None:
        self.names = names
        self.exclusive = exclusive
        self.awaited: set[str] = set()
        self.granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def grant(self, name: str) -> None:
        if name not in self.awaited:
            return
        self.awaited.remove(name)
        if not self.awaited:
            with suppress(RuntimeError):  # its event loop has closed
                self.granted.get_loop().call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        if not self.granted.done():
            self.granted.set_result(None)


class ProcessLocks:
    """`Locks` in memory. Use the one instance, `PROCESS_LOCKS`, so that all conversations contend."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget every request. A forked child does this, since their holders stayed in the parent."""
        # Reentrant, because the garbage collector may finalise an abandoned call at any point.
        self._mutex = threading.RLock()
        self._queues: dict[str, dict[_Request, None]] = {}

    async def acquire(self, names: tuple[str, ...], exclusive: bool, owner: tuple[str, ...] = ()) -> Release:
        """See `Locks.acquire`."""
        request = _Request(tuple(dict.fromkeys(names)), exclusive)
        try:
            if self._enqueue(request):
                await request.granted
        except BaseException:
            self._remove(request)
            raise
        return partial(self._remove, request)

    def _enqueue(self, request: _Request) -> bool:
        """Returns whether the request has to wait."""
        with self._mutex:
            for name in request.names:
                queue = self._queues.setdefault(name, {})
                last = next(reversed(queue), None)
                if last and (request.exclusive or last.exclusive or name in last.awaited):
                    request.awaited.add(name)
                queue[request] = None
            return bool(request.awaited)

    def _remove(self, request: _Request) -> None:
        with self._mutex:
            for name in request.names:
                queue = self._queues.get(name, {})
                queue.pop(request, None)
                if not queue:
                    self._queues.pop(name, None)
                elif request.exclusive or next(iter(queue)).exclusive:  # a reader frees no other reader
                    _grant_to_first(name, queue)


def _grant_to_first(name: str, queue: dict[_Request, None]) -> None:
    """Grant the name to the first writer, or to all the readers that stand before any writer."""
    for position, request in enumerate(queue):
        if position == 0 or not request.exclusive:
            request.grant(name)
        if request.exclusive:
            return


PROCESS_LOCKS = ProcessLocks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=PROCESS_LOCKS.reset)
