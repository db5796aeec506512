"""Turns a conversation's stored rows into records, and those into a transcript."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from ferrule.core.checkpoint import BEGINNING, Checkpoint
from ferrule.core.records import Prompt, Record
from ferrule.core.transcript import Transcript
from ferrule.errors import JournalError
from ferrule.journal import checkpoints, codec
from ferrule.journal.backend import JournalBackend, Row
from ferrule.journal.store import corrupt
from ferrule.threads import in_thread

T = TypeVar("T")

_ROWS_WORTH_A_THREAD = 200


def decoded(journal: JournalBackend, conversation_id: str, rows: Iterable[Row]) -> list[Record]:
    """Raises JournalError for a row that is no record."""
    try:
        return [codec.decode_record(text) for _, text in rows]
    except (TypeError, ValueError) as error:
        raise corrupt(journal, conversation_id, error) from None


def folded(
    journal: JournalBackend, conversation_id: str, rows: Sequence[Row], checkpoint: Checkpoint = BEGINNING
) -> Transcript:
    """Raises JournalError if the rows are no valid history."""
    try:
        return Transcript(decoded(journal, conversation_id, rows), checkpoint=checkpoint)
    except ValueError as error:
        raise corrupt(journal, conversation_id, error) from None


def folded_from_checkpoint(
    journal: JournalBackend, conversation_id: str, text: str | None, rows: Sequence[Row]
) -> Transcript | None:
    """For what `Store.read_from_checkpoint` gave. None if the conversation must be read whole after all."""
    if text is None:
        return folded(journal, conversation_id, rows)
    checkpoint = checkpoints.decode(text)
    if checkpoint is None:
        return None
    try:
        transcript = folded(journal, conversation_id, rows, checkpoint)
    except JournalError:  # if a record is at fault, the whole read will say so
        return None
    return transcript if transcript.view.is_whole and isinstance(transcript.records[0], Prompt) else None


async def aside(rows: int, function: Callable[..., T], *arguments: object) -> T:
    """Work on many rows would hold up the event loop, and for a few a thread costs more than it saves."""
    work = partial(function, *arguments)
    return await in_thread(work) if rows >= _ROWS_WORTH_A_THREAD else work()
