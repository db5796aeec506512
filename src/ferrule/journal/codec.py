"""The stored form of records, for the journal and for dumps."""

from base64 import b64decode
from collections.abc import Iterable
from functools import cache
from typing import Any, get_args

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from ferrule.core.content import Image
from ferrule.core.records import Nested, Record

VERSION = 1
_FORMAT = "ferrule.conversation"
_KINDS: dict[str, Any] = {kind.__name__: kind for kind in get_args(Record)}


def encode(record: Record) -> bytes:
    """`{"Reply": {...}}`. An image is `{"image": base64}`."""
    return to_json(_tagged(record), fallback=lambda image: {"image": image.base64})


def _tagged(record: Record) -> dict[str, Any]:
    if isinstance(record, Nested):
        return {"Nested": {"call_id": record.call_id, "record": _tagged(record.record)}}
    return {type(record).__name__: record}


def decode(stored: Any) -> Record:
    """From parsed JSON. Raises ValueError."""
    try:
        ((kind, fields),) = stored.items()
        if kind == "Nested":
            return Nested(str(fields["call_id"]), decode(fields["record"]))
        for key in ("parts", "images"):
            if key in fields:
                fields[key] = [_part(part) for part in fields[key]]
        record: Record = _adapter(kind).validate_python([fields])[0]
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        place = ".".join(map(str, problem["loc"][1:]))
        raise ValueError(f"a {kind} record has a bad `{place}`: {problem['msg']}") from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ValueError("a record is of no known kind") from None
    return record


def same(one: Record, other: Record) -> bool:
    """Whatever the order of keys, which a database's JSON column may change."""
    first, second = encode(one), encode(other)
    return first == second or bool(from_json(first) == from_json(second))


def dump(conversation_id: str, records: Iterable[Record]) -> str:
    head = to_json({"format": _FORMAT, "version": VERSION, "id": conversation_id})
    return (head[:-1] + b',"records":[' + b",".join(map(encode, records)) + b"]}").decode()


def load(text: str | bytes) -> tuple[str, list[Record]]:
    """A dump's conversation id and records. Raises ValueError."""
    try:
        stored = from_json(text.removeprefix("\ufeff") if isinstance(text, str) else text.decode("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"it is not JSON: {error}") from None
    if not isinstance(stored, dict) or stored.get("format") != _FORMAT:
        raise ValueError("it was not made by Conversation.dump()")
    if stored.get("version") != VERSION:
        raise ValueError(f"it has format version {stored.get('version')!r}, not {VERSION}: upgrade ferrule")
    if not isinstance(stored.get("id"), str) or not isinstance(stored.get("records"), list):
        raise ValueError("its id or its records are missing")
    return stored["id"], [decode(record) for record in stored["records"]]


def _part(part: Any) -> Any:
    return Image(b64decode(part["image"])) if isinstance(part, dict) and "image" in part else part


@cache
def _adapter(kind: str) -> TypeAdapter[Any]:
    # In a list, since pydantic takes no config for a bare dataclass.
    return TypeAdapter(list[_KINDS[kind]], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[valid-type]
