"""What SQLite and PostgreSQL both provide: a `JournalBackend`, and all else that `Journal` needs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import datetime
from hashlib import blake2b

from ferrule.errors import JournalError
from ferrule.journal.backend import JournalBackend, Row

NumberedRow = tuple[int, float, str]  # a `Row` after its position
CHECKPOINT = -1  # the position at which a query gives the checkpoint


@dataclass(frozen=True, slots=True)
class Summary:
    """One conversation in a listing.

    `status` is that of the latest run, or "running", or "interrupted" if it can be resumed.
    """

    id: str
    updated: datetime
    status: str
    title: str
    owner: str | None = None


@dataclass(frozen=True, slots=True)
class Selection:
    """Which conversations to list. None selects any. `since` is the Unix time of the oldest change."""

    id: str | None = None
    statuses: tuple[str, ...] | None = None
    owner: str | None = None
    since: float | None = None
    limit: int | None = None

    @property
    def stored_statuses(self) -> list[str]:
        """An interrupted conversation is stored as running, and only its lease tells the two apart."""
        return ["running" if status == "interrupted" else status for status in self.statuses or ()]


class Store(JournalBackend, ABC):
    """A method that returns no future waits for its answer. None is called on a run's event loop."""

    location: str  # a path or a URL that is fit to show

    def __repr__(self) -> str:
        return self.location

    @abstractmethod
    def read_from_checkpoint(self, conversation_id: str) -> Future[tuple[str | None, list[Row]]]:
        """The conversation's checkpoint if it has one, and the rows from there on."""

    @abstractmethod
    def write_checkpoint(self, conversation_id: str, position: int, text: str) -> Future[None]:
        """Replace the checkpoint. Only the holder of the lease may do this."""

    @abstractmethod
    def summaries(self, selection: Selection) -> list[Summary]:
        """The conversations, the latest first."""

    @abstractmethod
    def notes(self, conversation_id: str) -> str | None:
        """What `set_notes` stored."""

    @abstractmethod
    def set_notes(self, conversation_id: str, text: str) -> None:
        """Keep a text beside a conversation, which is listed as "new" if it has no records."""

    @abstractmethod
    def delete(self, conversation_id: str) -> bool:
        """Replace a leased conversation with a tombstone, and return whether it was there."""

    @abstractmethod
    def delete_older_than(self, cutoff: float, unfinished: bool) -> int:
        """As `delete`, for those that nobody has leased and that last changed before this Unix time."""

    @abstractmethod
    def tombstones(self) -> list[bytes]:
        """The `id_hash` of every conversation that was deleted."""

    @abstractmethod
    def add_tombstones(self, hashes: Sequence[bytes]) -> None:
        """Take in another store's `tombstones`."""

    def _in_sequence(self, conversation_id: str, rows: Iterable[NumberedRow], start: int) -> list[Row]:
        found = []
        for expected, (position, at, text) in enumerate(rows, start):
            if position != expected:
                raise corrupt(self, conversation_id, "a record is missing")
            found.append((at, text))
        return found

    def _split_at_checkpoint(
        self, conversation_id: str, rows: list[NumberedRow]
    ) -> tuple[str | None, list[Row]]:
        """In the checkpoint's row, its own position stands in place of a time."""
        if not rows or rows[0][0] != CHECKPOINT:
            return None, self._in_sequence(conversation_id, rows, 0)
        _, start, text = rows[0]
        return text, self._in_sequence(conversation_id, rows[1:], int(start))

    def _not_at(self, conversation_id: str, start: int, length: int) -> JournalError:
        """The error for a batch that does not go on from the `length` records that are stored."""
        if length < start:
            return JournalError(f"conversation {conversation_id!r} has been deleted from {self!r}")
        return JournalError(
            f"conversation {conversation_id!r} in {self!r} has been changed, or deleted and begun anew, "
            "since it was read"
        )


def corrupt(journal: JournalBackend, conversation_id: str, cause: object) -> JournalError:
    """The error for records that cannot be read, or that make no valid history."""
    return JournalError(f"conversation {conversation_id!r} in {journal!r} is corrupt: {cause}")


def id_hash(conversation_id: str) -> bytes:
    """All that a tombstone keeps."""
    return blake2b(conversation_id.encode(), digest_size=16).digest()
