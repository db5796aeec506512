"""A call's validated values as JSON, and the way back from that JSON to values that can run.

Arguments are what the model wrote. Values are what the function gets, after defaults and validators, and
those can change: with a deploy, or because a validator resolves "latest". A person approves values, so those
are what must run, however much later.
"""

import dataclasses
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_json, to_jsonable_python

from ferrule.core.records import Checked, JsonObject
from ferrule.json_schema import resolve
from ferrule.secrets import is_secret_name
from ferrule.tools.tool import Tool

Values = dict[str, Any]

_PLAIN_TYPES = frozenset({str, int, bool})
_MASK = "**********"  # as pydantic shows a SecretStr


def checked_record(
    call_id: str,
    tool: Tool,
    arguments: JsonObject,
    values: Values,
    key: str,
    proposed: JsonObject | None = None,
) -> Checked:
    """The record of a valid call, before any rule has been applied. Raises Invalid for too many locks."""
    locks = tool.lock_names(values)
    if tool.effect == "read":
        return Checked(call_id, arguments, "read", locks, proposed, key=key)
    return Checked(
        call_id,
        arguments,
        tool.effect,
        locks,
        proposed,
        key=key,
        resolved=resolved_values(arguments, values_as_json(tool, arguments, values)),
        idempotent=tool.idempotent,
    )


def resolved_values(arguments: JsonObject, shown: JsonObject) -> JsonObject:
    """Those of the `shown` values that are not simply the arguments."""
    return {name: value for name, value in shown.items() if name not in arguments or arguments[name] != value}


def values_as_json(tool: Tool, arguments: JsonObject, values: Values) -> JsonObject:
    """The values that will run, defaults included, but for a default that is a secret or has no JSON form."""
    if not tool.signature:
        filled: JsonObject = _with_defaults(arguments, tool.schema, root=tool.schema)
        return filled
    shown = {}
    for name, value in tool.by_schema_name(values).items():
        if name not in arguments and not _is_shown_default(tool, arguments, name, value):
            continue
        if type(value) in _PLAIN_TYPES:
            shown[name] = value
            continue
        try:
            dumped = to_jsonable_python(value, inf_nan_mode="strings")
        except ValueError:
            if name in arguments:
                shown[name] = arguments[name]
        else:
            shown[name] = _as_shown(dumped, arguments.get(name), partial(_is_credential, tool, arguments))
    return shown if shown.keys() >= arguments.keys() else arguments | shown


def _is_shown_default(tool: Tool, arguments: JsonObject, name: str, value: Any) -> bool:
    if "default" in tool.schema["properties"].get(name, ()):
        return True
    # The schema leaves out a default that is a secret, an empty *args, or made by a factory.
    return value != () and not _is_credential(tool, arguments, name, value)


def _is_credential(tool: Tool, arguments: JsonObject, name: str, default: Any) -> bool:
    """Whether a default must stay out of the records.

    One that the schema shows is no secret. Nor is one that is made anew for each call, such as an
    idempotency key, and that must be recorded for every attempt to have the same.
    """
    if not is_secret_name(name):
        return False
    text = to_json(default, fallback=repr)
    if b'"default":' + text in to_json(tool.schema):
        return False
    return text in to_json(tool.convert(arguments), fallback=repr)


def _with_defaults(value: Any, schema: Any, root: JsonObject) -> Any:
    """A JSON definition's defaults are filled in by whatever is behind it."""
    if isinstance(schema, dict) and isinstance(schema.get("$ref"), str):
        schema = resolve(root, schema["$ref"])
    if not isinstance(schema, dict):
        return value
    if isinstance(value, list):
        return [_with_defaults(item, schema.get("items"), root) for item in value]
    if not isinstance(value, dict):
        return value
    filled = dict(value)
    for name, inner in schema.get("properties", {}).items():
        if name in value:
            filled[name] = _with_defaults(value[name], inner, root)
        elif isinstance(inner, dict) and "default" in inner:
            filled[name] = inner["default"]
    return filled


def _as_shown(dumped: Any, sent: Any, is_credential: Callable[[str, Any], bool]) -> Any:
    """A value's JSON, with any credential that a default supplied masked.

    What a type takes in but leaves out of its JSON is put back, so that no person or guard misses it.
    """
    if isinstance(dumped, list) and isinstance(sent, list) and len(dumped) == len(sent):
        return [_as_shown(item, given, is_credential) for item, given in zip(dumped, sent, strict=True)]
    if sent is None:
        sent = {}
    if not (isinstance(dumped, dict) and isinstance(sent, dict)):
        return dumped
    shown = dict(dumped)
    for key, value in dumped.items():
        if key not in sent and isinstance(value, str) and is_credential(key, value):
            shown[key] = _MASK
        else:
            shown[key] = _as_shown(value, sent.get(key), is_credential)
    return shown | {key: value for key, value in sent.items() if key not in shown}


def recorded_values(tool: Tool, checked: Checked, fresh: Values) -> Values | None:
    """The values that `checked` recorded, ready to run, or None if today's code cannot give them.

    `fresh` are what its arguments validate to now. Where those differ from the record, the recorded JSON is
    passed explicitly. What validation makes anew each time is put back, and the outcome is compared again.
    """
    wanted = checked.values
    if wanted is None:
        return fresh
    now = _as_recorded(tool, checked, fresh)
    if now == wanted:
        return fresh
    for arguments in (_pin(checked.arguments, now, wanted), checked.arguments):
        with suppress(Exception):  # whatever a validator makes of it, the call is then held again
            values = _restored_values(tool, checked, arguments, wanted)
            if _without_order(_as_recorded(tool, checked, values)) == _without_order(wanted):
                return values
    return None


def _as_recorded(tool: Tool, checked: Checked, values: Values) -> JsonObject:
    shown = values_as_json(tool, checked.arguments if tool.signature else values, values)
    if checked.key or checked.shown is None:
        return shown
    # Format 1 showed only the defaults that a Python tool's schema holds.
    properties = tool.schema.get("properties", {}) if tool.signature else {}
    return {
        name: value
        for name, value in shown.items()
        if name in checked.shown or "default" in properties.get(name, ())
    }


def _pin(given: Any, now: Any, wanted: Any) -> Any:
    """The arguments, with `wanted` in those places where they now come out differently.

    The other places stay as they were given, since JSON does not hold every value: a secret's is masked.
    """
    if now == wanted and given is not None:
        return given
    parts = (given, now, wanted)
    if all(isinstance(part, list) and len(part) == len(given) for part in parts):
        if _without_order(now) == _without_order(wanted):
            return given
        return list(map(_pin, given, now, wanted))
    if not all(isinstance(part, dict) for part in parts):
        return given if _MASK in _as_text(wanted) else wanted
    pinned = dict(given)
    for key, value in wanted.items():
        if key not in now or now[key] != value:
            pinned[key] = _pin(given.get(key), now.get(key), value)
    return pinned


def _restored_values(tool: Tool, checked: Checked, arguments: JsonObject, wanted: JsonObject) -> Values:
    valid, values = tool.validate(to_json(arguments).decode())
    again = tool.convert(valid)
    now = _as_recorded(tool, checked, values)
    for name, shown_as in zip(values, tool.by_schema_name(values), strict=True):
        values[name] = _restored(values[name], again[name], now.get(shown_as), wanted.get(shown_as))
    return values


def _restored(value: Any, again: Any, now: Any, wanted: Any) -> Any:
    """`value`, with the recorded parts in place of those that validation does not give twice.

    Those are a time or a random id that a validator adds, which differ in `again`, and the order of a list
    that was made from a set. `now` is the JSON of `value`, and `wanted` the recorded JSON.
    """
    if now == wanted or isinstance(value, set | frozenset):
        return value
    if type(value) in (list, tuple):
        if sorted(map(_as_text, now)) == sorted(map(_as_text, wanted)):
            return type(value)(_reordered(value, now, wanted))
        parts = zip(value, again, now, wanted, strict=True)
        return type(value)(_restored(*part) for part in parts)
    if isinstance(value, dict):
        return {key: _restored(value[key], again[key], now.get(key), wanted.get(key)) for key in value}
    if fields := _fields_of(value):
        restored = copy(value)
        for name, key in fields.items():
            field = _restored(getattr(value, name), getattr(again, name), now.get(key), wanted.get(key))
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


def _without_order(value: Any) -> Any:
    """For comparing JSON in which any list may stand for a set."""
    if isinstance(value, dict):
        return {key: _without_order(item) for key, item in value.items()}
    if isinstance(value, list):
        return sorted(map(_without_order, value), key=_as_text)
    return value


def _as_text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
