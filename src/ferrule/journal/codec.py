"""The stored form of records: for the journal, for dumps, and in Temporal's histories.

A record is a JSON object with one key, its tag: `{"Reply": {...}}`. An image is `{"image": base64}`.

Format 2 added five kinds of record and some fields, so a format 1 record is also a valid format 2 one. A tag
or a field that is not known here is refused: it may say something that must not be ignored.
"""

from base64 import b64decode
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from ferrule.core import records
from ferrule.core.content import Image
from ferrule.core.records import Nested, Record

TimedRecord = tuple[float, Record]  # with its Unix time

DUMP_VERSION = 2
_FORMAT = "ferrule.conversation"
_UNKNOWN_FIELD = "a {tag} record has the unknown field `{name}`: upgrade ferrule"

# The tags are stored, so they stay as they are if a class is renamed.
_KINDS: dict[str, Any] = {
    "Owner": records.Owner,
    "Setup": records.Setup,
    "Overrides": records.Overrides,
    "Prompt": records.Prompt,
    "Reply": records.Reply,
    "Planned": records.Planned,
    "Program": records.Program,
    "Opened": records.Opened,
    "Checked": records.Checked,
    "Approved": records.Approved,
    "Started": records.Started,
    "Interrupted": records.Interrupted,
    "Result": records.Result,
    "Correction": records.Correction,
    "Pruned": records.Pruned,
    "Overflowed": records.Overflowed,
    "LimitReached": records.LimitReached,
    "Ended": records.Ended,
    "Nested": records.Nested,
}
_TAGS = {kind: tag for tag, kind in _KINDS.items()}

# These are left out where they have their defaults. So a format 1 record encodes to the size that it had,
# which the replay of a Temporal history depends on.
_ADDED_IN_FORMAT_2 = {
    "Setup": ("follows_agent",),
    "Checked": (
        "key",
        "resolved",
        "idempotent",
        "can_remember",
        "keeps_approval",
        "use",
        "asked_for",
        "origins",
        "cleared_by",
        "makes_calls",
    ),
    "Approved": ("by", "at"),
    "Reply": ("shown",),
    "Result": (
        "is_json",
        "trusted_fields",
        "private_fields",
        "choice_fields",
        "took_effect",
        "denied_by",
        "denied_at",
        "is_incomplete",
    ),
    "Correction": ("empty",),
    "Pruned": ("prompts_left_out", "earlier_prompt_chars", "latest_prompt_chars", "withheld"),
}
_OPTIONAL = {
    tag: {field.name: field.default for field in fields(_KINDS[tag]) if field.name in names}
    for tag, names in _ADDED_IN_FORMAT_2.items()
}


@dataclass(frozen=True, slots=True)
class Dump:
    """A conversation outside any journal. `has_journal` says that some journal, or Temporal, also has it."""

    id: str
    records: list[Record]
    has_journal: bool


def encode(record: Record) -> bytes:
    """A record as JSON."""
    if isinstance(record, Nested):
        return b'{"Nested":{"call_id":%b,"record":%b}}' % (to_json(record.call_id), encode(record.record))
    tag = _TAGS[type(record)]
    unset = {name for name, default in _OPTIONAL.get(tag, {}).items() if getattr(record, name) == default}
    body = to_json(record, exclude=unset or None, fallback=lambda image: {"image": image.base64})
    return b'{"%b":%b}' % (tag.encode(), body)


def decode(stored: Any) -> Record:
    """A record from its parsed JSON, which this may change. Raises ValueError."""
    try:
        ((tag, body),) = stored.items()
        if tag == "Nested":
            call_id, inner = str(body.pop("call_id")), body.pop("record")
        else:
            return _decode_fields(tag, body)
    except ValidationError as error:
        raise ValueError(_explain(tag, error)) from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ValueError("a record is of no known kind; a newer ferrule may have written it") from None
    if body:
        raise ValueError(_UNKNOWN_FIELD.format(tag=tag, name=min(body)))
    return Nested(call_id, decode(inner))


def encode_record(record: Record) -> str:
    """A record as one line of JSON, as a journal stores it."""
    return encode(record).decode()


def decode_record(text: str | bytes) -> Record:
    """The inverse of `encode_record`. Raises ValueError for text that is damaged, or from a newer ferrule."""
    return decode(from_json(text))


def same(one: Record, other: Record) -> bool:
    """Whether two records say the same, whatever the order of keys, which a JSON column may change."""
    first, second = encode(one), encode(other)
    return first == second or bool(from_json(first) == from_json(second))


def dump(conversation_id: str, history: Iterable[Record], has_journal: bool = False) -> str:
    """A conversation as JSON text, for `load`. See `Dump` for `has_journal`."""
    head = {"format": _FORMAT, "version": DUMP_VERSION, "id": conversation_id, "has_journal": has_journal}
    open_head = to_json(head).removesuffix(b"}")
    return (open_head + b',"records":[' + b",".join(map(encode, history)) + b"]}").decode()


def load(text: str | bytes) -> Dump:
    """Read a dump of any version so far. Raises ValueError."""
    try:
        stored = from_json(text.removeprefix("\ufeff") if isinstance(text, str) else text.decode("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"it is not JSON: {error}") from None
    if not isinstance(stored, dict) or stored.get("format") != _FORMAT:
        raise ValueError("it was not made by Conversation.dump()")
    version = stored.get("version")
    if version not in (1, DUMP_VERSION):
        raise ValueError(f"it has format version {version!r}, not {DUMP_VERSION}: upgrade ferrule")
    if not isinstance(stored.get("id"), str) or not isinstance(stored.get("records"), list):
        raise ValueError("its id or its records are missing")
    has_journal = version != 1 and stored.get("has_journal") is not False  # version 1 does not say
    return Dump(stored["id"], [decode(record) for record in stored["records"]], has_journal)


def _decode_fields(tag: str, body: Any) -> Record:
    for key in ("parts", "images"):
        if key in body:
            body[key] = [_decode_part(part) for part in body[key]]
    record: Record = _adapter(tag).validate_python([body])[0]
    return record


def _decode_part(part: Any) -> Any:
    if isinstance(part, dict) and "image" in part:
        return Image(b64decode(part["image"]))
    return part


def _explain(tag: str, error: ValidationError) -> str:
    problem = error.errors(include_input=False)[0]
    place = ".".join(map(str, problem["loc"][1:]))
    if problem["type"] == "unexpected_keyword_argument":
        return _UNKNOWN_FIELD.format(tag=tag, name=place)
    return f"a {tag} record has a bad `{place}`: {problem['msg']}"


@cache
def _adapter(tag: str) -> TypeAdapter[Any]:
    # In a list, since pydantic takes no config for a bare dataclass.
    config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")
    return TypeAdapter(list[_KINDS[tag]], config=config)  # type: ignore[valid-type]
