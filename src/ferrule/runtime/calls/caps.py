"""Caps how many calls run at once: a tool's `concurrency`, and a run's `max_parallel`."""

from collections.abc import Iterable
from contextvars import ContextVar

from ferrule.slots import Slots

_enclosing: "ContextVar[tuple[CallSlots, ...]]" = ContextVar("enclosing_calls", default=())


class CallSlots:
    """The slots of one call. Make it in that call's own task.

    A call that is made from within another, by an agent that a tool runs, shares the slots which that one
    has. It might otherwise wait for ever.
    """

    __slots__ = ("_taken", "_wanted")

    def __init__(self, wanted: Iterable[Slots | None]) -> None:
        enclosing = _enclosing.get()
        shared = {slots for call in enclosing for slots in call._taken}
        self._wanted = [slots for slots in wanted if slots and slots not in shared]
        self._taken: list[Slots] = []
        _enclosing.set((*(call for call in enclosing if call._taken), self))

    @property
    def are_taken(self) -> bool:
        """Whether the call has all that it needs."""
        return len(self._taken) == len(self._wanted)

    async def take(self) -> None:
        """Wait for one of each, in order. Call `give_back` however this ends."""
        for slots in self._wanted:
            await slots.take()
            self._taken.append(slots)

    def give_back(self) -> None:
        """Those that it has, if any."""
        while self._taken:
            self._taken.pop().give_back()
