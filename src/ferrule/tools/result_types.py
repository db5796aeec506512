"""The JSON Schema of what a tool gives back, as a program receives it."""

from collections import abc
from types import GenericAlias
from typing import Any, get_args, get_origin

from pydantic import ConfigDict, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from ferrule.core.content import Image
from ferrule.core.records import JsonObject
from ferrule.json_schema import resolve
from ferrule.tools.hints import return_hint, usable
from ferrule.tools.results import Fields
from ferrule.tools.tool import Tool

_LAZY = (abc.Iterator, abc.Generator, abc.AsyncIterator, abc.AsyncIterable, abc.AsyncGenerator)
_MOST_DEPTH = 20


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonObject:
        return {}

    def field_is_required(self, field: Any, total: bool) -> bool:
        """A default has been filled in by the time that a result is encoded."""
        return field["type"] != "typed-dict-field" or bool(field.get("required", total))


def result_schema(tool: Tool) -> JsonObject:
    """From the tool's return hint, less what `fields` leaves out. It is empty where nothing is known."""
    hint = tool.signature.returns if tool.signature else return_hint(tool.function, {})
    schema = _schema_of(hint)
    if tool.fields is None:
        return schema
    if schema.get("type") == "string":  # it is read as JSON
        return {}
    return _kept(schema, tool.fields, schema, 0) | {"$defs": schema.get("$defs", {})}


def _schema_of(hint: Any) -> JsonObject:
    if hint is Image:
        return {"type": "string"}
    if get_origin(hint) in _LAZY:
        hint = GenericAlias(list, next(iter(get_args(hint)), Any))
    try:
        # In a tuple, since pydantic takes no config for a bare model or dataclass.
        in_tuple: Any = GenericAlias(tuple, usable(hint))
        adapter: TypeAdapter[Any] = TypeAdapter(in_tuple, config=ConfigDict(arbitrary_types_allowed=True))
        wrapped = adapter.json_schema(mode="serialization", schema_generator=_Generator)
    except Exception:  # a hint can be anything, and running does not depend on it
        return {}
    schema: JsonObject = wrapped["prefixItems"][0]
    return schema | {"$defs": wrapped["$defs"]} if "$defs" in wrapped else schema


def _kept(schema: Any, fields: Fields | None, root: JsonObject, depth: int) -> JsonObject:
    if not isinstance(schema, dict) or depth > _MOST_DEPTH:
        return {}
    if fields is None:
        return schema
    if "$ref" in schema:
        return _kept(resolve(root, schema["$ref"]), fields, root, depth + 1)
    kept = dict(schema)
    if "anyOf" in schema:
        kept["anyOf"] = [_kept(option, fields, root, depth + 1) for option in schema["anyOf"]]
    if "items" in schema:
        kept["items"] = _kept(schema["items"], fields, root, depth + 1)
    if "properties" in schema:
        listed = schema["properties"].items()
        kept["properties"] = {
            name: _kept(inner, fields[name], root, depth + 1) for name, inner in listed if name in fields
        }
    return kept
