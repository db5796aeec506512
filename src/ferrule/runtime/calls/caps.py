"""Caps how many calls run at once: a tool's `concurrency`, and a run's `max_parallel`."""

from contextvars import ContextVar

from ferrule.slots import Slots

_held: ContextVar[tuple[Slots, ...]] = ContextVar("held_slots", default=())


async def take_slots(taken: list[Slots], *wanted: Slots | None) -> None:
    """Wait for one of each, in order, and add it to `taken` for the caller to give back.

    A call that is made from within another, by an agent that a tool runs, shares that one's slots. It might
    otherwise wait for ever.
    """
    held = _held.get()
    for slots in wanted:
        if slots and slots not in held:
            await slots.take()
            taken.append(slots)
    _held.set((*held, *taken))
