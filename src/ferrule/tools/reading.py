"""Reads the JSON that a model wrote, with the only two repairs that involve no guess.

A string is decoded where the schema forbids a string and allows what the string holds. A null is
dropped where the schema forbids null and the property is optional, as strict modes force such nulls.

The text is first decoded exactly, with fractions as Decimals. `_repair` then walks the value beside a
`Shape`, which tells what the schema allows at each place. Validation comes afterwards, in `validation`.
"""

import json
import math
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any, NoReturn

from ferrule.core.records import JsonObject
from ferrule.json_schema import resolve

MAX_CHARS = 16_000_000
MAX_DEPTH = 64
_KINDS = {
    type(None): "null",
    bool: "boolean",
    int: "number",
    float: "number",
    Decimal: "number",
    str: "string",
    list: "array",
    dict: "object",
}
# Keys and positions that a schema does not list all have one shape, which is cached under these.
_OTHER_KEYS = None
_OTHER_POSITIONS = -1


class BadJson(ValueError):
    """The text is not JSON that can be read in just one way."""


class Shape:
    """What a schema may allow at one place. When in doubt it allows more, and so repairs less."""

    def __init__(self, schemas: list[Any], root: JsonObject) -> None:
        self._root = root
        self._options = [option for schema in schemas for option in self._flatten(schema, set())]
        self._children: dict[str | int | None, Shape] = {}
        self._types = {name for option in self._options for name in _types_of(option)}
        self.kinds = {"number" if name == "integer" else name for name in self._types}
        self.takes_floats = "number" in self._types

    def read(self, text: str) -> Any:
        """The repaired value of the text. Raises BadJson."""
        return _repair(_decode(text), self, 0)

    def child(self, key: str | int) -> "Shape":
        """The shape of an object's member, or of an array's element."""
        if key in self._children:
            return self._children[key]
        slot: str | int | None = key
        if key not in self._listed:
            slot = _OTHER_KEYS if isinstance(key, str) else _OTHER_POSITIONS
        if slot not in self._children:
            kind = "object" if isinstance(key, str) else "array"
            schemas = [_member(option, key) for option in self._options if kind in _types_of(option)]
            self._children[slot] = Shape(schemas or [True], self._root)
        return self._children[slot]

    def drops_null(self, key: str) -> bool:
        """Whether a null for this key stands for leaving the key out."""
        if "null" in self.child(key).kinds:
            return False
        return any(
            key in option.get("properties", ()) and key not in option.get("required", ())
            for option in self._options
        )

    def number(self, exact: Decimal) -> Any:
        """A number with a fraction or exponent, in the form that loses nothing here."""
        value = float(exact)
        if not math.isfinite(value):
            raise BadJson(f"the number {exact} is too large")
        if Decimal(repr(value)).as_tuple() != exact.as_tuple() and self._is_decimal:
            return str(exact)
        if "integer" in self._types and not self.takes_floats and exact == exact.to_integral_value():
            return int(exact)
        return value

    @cached_property
    def _is_decimal(self) -> bool:
        formats = {option.get("format") for option in self._options if "string" in _types_of(option)}
        return formats == {"decimal"}

    @cached_property
    def _listed(self) -> set[str | int]:
        """The keys and the positions that have a schema of their own."""
        listed: set[str | int] = set()
        for option in self._options:
            listed.update(option.get("properties", ()))
            listed.update(range(len(_prefix(option))))
        return listed

    def _flatten(self, schema: Any, seen: set[int]) -> Iterator[JsonObject]:
        """The alternatives that a schema offers, with unions and references followed."""
        if schema is False or id(schema) in seen:
            return
        seen.add(id(schema))
        if not isinstance(schema, dict):
            yield {}
            return
        members = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
        if "$ref" in schema:
            members.append(resolve(self._root, schema["$ref"]))
        describes_itself = "properties" in schema or schema.get("type", "object") != "object"
        if describes_itself or not members:
            yield schema
        else:
            for member in members:
                yield from self._flatten(member, seen)


def _types_of(option: JsonObject) -> list[str]:
    if "type" in option:
        return [option["type"]] if isinstance(option["type"], str) else list(option["type"])
    if "enum" in option or "const" in option:
        return [_KINDS[type(value)] for value in option.get("enum", [option.get("const")])]
    return list(_KINDS.values())


def _prefix(option: JsonObject) -> list[Any]:
    prefix = option.get("prefixItems", option.get("items"))
    return prefix if isinstance(prefix, list) else []


def _member(option: JsonObject, key: str | int) -> Any:
    if isinstance(key, int):
        prefix = _prefix(option)
        return prefix[key] if key < len(prefix) else option.get("items", True)
    if key in option.get("properties", {}):
        return option["properties"][key]
    if "patternProperties" in option:
        return True
    return option.get("additionalProperties", True)


def _repair(value: Any, shape: Shape, depth: int) -> Any:
    if type(value) is str:
        if not value.isascii():
            _check_text(value)
        if "string" in shape.kinds:
            return value
        try:
            decoded = _decode(value)
        except BadJson:
            return value
        if _KINDS[type(decoded)] not in shape.kinds:
            return value
        value = decoded
    kind = type(value)
    if kind is int and value.bit_length() > 1023 and shape.takes_floats:
        raise BadJson("a number is too large")
    if kind is not dict and kind is not list:
        return shape.number(value) if kind is Decimal else value
    if depth >= MAX_DEPTH:
        raise BadJson(f"it is nested more than {MAX_DEPTH} levels deep")
    if kind is list:
        return [_repair(item, shape.child(index), depth + 1) for index, item in enumerate(value)]
    repaired = {}
    for key, item in value.items():
        if not key.isascii():
            _check_text(key)
        if item is not None or not shape.drops_null(key):
            repaired[key] = _repair(item, shape.child(key), depth + 1)
    return repaired


def _check_text(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise BadJson("a string holds half of a surrogate pair") from None


def _decode(text: str) -> Any:
    if len(text) > MAX_CHARS:
        raise BadJson(f"it is longer than {MAX_CHARS:,} characters")
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        near = text[max(0, error.pos - 20) : error.pos + 20]
        place = f"line {error.lineno}, column {error.colno}"
        raise BadJson(f"{error.msg.removesuffix(' at')} at {place}, near {near!r}") from None
    except RecursionError:
        raise BadJson(f"it is nested more than {MAX_DEPTH} levels deep") from None
    except BadJson:
        raise
    except (ValueError, InvalidOperation):
        raise BadJson("a number is too large") from None


def _without_conflicts(pairs: list[tuple[str, Any]]) -> JsonObject:
    result = dict(pairs)
    if len(result) == len(pairs):
        return result
    for key, value in pairs:
        if result[key] != value:
            raise BadJson(f"the key {key[:80]!r} is given twice, with different values")
    return result


def _no_constant(name: str) -> NoReturn:
    raise BadJson(f"{name} is not a JSON number")


_DECODER = json.JSONDecoder(
    object_pairs_hook=_without_conflicts, parse_float=Decimal, parse_constant=_no_constant
)
