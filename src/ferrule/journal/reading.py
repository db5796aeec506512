"""Turns a conversation's stored rows into records, and those into a transcript."""

from collections.abc import Iterable, Sequence

from ferrule.core.checkpoint import BEGINNING, Checkpoint
from ferrule.core.records import Record
from ferrule.core.transcript import Transcript
from ferrule.journal import checkpoints, codec
from ferrule.journal.backend import JournalBackend, Row
from ferrule.journal.store import corrupt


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
    checkpoint = BEGINNING if text is None else checkpoints.decode(text)
    if checkpoint is None:
        return None
    transcript = folded(journal, conversation_id, rows, checkpoint)
    return transcript if transcript.view.is_whole else None
