"""The JSON Schemas that each service refuses."""

import re

from tests.mocks.script import demand

_COMMON = "type description title enum const anyOf properties required additionalProperties items $ref $defs"
_BOUNDS = " minimum maximum minItems maxItems"
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}


def nodes(schema):
    yield schema
    for key in ("properties", "$defs", "patternProperties"):
        for child in schema.get(key, {}).values():
            yield from nodes(child)
    for key in ("items", "additionalProperties", "anyOf", "oneOf", "allOf", "prefixItems", "not"):
        value = schema.get(key)
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, dict):
                yield from nodes(child)


def _is(node, kind):
    types = node.get("type", [])
    return kind in (types if isinstance(types, list) else [types])


def _only(schema, words):
    for node in nodes(schema):
        unknown = node.keys() - set(words.split())
        demand(not unknown, f"Invalid schema: {sorted(unknown)} is not permitted")
        demand("$ref" not in node or len(node) == 1, "Invalid schema: $ref cannot have siblings")


def _has_cycle(root, node, path=(), required_only=False):
    if "$ref" in node:
        name = node["$ref"].rpartition("/")[2]
        return name in path or _has_cycle(root, root["$defs"][name], (*path, name), required_only)
    properties = node.get("properties", {})
    below = [v for k, v in properties.items() if not required_only or k in node.get("required", ())]
    below += [*node.get("anyOf", ()), *node.get("prefixItems", ()), node.get("items")]
    below.append(node.get("additionalProperties"))
    return any(_has_cycle(root, child, path, required_only) for child in below if isinstance(child, dict))


def _closed_and_typed(schema, formats):
    for node in nodes(schema):
        demand(node.keys() & {"type", "anyOf", "$ref"}, "Invalid schema: a 'type' key is required")
        demand(not ("anyOf" in node and node.keys() & {"type", "properties"}), "Invalid schema: anyOf")
        demand(node.get("format", "date") in formats, "Invalid schema: unknown format")
        closed = node.get("additionalProperties") is False
        demand(closed or not _is(node, "object"), "Invalid schema: additionalProperties must be false")


def everywhere(schema):
    demand(schema.get("type") == "object", "Invalid schema: the root must be of type 'object'")
    demand(not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}, "Invalid schema at the top level")
    for node in nodes(schema):
        demand(isinstance(node.get("items", {}), dict), "Invalid schema: items must be an object")
        demand("items" in node or not _is(node, "array"), "Invalid schema: array schema missing items")
        demand(isinstance(node.get("required", []), list), "Invalid schema: required must be an array")
        if "$ref" in node:
            known = node["$ref"].removeprefix("#/$defs/") in schema.get("$defs", {})
            demand(known, "Invalid schema: a reference must name a top-level definition")


def openai(schema, strict):
    everywhere(schema)
    demand("properties" in schema, "Invalid schema: object schema missing properties")
    if strict:
        _only(schema, _COMMON + _BOUNDS + " exclusiveMinimum exclusiveMaximum multipleOf pattern format")
        _closed_and_typed(schema, _FORMATS)
        for node in nodes(schema):
            listed = set(node.get("required", ())) == set(node.get("properties", ()))
            demand(listed, "Invalid schema: 'required' must include every key in properties")
            demand(not re.search(r"\(\?<?[=!]", node.get("pattern", "")), "Invalid schema: lookaround")


def anthropic(schema, strict):
    everywhere(schema)
    for name in schema.get("properties", ()):
        demand(
            re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name), "input_schema: Property keys should match pattern"
        )
    if strict:
        _only(schema, _COMMON + " default format")
        _closed_and_typed(schema, _FORMATS | {"uri"})
        demand(not _has_cycle(schema, schema), "Invalid schema: circular reference")


def anthropic_budget(schemas):
    every = [node for schema in schemas for node in nodes(schema)]
    optional = sum(len(node.get("properties", {}).keys() - node.get("required", ())) for node in every)
    unions = sum("anyOf" in node or isinstance(node.get("type"), list) for node in every)
    demand(len(schemas) <= 20 and optional <= 24 and unions <= 16, "The schema is too complex")


def gemini(schema):
    everywhere(schema)
    _only(schema, _COMMON.replace(" const", "") + _BOUNDS + " format prefixItems")
    starts = [schema, *({"$ref": f"#/$defs/{name}"} for name in schema.get("$defs", ()))]
    cyclic = any(_has_cycle(schema, start, required_only=True) for start in starts)
    demand(not cyclic, "Invalid schema: ref loops are only supported through optional properties")
    for node in nodes(schema):
        plain = all(type(option) in (str, int, float) for option in node.get("enum", ()))
        demand(plain, "Invalid schema: enum takes strings and numbers")


def llamacpp(schema):
    for node in nodes(schema):
        demand(re.fullmatch(r"\^.*\$", node.get("pattern", "^$")), "JSON schema conversion failed: pattern")
        longest = max(node.get(key, 0) for key in ("minLength", "maxLength", "minItems", "maxItems"))
        demand(longest < 2000, "Failed to parse grammar")
