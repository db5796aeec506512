"""Turns Python types into the JSON Schema that the model sees and that arguments are validated against."""

from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from ferrule.core.records import JsonObject
from ferrule.json_schema import subschemas


class OrderedGenerator(GenerateJsonSchema):
    """Makes a schema as its type declares it, and leaves out without a warning what JSON cannot hold."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        """Keep keys in the order in which they were declared."""
        return value


class _Generator(OrderedGenerator):
    def decimal_schema(self, schema: Any) -> JsonObject:
        """Mark a decimal, so that the argument reader keeps every digit, which a float would not."""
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
