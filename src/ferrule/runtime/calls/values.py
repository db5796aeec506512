"""A call's validated values as JSON, and the way back from that JSON to values that can run.

Arguments are what the model wrote. Values are what the function gets, after defaults and validators, and
those can change: with a deploy, or because a validator resolves "latest". A person approves values, so those
are what must run, however much later.
"""

from contextlib import suppress
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from ferrule.core.events import copy_of_json
from ferrule.core.records import Checked, JsonObject
from ferrule.core.repeats import agree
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
    )


def resolved_values(arguments: JsonObject, shown: JsonObject) -> JsonObject:
    """Those of the `shown` values that are not simply the arguments."""
    return {name: value for name, value in shown.items() if name not in arguments or arguments[name] != value}


def values_as_json(tool: Tool, arguments: JsonObject, values: Values) -> JsonObject:
    """The values that will run, defaults included, but for a default that is a secret or has no JSON form."""
    if not tool.signature:
        filled: JsonObject = _with_defaults(arguments, tool.schema)
        return filled
    shown = {}
    for name, value in tool.by_schema_name(values).items():
        if name not in arguments and not _is_shown_default(tool, name, value):
            continue
        if type(value) in _PLAIN_TYPES:
            shown[name] = value
            continue
        try:
            shown[name] = _with_omitted(
                to_jsonable_python(value, inf_nan_mode="strings"), arguments.get(name)
            )
        except ValueError:
            if name in arguments:
                shown[name] = arguments[name]
    return shown if shown.keys() >= arguments.keys() else arguments | shown


def _is_shown_default(tool: Tool, name: str, value: Any) -> bool:
    if "default" in tool.schema["properties"].get(name, ()):
        return True
    # The schema leaves out a default that is a secret, an empty *args, or made by a factory.
    return not is_secret_name(name) and value != ()


def _with_defaults(value: Any, schema: Any) -> Any:
    """A JSON definition's defaults are filled in by whatever is behind it."""
    if not (isinstance(value, dict) and isinstance(schema, dict)):
        return value
    filled = dict(value)
    for name, inner in schema.get("properties", {}).items():
        if name in value:
            filled[name] = _with_defaults(value[name], inner)
        elif isinstance(inner, dict) and "default" in inner:
            filled[name] = inner["default"]
    return filled


def _with_omitted(shown: Any, sent: Any) -> Any:
    """Puts back what a type takes in but leaves out of its JSON, so that no person or guard misses it."""
    if isinstance(shown, dict) and isinstance(sent, dict):
        for key, value in sent.items():
            shown[key] = _with_omitted(shown[key], value) if key in shown else value
    elif isinstance(shown, list) and isinstance(sent, list) and len(shown) == len(sent):
        shown[:] = map(_with_omitted, shown, sent)
    return shown


def recorded_values(tool: Tool, checked: Checked, fresh: Values) -> Values | None:
    """The values that `checked` recorded, ready to run, or None if today's code cannot give them.

    `fresh` are what its arguments validate to now. Where those differ from the record, the recorded JSON is
    passed explicitly, and the outcome is compared again.
    """
    wanted = checked.values
    if wanted is None:
        return fresh
    now = _as_recorded(tool, checked, fresh)
    if now == wanted:
        return fresh
    with suppress(Exception):  # whatever a validator makes of it, the call is then held again
        _, pinned = tool.validate(to_json(_pin(checked.arguments, now, wanted)).decode())
        if _as_recorded(tool, checked, pinned) == wanted:
            return pinned
        if pinned == fresh and agree(now, wanted):  # only the order of a set differs
            return fresh
    with suppress(Exception):
        stamped = _with_recorded_stamps(tool, checked, fresh, wanted)
        if _as_recorded(tool, checked, stamped) == wanted:
            return stamped
    return None


def _as_recorded(tool: Tool, checked: Checked, values: Values) -> JsonObject:
    shown = values_as_json(tool, checked.arguments, values)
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
    """The arguments, with `wanted` in those places where they now come out differently."""
    if not (isinstance(given, dict) and isinstance(now, dict) and isinstance(wanted, dict)):
        return wanted
    pinned = copy_of_json(given)
    for key, value in wanted.items():
        if key not in now or now[key] != value:
            pinned[key] = _pin(given.get(key), now.get(key), value)
    return pinned


def _with_recorded_stamps(tool: Tool, checked: Checked, fresh: Values, wanted: JsonObject) -> Values:
    """A validator that adds a time or a random id never gives a value twice, so take the recorded one."""
    again = tool.convert(checked.arguments)
    stamped = dict(fresh)
    for (name, value), schema_name in zip(fresh.items(), tool.by_schema_name(fresh), strict=True):
        recorded = wanted.get(schema_name)
        if value != again[name] and isinstance(value, str | int | float) and type(recorded) is type(value):
            stamped[name] = recorded
    return stamped
