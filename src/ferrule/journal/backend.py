"""What a journal must be able to do. `Journal` does it with SQLite, and `JournalLog` does the rest."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Protocol, runtime_checkable

from ferrule.core.records import Record
from ferrule.locks import Locks, Release

TimedRecord = tuple[float, Record]  # with its Unix time


@runtime_checkable
class JournalBackend(Protocol):
    """Stores the records of many conversations. Any method may raise `JournalError`."""

    @property
    def locks(self) -> Locks:
        """The named locks of tools, which hold between all who share this journal."""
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
        `status` and `title` describe the conversation for listings.
        """
        ...

    def was_deleted(self, conversation_id: str) -> bool:
        """Whether a conversation of this id was ever deleted. If so, a dump cannot bring its calls back."""
        ...
