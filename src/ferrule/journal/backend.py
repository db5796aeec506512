"""What a journal must be able to do. `Journal` does it with SQLite, and `JournalLog` does the rest."""

import inspect
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Protocol, runtime_checkable

from ferrule.core.records import Record
from ferrule.locks import Locks, Release

TimedRecord = tuple[float, Record]  # with its Unix time


@runtime_checkable
class JournalBackend(Protocol):
    """Stores the records of many conversations. Any method may raise `JournalError`, and none is async.

    An id is any text, such as "../x", so it is no safe file name.
    """

    @property
    def locks(self) -> Locks:
        """The named locks of tools, which hold between all who share this journal.

        `PROCESS_LOCKS` will do if only one process ever uses it.
        """
        ...

    def try_lease(self, conversation_id: str) -> Release | None:
        """Take the sole right to append to a conversation, or return None if somebody has it.

        The function that it returns gives the right back, and may be called from any thread. The death of
        the process must give it back too.
        """
        ...

    def read(self, conversation_id: str, start: int = 0) -> Sequence[TimedRecord]:
        """The records from position `start` on, where the first is 0. An unknown conversation has none.

        Each comes with exactly the time that it was appended with.
        """
        ...

    def append(
        self, conversation_id: str, start: int, records: Sequence[TimedRecord], status: str, title: str
    ) -> "Future[None] | None":
        """Store all of the records or none, from position `start` on, so that they survive a crash.

        Either return when that is done, or return a future for it, which keeps the event loop free.
        A batch that failed is sent again with the same `start`. So if it may have been stored after all,
        replace what stands from `start` on, or raise; never add it twice. Raise if there are fewer than
        `start` records. `status` is as in `Run.status`, or "running"; it and `title` are only for listings.
        """
        ...

    def was_deleted(self, conversation_id: str) -> bool:
        """Whether a conversation of this id was ever deleted. If so, a dump cannot bring its calls back."""
        ...


def checked_backend(journal: JournalBackend) -> JournalBackend:
    """The journal, or a TypeError that says why it is none."""
    kind = type(journal).__name__
    members = [name for name in vars(JournalBackend) if not name.startswith("_")]
    if missing := [name for name in members if not hasattr(journal, name)]:
        lacks = ", ".join(missing)
        raise TypeError(
            f"journal must be a path, a Journal or a JournalBackend, not {kind}: it lacks {lacks}"
        )
    for name in members:
        if name != "locks" and inspect.iscoroutinefunction(getattr(journal, name)):
            raise TypeError(f"{kind}.{name} must not be async. A slow append returns a concurrent Future")
    return journal
