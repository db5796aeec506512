"""The stored form of a `Checkpoint`. It is only a short cut, so one that cannot be read is passed over."""

from dataclasses import fields
from typing import Any

from pydantic_core import from_json, to_json

from ferrule.core.checkpoint import Checkpoint, Grant
from ferrule.journal import codec

_VERSION = 1


def encode(checkpoint: Checkpoint) -> str:
    """The checkpoint as JSON. The records in it have their usual form."""
    stored = {field.name: getattr(checkpoint, field.name) for field in fields(Checkpoint)}
    stored["setup"] = _as_json(checkpoint.setup)
    stored["overrides"] = _as_json(checkpoint.overrides)
    stored["kept_prompts"] = [(index, n, _as_json(prompt)) for index, n, prompt in checkpoint.kept_prompts]
    stored["unknown_writes"] = [(tool, _as_json(checked)) for tool, checked in checkpoint.unknown_writes]
    return to_json({"version": _VERSION, "checkpoint": stored}).decode()


def decode(text: str) -> Checkpoint | None:
    """None if the text is damaged, or of another version."""
    try:
        stored = from_json(text)
        return _from_fields(stored["checkpoint"]) if stored["version"] == _VERSION else None
    except (LookupError, TypeError, ValueError):
        return None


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
    frozen: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in given.items()
    }
    return Checkpoint(**frozen)


def _as_json(record: Any) -> Any:
    return None if record is None else from_json(codec.encode(record))


def _as_record(stored: Any) -> Any:
    return None if stored is None else codec.decode(stored)
