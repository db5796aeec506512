"""A call's validated values as JSON, and the way back from that JSON to values that can run.

Arguments are what the model wrote. Values are what the function gets, after defaults and validators, and
those can change: with a deploy, or because a validator resolves "latest". A person approves values, so those
are what must run, however much later.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from ferrule.core.records import Checked, JsonObject
from ferrule.json_schema import resolve
from ferrule.runtime.calls.pinning import MASK, pinned_arguments, restored_value, without_order
from ferrule.runtime.config import NestingFunction
from ferrule.secrets import is_secret_name
from ferrule.tools.tool import Tool

Values = dict[str, Any]

_PLAIN_TYPES = frozenset({str, int, bool})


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
        makes_calls=isinstance(tool.function, NestingFunction),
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
            shown[key] = MASK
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
    for arguments in (pinned_arguments(checked.arguments, now, wanted), checked.arguments):
        with suppress(Exception):  # whatever a validator makes of it, the call is then held again
            values = _restored_values(tool, checked, arguments, wanted)
            if without_order(_as_recorded(tool, checked, values)) == without_order(wanted):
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


def _restored_values(tool: Tool, checked: Checked, arguments: JsonObject, wanted: JsonObject) -> Values:
    valid, values = tool.validate(to_json(arguments).decode())
    again = tool.convert(valid)
    now = _as_recorded(tool, checked, values)
    for name, shown_as in zip(values, tool.by_schema_name(values), strict=True):
        values[name] = restored_value(values[name], again[name], now.get(shown_as), wanted.get(shown_as))
    return values
