"""Stores a conversation's `Checkpoint`. It is only a short cut, so one that cannot be read is passed over.

The stored form is a version, a checksum and JSON. Damage that left valid JSON could otherwise lift a
restriction without anyone noticing.
"""

import logging
from dataclasses import fields
from typing import Any
from zlib import crc32

from pydantic_core import from_json, to_json

from ferrule.core.checkpoint import BEGINNING, Checkpoint, Grant
from ferrule.core.checkpointing import checkpoint_after, summarised_prompts
from ferrule.core.guard.earlier import Earlier
from ferrule.core.transcript import Transcript
from ferrule.journal import codec
from ferrule.journal.backend import settled
from ferrule.journal.store import Store
from ferrule.threads import in_thread

logger = logging.getLogger("ferrule")

_VERSION = 1


class CheckpointWriter:
    """Moves one conversation's checkpoint on."""

    def __init__(self, store: Store, conversation_id: str) -> None:
        self._store = store
        self._id = conversation_id
        self._written = BEGINNING

    async def advance(self, transcript: Transcript) -> None:
        """Write a new checkpoint if a summary allows one. Needs the lease, and every record saved."""
        latest = max(transcript.checkpoint, self._written, key=lambda each: each.position)
        prompts = summarised_prompts(transcript)
        if prompts <= latest.prompts:
            return
        try:
            checkpoint = await in_thread(lambda: checkpoint_after(transcript, prompts, latest))
            text = await in_thread(lambda: encode(checkpoint))
            await settled(self._store.write_checkpoint(self._id, checkpoint.position, text))
        except Exception as error:  # every record is saved, so the run must not fail for this
            logger.warning("%s has no new checkpoint: %s", self._id, error)
        else:
            self._written = checkpoint


def encode(checkpoint: Checkpoint) -> str:
    """The checkpoint as text. The records in it have their usual form."""
    stored = {field.name: getattr(checkpoint, field.name) for field in fields(Checkpoint)}
    stored["setup"] = _as_json(checkpoint.setup)
    stored["overrides"] = _as_json(checkpoint.overrides)
    stored["kept_prompts"] = [(index, n, _as_json(prompt)) for index, n, prompt in checkpoint.kept_prompts]
    stored["unknown_writes"] = [(tool, _as_json(checked)) for tool, checked in checkpoint.unknown_writes]
    body = to_json(stored)
    return f"{_heading(body)}\n{body.decode()}"


def decode(text: str) -> Checkpoint | None:
    """None if the text is damaged, or of another version."""
    try:
        heading, _, body = text.encode().partition(b"\n")
        return _from_fields(from_json(body)) if heading.decode() == _heading(body) else None
    except (AttributeError, LookupError, TypeError, ValueError):
        return None


def _heading(body: bytes) -> str:
    return f"{_VERSION} {crc32(body):08x}"


def _from_fields(stored: dict[str, Any]) -> Checkpoint:
    given = {field.name: stored[field.name] for field in fields(Checkpoint)}
    given["setup"] = _as_record(given["setup"])
    given["overrides"] = _as_record(given["overrides"])
    given["kept_prompts"] = [(index, n, _as_record(prompt)) for index, n, prompt in given["kept_prompts"]]
    given["unknown_writes"] = [(tool, _as_record(checked)) for tool, checked in given["unknown_writes"]]
    given["grants"] = [
        (tool, tuple(agents), Grant(grant["every_call"], set(grant["targets"])))
        for tool, agents, grant in given["grants"]
    ]
    given["held_tools"] = [tuple(pair) for pair in given["held_tools"]]
    given["evidence"] = Earlier(**_with_tuples(given["evidence"]))
    return Checkpoint(**_with_tuples(given))


def _with_tuples(given: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in given.items()}


def _as_json(record: Any) -> Any:
    return None if record is None else from_json(codec.encode(record))


def _as_record(stored: Any) -> Any:
    return None if stored is None else codec.decode(stored)
