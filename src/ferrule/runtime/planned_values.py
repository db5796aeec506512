"""Puts a plan's values through a tool's own validation, so that they compare with a call's."""

from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_core import to_json

from ferrule.core.records import JsonObject
from ferrule.json_values import KeyPath
from ferrule.runtime.calls.values import Values, values_as_json
from ferrule.tools.tool import Tool


class _Validated(NamedTuple):
    """One parameter's value, as the function would get it and as JSON."""

    value: Any
    as_json: Any


class PlannedValues:
    """For one tool. Each parameter is validated by itself, so what is learnt serves all of a run's calls."""

    def __init__(self, tool: Tool) -> None:
        self._tool = tool
        self._known: dict[tuple[str, bytes], _Validated | None] = {}

    def spellings(self, arguments: JsonObject, values: Values, path: KeyPath, planned: Any) -> list[Any]:
        """What `planned` becomes at `path` of a valid call, alone or as one element of a list."""
        if not self._tool.signature:
            return []
        parameter, inner = path[0], path[1:]
        alone = self._at(arguments, values, parameter, inner, planned)
        in_lists = self._at(arguments, values, parameter, inner, [planned])
        return alone + [each[0] for each in in_lists if isinstance(each, list) and len(each) == 1]

    def _at(
        self, arguments: JsonObject, values: Values, parameter: str, inner: KeyPath, planned: Any
    ) -> list[Any]:
        given = _with_value(arguments.get(parameter), inner, planned)
        key = parameter, to_json(given)
        if key not in self._known:
            self._known[key] = self._validate(arguments | {parameter: given}, parameter)
        found = self._known[key]
        if found is None:
            return []
        as_json = found.as_json
        with suppress(Exception):  # a type may refuse to be compared, as an array does
            # Equal values may differ as JSON, as Decimal("5") and Decimal("5.00") do.
            if found.value == self._tool.by_schema_name(values)[parameter]:
                as_json = _parameter_as_json(self._tool, arguments, values, parameter)
        return _values_at(as_json, inner)

    def _validate(self, arguments: JsonObject, parameter: str) -> _Validated | None:
        tool = self._tool
        try:
            arguments, values = tool.validate(to_json(arguments).decode())
            as_json = _parameter_as_json(tool, arguments, values, parameter)
            return _Validated(tool.by_schema_name(values)[parameter], as_json)
        except Exception:  # the planned value is not valid there, so it is no spelling of the call's
            return None


def given_values(arguments: Any, values: Any) -> Any:
    """The validated values of what the model gave. A default is the developer's choice."""
    if isinstance(arguments, dict) and isinstance(values, dict):
        kept = {key: given_values(arguments[key], value) for key, value in values.items() if key in arguments}
        is_renamed = len(kept) < len(arguments)  # as by a validator, so nothing can be told from a default
        return values if is_renamed else kept
    if isinstance(arguments, list) and isinstance(values, list) and len(arguments) == len(values):
        return list(map(given_values, arguments, values))
    return values


def _parameter_as_json(tool: Tool, arguments: JsonObject, values: Values, parameter: str) -> Any:
    return given_values(arguments[parameter], values_as_json(tool, arguments, values)[parameter])


def _with_value(given: Any, path: KeyPath, value: Any) -> Any:
    """A copy of `given` that has `value` at the path. Of a list on the way, one element is enough."""
    if not path:
        return value
    if isinstance(given, list):
        return [_with_value(item, path, value) for item in given[:1]]
    members = given if isinstance(given, dict) else {}
    return members | {path[0]: _with_value(members.get(path[0]), path[1:], value)}


def _values_at(value: Any, path: KeyPath) -> list[Any]:
    if not path:
        return [value]
    if isinstance(value, list):
        return [found for item in value for found in _values_at(item, path)]
    if isinstance(value, dict) and path[0] in value:
        return _values_at(value[path[0]], path[1:])
    return []
