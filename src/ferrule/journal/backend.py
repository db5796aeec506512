"""What must be stored for a conversation to run. `JournalLog` does the rest."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol, TypeAlias, TypeVar, overload, runtime_checkable

from ferrule.locks import Locks
from ferrule.threads import wake

T = TypeVar("T")

Row = tuple[float, str]  # a record's Unix time, and the record as one line of JSON
Eventually: TypeAlias = Future[T] | T
EndLease = Callable[[], Eventually[None]]


@dataclass(frozen=True, slots=True)
class Batch:
    """Records to store from position `start` on, where the first is 0, and how they leave the conversation.

    `status`, `title` and `owner` are only for listings; the status is as in `Run.status`, or "running".
    `unsettled` names the calls whose writes may be under way, each as the `owner` in `Locks.acquire`.
    """

    start: int
    rows: Sequence[Row]
    status: str
    title: str = ""
    owner: str | None = None
    unsettled: Sequence[tuple[str, ...]] = ()


@runtime_checkable
class JournalBackend(Protocol):
    """Stores the records of many conversations. Any method may raise `JournalError`.

    None is async. One that takes time returns a concurrent `Future` of its value, which keeps the event loop
    free. An id is any text, such as "../x", so it is no safe file name.
    """

    def locks_for(self, conversation_id: str) -> Locks:
        """The named locks of its tools, which hold against all who share this journal.

        `PROCESS_LOCKS` will do if only one process ever uses it.
        """
        ...

    def try_lease(self, conversation_id: str) -> Eventually[EndLease | None]:
        """Take the sole right to append to a conversation, or give None if somebody has it.

        The function that it gives ends the lease, and may be called from any thread. The death of the
        process must end it too.
        """
        ...

    def read(self, conversation_id: str, start: int = 0) -> Eventually[Sequence[Row]]:
        """The rows from position `start` on, exactly as they came. An unknown conversation has none."""
        ...

    def append(self, conversation_id: str, batch: Batch) -> Eventually[None]:
        """Store all of the rows or none, so that they survive a crash.

        A batch that failed is sent again with the same `start`, and perhaps more rows. So if it may have been
        stored after all, never add a row twice. Raise if there are fewer than `start` rows.
        """
        ...

    def was_deleted(self, conversation_id: str) -> Eventually[bool]:
        """Whether a conversation of this id was ever deleted. If so, a dump cannot bring its calls back."""
        ...


@overload
async def settled(value: Future[T]) -> T: ...
@overload
async def settled(value: Eventually[T]) -> T: ...
async def settled(value: Eventually[T]) -> T:
    """Wait for what a backend gave. A cancel does not reach the work, which may take effect all the same."""
    if not isinstance(value, Future):
        return value
    if not value.done():
        done = asyncio.get_running_loop().create_future()
        value.add_done_callback(lambda _: wake(done))
        await done
    return value.result()


@overload
def as_future(value: Future[T]) -> Future[T]: ...
@overload
def as_future(value: Eventually[T]) -> Future[T]: ...
def as_future(value: Eventually[T]) -> Future[T]:
    """What a backend gave, as a future in either case."""
    if isinstance(value, Future):
        return value
    future: Future[T] = Future()
    future.set_result(value)
    return future


def checked_backend(journal: JournalBackend) -> JournalBackend:
    """The journal, or a TypeError that says why it is none."""
    kind = type(journal).__name__
    members = [name for name in vars(JournalBackend) if not name.startswith("_")]
    if missing := [name for name in members if not hasattr(journal, name)]:
        lacks = ", ".join(missing)
        raise TypeError(
            f"journal must be a path, a URL, a Journal or a JournalBackend, not {kind}: it lacks {lacks}"
        )
    for name in members:
        if inspect.iscoroutinefunction(getattr(journal, name)):
            raise TypeError(f"{kind}.{name} must not be async. A slow method returns a concurrent Future")
    return journal
