"""A semaphore that any threads and event loops can share."""

import asyncio
import threading
from contextlib import suppress


class Slots:
    """At most `count` holders at once, in order of arrival."""

    __slots__ = ("_free", "_mutex", "_waiting")

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: dict[asyncio.Future[None], None] = {}
        self._mutex = threading.RLock()  # reentrant, as the garbage collector may finalise a call anywhere

    async def take(self) -> None:
        """Wait for a slot. If the wait is cancelled, none is held."""
        with self._mutex:
            if self._free:
                self._free -= 1
                return
            turn = asyncio.get_running_loop().create_future()
            self._waiting[turn] = None
        try:
            await turn
        except BaseException:
            with self._mutex:
                if turn in self._waiting:
                    del self._waiting[turn]
                else:  # it had just been given one
                    self.give_back()
            raise

    def give_back(self) -> None:
        """Hand the slot to whoever has waited longest."""
        with self._mutex:
            while self._waiting:
                turn = next(iter(self._waiting))
                del self._waiting[turn]
                with suppress(RuntimeError):  # its event loop has closed
                    turn.get_loop().call_soon_threadsafe(_wake, turn)
                    return
            self._free += 1


def _wake(turn: "asyncio.Future[None]") -> None:
    if not turn.done():
        turn.set_result(None)
