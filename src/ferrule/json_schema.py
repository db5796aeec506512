"""Walks a JSON Schema: the schemas inside it, and what its references point at."""

from collections.abc import Container, Iterator
from typing import Any
from urllib.parse import unquote

# Keywords whose value maps names to schemas.
_MAP_KEYWORDS = frozenset({"properties", "patternProperties", "$defs", "definitions"})
# Keywords whose value is a schema or a list of schemas.
_NESTING_KEYWORDS = frozenset(
    {"items", "prefixItems", "additionalProperties", "propertyNames", "contains"}
    | {"anyOf", "oneOf", "allOf", "not", "if", "then", "else"}
)
SUBSCHEMA_KEYWORDS = _MAP_KEYWORDS | _NESTING_KEYWORDS


def children(schema: dict[str, Any], keywords: Container[str] = SUBSCHEMA_KEYWORDS) -> list[dict[str, Any]]:
    """The schemas directly inside `schema`, under any of `keywords`. Boolean schemas are left out."""
    found: list[Any] = []
    for keyword, value in schema.items():
        if keyword not in keywords:
            continue
        if keyword in _MAP_KEYWORDS:
            if isinstance(value, dict):
                found += value.values()
        elif isinstance(value, list):
            found += value
        else:
            found.append(value)
    return [child for child in found if isinstance(child, dict)]


def subschemas(schema: Any) -> Iterator[dict[str, Any]]:
    """Every schema in a schema or a list of schemas, parents first. References are not followed.

    Defaults and examples are data, and are left out. The caller may edit a schema that it is given, since
    its children are looked up afterwards.
    """
    if isinstance(schema, list):
        for member in schema:
            yield from subschemas(member)
    elif isinstance(schema, dict):
        yield schema
        for child in children(schema):
            yield from subschemas(child)


def resolve(root: Any, reference: str) -> Any:
    """The schema at a `#/...` pointer. Any other reference gives True, the schema that allows everything."""
    if reference != "#" and not reference.startswith("#/"):
        return True
    node = root
    try:
        for step in reference.split("/")[1:]:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            node = node[int(key)] if isinstance(node, list) else node[key]
    except (LookupError, TypeError, ValueError):
        return True
    return node


def declared_types(schema: dict[str, Any]) -> list[str]:
    """The schema's own `type`, always as a list."""
    declared = schema.get("type", [])
    return declared if isinstance(declared, list) else [declared]
