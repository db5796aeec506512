"""Turns Python types into the JSON Schema that the model sees and that arguments are held to."""

from collections.abc import Iterator
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from ferrule.core.records import JsonObject

_MAPS = ("properties", "$defs", "definitions", "patternProperties")
_NESTED = (
    *("items", "prefixItems", "additionalProperties", "propertyNames", "contains"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
)


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value

    def decimal_schema(self, schema: Any) -> JsonObject:
        # The mark tells the argument reader to keep every digit, which a float would not.
        generated = super().decimal_schema(schema)
        for option in generated.get("anyOf", ()):
            if option.get("type") == "string":
                option["format"] = "decimal"
        return generated


def schema_of(adapter: TypeAdapter[Any], by_alias: bool = True) -> JsonObject:
    """The type's schema without titles, and with objects closed: a misspelt key is an error."""
    schema = adapter.json_schema(by_alias=by_alias, schema_generator=_Generator)
    for node in subschemas(schema):
        node.pop("title", None)
        if "properties" in node:
            node.setdefault("additionalProperties", False)
    return schema


def subschemas(schema: Any) -> Iterator[JsonObject]:
    """Every schema in a schema, itself first. Defaults and examples are data, and are left out."""
    if isinstance(schema, list):
        for member in schema:
            yield from subschemas(member)
    elif isinstance(schema, dict):
        yield schema
        for keyword, value in schema.items():
            if keyword in _NESTED:
                yield from subschemas(value)
            elif keyword in _MAPS and isinstance(value, dict):
                yield from subschemas(list(value.values()))
