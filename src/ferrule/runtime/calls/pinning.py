"""Two ways to make a value come out as it was recorded, when validation now gives another.

`pinned_arguments` passes the recorded JSON in, which settles a changed default or a resolved name.
`restored_value` mends what comes out, for the parts that no argument can settle. Throughout, `now` is the
JSON of today's value, and `wanted` is the recorded JSON.
"""

import dataclasses
import json
from collections.abc import Iterable
from copy import copy
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_json

MASK = "**********"  # stands for a secret in JSON, as it does for pydantic's SecretStr


def pinned_arguments(given: Any, now: Any, wanted: Any) -> Any:
    """The arguments, with `wanted` in those places where they now come out differently.

    The other places stay as they were given, since JSON does not hold every value: a secret's is masked.
    """
    if now == wanted and given is not None:
        return given
    parts = (given, now, wanted)
    if all(isinstance(part, list) and len(part) == len(given) for part in parts):
        if without_order(now) == without_order(wanted):
            return given
        return list(map(pinned_arguments, given, now, wanted))
    if not all(isinstance(part, dict) for part in parts):
        return given if MASK in _as_text(wanted) else wanted
    pinned = dict(given)
    for key, value in wanted.items():
        if key not in now or now[key] != value:
            pinned[key] = pinned_arguments(given.get(key), now.get(key), value)
    return pinned


def restored_value(value: Any, again: Any, now: Any, wanted: Any) -> Any:
    """`value`, with the recorded parts in place of those that validation does not give twice.

    Those are a time or a random id that a validator adds, which differ in `again`, and the order of a list
    that was made from a set. Raises if the two have different shapes.
    """
    if now == wanted or isinstance(value, set | frozenset):
        return value
    if type(value) in (list, tuple):
        if sorted(map(_as_text, now)) == sorted(map(_as_text, wanted)):
            return type(value)(_reordered(value, now, wanted))
        parts = zip(value, again, now, wanted, strict=True)
        return type(value)(restored_value(*part) for part in parts)
    if isinstance(value, dict):
        return {key: restored_value(value[key], again[key], now.get(key), wanted.get(key)) for key in value}
    fields = _fields_of(value)
    if fields:
        restored = copy(value)
        for name, key in fields.items():
            field = restored_value(getattr(value, name), getattr(again, name), now.get(key), wanted.get(key))
            object.__setattr__(restored, name, field)  # it may be frozen
        return restored
    if value != again:
        return TypeAdapter(type(value)).validate_json(to_json(wanted))
    return value


def _reordered(items: Iterable[Any], now: list[Any], wanted: list[Any]) -> list[Any]:
    by_text: dict[str, list[Any]] = {}
    for item, shown in zip(items, now, strict=True):
        by_text.setdefault(_as_text(shown), []).append(item)
    return [by_text[_as_text(shown)].pop(0) for shown in wanted]


def _fields_of(value: Any) -> dict[str, str]:
    """The attributes of a model or a dataclass, each with its key in JSON."""
    if isinstance(value, BaseModel):
        return {name: field.serialization_alias or name for name, field in type(value).model_fields.items()}
    if dataclasses.is_dataclass(value):
        return {field.name: field.name for field in dataclasses.fields(value)}
    return {}


def without_order(value: Any) -> Any:
    """For comparing JSON in which any list may stand for a set."""
    if isinstance(value, dict):
        return {key: without_order(item) for key, item in value.items()}
    if isinstance(value, list):
        return sorted(map(without_order, value), key=_as_text)
    return value


def _as_text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
