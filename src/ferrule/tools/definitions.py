"""Reads a tool definition in any provider's JSON form."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from ferrule.core.records import Definition, JsonObject
from ferrule.json_schema import subschemas

_SCHEMA_KEYS = ("input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema", "parameters")
_MAY_ADD_KEYS = ("anyOf", "oneOf", "allOf", "$ref", "if", "patternProperties", "unevaluatedProperties")
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")


def read_definition(definition: Mapping[str, Any]) -> Definition:
    """Accepts the Anthropic, OpenAI (Chat and Responses), Gemini and MCP forms."""
    if not isinstance(definition, Mapping):
        raise TypeError(f"a tool definition is a dict, not {type(definition).__name__}")
    body = definition.get("function", definition)
    if not isinstance(body, Mapping) or not isinstance(body.get("name"), str) or not body["name"]:
        raise ValueError(f"a tool definition needs a `name`; this one has the keys {list(definition)}")
    name = body["name"]
    description = body.get("description") or ""
    schemas = [body[key] for key in _SCHEMA_KEYS if body.get(key) is not None]
    given = schemas[0] if schemas else {}
    if not isinstance(given, Mapping) or not isinstance(description, str):
        raise ValueError(f"{name}: the description must be text, and the schema an object")
    try:
        schema = json.loads(json.dumps(given, allow_nan=False))  # our own copy, of plain JSON
        for node in subschemas(schema):
            _from_openapi(node)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{name}: the schema is not plain JSON: {error}") from None
    if schema.setdefault("type", "object") != "object":
        raise ValueError(f"{name}: the schema must have type 'object', not {schema['type']!r}")
    if not given:
        schema["properties"] = {}
    return Definition(name, description, schema)


def read_output_schema(definition: Mapping[str, Any]) -> JsonObject | None:
    """An MCP definition's `outputSchema`. Running does not depend on it, so a broken one is passed over."""
    given = definition.get("outputSchema")
    if not isinstance(given, Mapping):
        return None
    try:
        schema: JsonObject = json.loads(json.dumps(given, allow_nan=False))
        for node in subschemas(schema):
            _from_openapi(node)
    except (TypeError, ValueError, AttributeError, RecursionError):
        return None
    return schema


def closed(schema: JsonObject) -> JsonObject:
    """A copy in which objects that list their keys, and say nothing of others, refuse others.

    JSON Schema lets unknown keys through, but a handler would ignore `units` and use its default `unit`.
    """
    copy: JsonObject = json.loads(json.dumps(schema))
    nodes = list(subschemas(copy))
    if any("allOf" in node for node in nodes):
        return copy  # each member lists only some of the keys
    partial = {id(member) for node in nodes for member in _partial_descriptions(node)}
    for node in nodes:
        if id(node) not in partial and _lists_all_keys(node, is_root=node is copy):
            node.setdefault("additionalProperties", False)
    return copy


def _partial_descriptions(node: JsonObject) -> Iterator[JsonObject]:
    """The schemas within this one that test some keys of an object, rather than describe all of it."""
    keywords = ["not", "if", "then", "else", "contains"]
    if "properties" in node:
        keywords += ["anyOf", "oneOf"]
    for keyword in keywords:
        yield from subschemas(node.get(keyword))


def _lists_all_keys(node: JsonObject, is_root: bool) -> bool:
    listed = node.get("properties")
    if not isinstance(listed, dict) or node.keys() & _MAY_ADD_KEYS:
        return False
    if not listed and not is_root:
        return False  # a common way to write "any object"
    return set(node.get("required", ())) <= set(listed)


def _from_openapi(node: JsonObject) -> None:
    """Gemini's older form has upper-case types, counts as strings, and `nullable`."""
    if isinstance(node.get("type"), str):
        node["type"] = node["type"].lower()
    for keyword in _COUNTS:
        if isinstance(node.get(keyword), str):
            node[keyword] = int(node[keyword])
    if node.pop("nullable", False) is True:
        if isinstance(node.get("type"), str):
            node["type"] = [node["type"], "null"]
        if "enum" in node and None not in node["enum"]:
            node["enum"].append(None)
        if "anyOf" in node:
            node["anyOf"].append({"type": "null"})
