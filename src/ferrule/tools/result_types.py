"""The JSON Schema of what a tool gives back, as a program receives it."""

from collections import abc
from types import GenericAlias
from typing import Any, get_args, get_origin

from pydantic import ConfigDict, TypeAdapter

from ferrule.core.content import Image
from ferrule.core.records import JsonObject
from ferrule.json_schema import resolve
from ferrule.tools.hints import return_hint, usable
from ferrule.tools.results import Fields
from ferrule.tools.schemas import OrderedGenerator
from ferrule.tools.tool import Tool

_LAZY = (abc.Iterator, abc.Generator, abc.AsyncIterator, abc.AsyncIterable, abc.AsyncGenerator)
_MOST_REFERENCES = 2


class _Generator(OrderedGenerator):
    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonObject:
        return {}

    def field_is_required(self, field: Any, total: bool) -> bool:
        """A default has been filled in by the time that a result is encoded."""
        return field["type"] != "typed-dict-field" or bool(field.get("required", total))


def result_schema(tool: Tool) -> JsonObject:
    """From its definition or its return hint, less what `fields` leaves out. Empty where nothing is known."""
    schema = tool.output_schema
    if schema is None:
        schema = _schema_of(tool.signature.returns if tool.signature else return_hint(tool.function, {}))
    if tool.fields is None:
        return schema
    if schema.get("type") == "string":  # it is read as JSON
        return {}
    definitions = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    return _kept(schema, tool.fields, schema, frozenset()) | definitions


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


def _kept(schema: Any, fields: Fields | None, root: JsonObject, followed: frozenset[str]) -> JsonObject:
    """`followed` has the references that led here since the last field, which a recursive list repeats."""
    if not isinstance(schema, dict):
        return {}
    if fields is None:
        return schema
    if isinstance(reference := schema.get("$ref"), str):
        if reference in followed or len(followed) > _MOST_REFERENCES:
            return {}
        return _kept(resolve(root, reference), fields, root, followed | {reference})
    kept = {"type": schema["type"]} if "type" in schema else {}
    if isinstance(options := schema.get("anyOf") or schema.get("oneOf"), list):
        kept["anyOf"] = [_kept(option, fields, root, followed) for option in options]
    if "items" in schema:
        kept["items"] = _kept(schema["items"], fields, root, followed)
    if isinstance(listed := schema.get("properties"), dict):
        kept["required"] = schema.get("required", [])
        kept["properties"] = {
            name: _kept(inner, fields[name], root, frozenset())
            for name, inner in listed.items()
            if name in fields
        }
    return kept
