"""Turns the arguments that a case expects into a check. Nothing is lenient unless the case says so."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

from ferrule.core.records import JsonObject
from ferrule.quality.display import shortened
from ferrule.quality.evals.case import Attempt
from ferrule.tools.reading import resolve
from ferrule.tools.validation import Invalid, Validator, nearest

Test = Callable[[Any], bool]
_RULES = ("is", "one_of", "matches", "between", "any_order", "anything")
_MAY_ADD_KEYS = {"allOf", "anyOf", "oneOf", "patternProperties"}
ABSENT: Any = object()


def argument_check(wanted: JsonObject | None, schema: JsonObject) -> Callable[[Attempt], list[str]]:
    """Raises ValueError for an expectation that no valid call could meet."""
    faults = None if wanted is None else _Compiler(schema).members(wanted, schema, "")

    def check(attempt: Attempt) -> list[str]:
        if attempt.arguments is None:
            return [attempt.problem]
        return list(faults(attempt.arguments)) if faults else []

    return check


def pair_up(fits: Sequence[Sequence[bool]]) -> dict[int, int]:
    """As many rows as possible, each with a column of its own that it fits: column -> row."""
    owners: dict[int, int] = {}

    def seat(row: int, tried: set[int]) -> bool:
        columns = [column for column, fit in enumerate(fits[row]) if fit]
        for column in sorted(columns, key=owners.__contains__):  # free ones first
            if column not in tried:
                tried.add(column)
                if column not in owners or seat(owners[column], tried):
                    owners[column] = row
                    return True
        return False

    for row in range(len(fits)):
        seat(row, set())
    return owners


def unknown(kind: str, name: Any, known: Sequence[str]) -> ValueError:
    near = nearest(str(name), known, 1)
    hint = f"did you mean {near[0]!r}?" if near else f"known: {', '.join(known[:20]) or 'none'}"
    return ValueError(f"there is no {kind} {name!r} ({hint})")


def mismatch(name: str, given: Any, wanted: Any) -> str:
    found = "is missing" if given is ABSENT else f"is {show(given)}"
    return f"`{name}` {found}; expected {'it to be left out' if wanted is ABSENT else show(wanted)}"


def show(value: Any) -> str:
    return shortened(json.dumps(value, ensure_ascii=False, default=str), 200)


class _Compiler:
    def __init__(self, root: JsonObject) -> None:
        self._root = root

    def members(self, wanted: JsonObject, schema: JsonObject, path: str) -> Callable[[Any], Iterator[str]]:
        listed = {name: self._plain(member) for name, member in schema.get("properties", {}).items()}
        is_open = (path and not listed) or "properties" not in schema or schema.keys() & _MAY_ADD_KEYS
        others = schema.get("additionalProperties", bool(is_open))
        for name in wanted:
            if not isinstance(name, str) or (name not in listed and others is False):
                raise unknown("parameter", f"{path}{name}", [path + key for key in listed])
        for name in schema.get("required", ()):
            if name not in wanted:
                raise ValueError(f"`{path}{name}` is required: give its value, or {{anything: true}}")
        tests = {name: self._test(wanted[name], listed.get(name, others), path + name) for name in wanted}
        optional = {name for name, rule in wanted.items() if _is_rule(rule) and rule.get("optional") is True}

        def faults(given: JsonObject) -> Iterator[str]:
            for name in tests | given:
                default = listed.get(name, {}).get("default", ABSENT)
                value = given.get(name, default)
                left_out = name not in given or _same(value, None if default is ABSENT else default)
                if left_out and (name in optional or name not in tests):
                    continue
                if name not in tests or value is ABSENT or not tests[name](value):
                    yield mismatch(name, given.get(name, ABSENT), wanted.get(name, default))

        return faults

    def _test(self, wanted: Any, given_schema: Any, path: str) -> Test:
        schema = self._plain(given_schema)
        if _is_rule(wanted) and not wanted.keys() <= schema.get("properties", {}).keys():
            return self._rule(wanted, schema, path)
        if isinstance(wanted, dict):
            self._require_type("object", wanted, schema, path)
            faults = self.members(wanted, schema, f"{path}.")
            return lambda value: isinstance(value, dict) and not any(faults(value))
        if isinstance(wanted, list):
            tests = self._items(wanted, schema, path)
            return lambda value: (
                _is_list(value, tests) and all(t(v) for t, v in zip(tests, value, strict=True))
            )
        if isinstance(wanted, str) and wanted.partition(":\u00a0")[0] in _RULES and "\u00a0" in wanted:
            raise ValueError(f"`{path}`: the colon in {wanted!r} is followed by a no-break space; retype it")
        return self._literal(wanted, schema, path)

    def _rule(self, rule: JsonObject, schema: JsonObject, path: str) -> Test:
        operands = [
            pair for pair in rule.items() if pair != ("optional", True) and pair != ("optional", False)
        ]
        match operands:
            case [("is", literal)]:
                return self._literal(literal, schema, path)
            case [("anything", True)]:
                return lambda value: True
            case [("one_of", [_, *_] as options)]:
                tests = [self._test(option, schema, path) for option in options]
                return lambda value: any(test(value) for test in tests)
            case [("matches", str(source))]:
                self._require_type("string", rule, schema, path)
                try:
                    pattern = re.compile(source, re.DOTALL)
                except (re.error, OverflowError) as error:
                    raise ValueError(f"`{path}`: {source!r} is no regular expression: {error}") from None
                return lambda value: isinstance(value, str) and pattern.fullmatch(value) is not None
            case [("between", [int() | float() as low, int() | float() as high])] if low <= high:
                self._require_type(
                    "number" if "number" in schema.get("type", ()) else "integer", rule, schema, path
                )
                return lambda value: type(value) in (int, float) and low <= value <= high
            case [("any_order", list(items))]:
                tests = self._items(items, schema, path)
                return lambda value: (
                    _is_list(value, tests)
                    and len(pair_up([list(map(t, value)) for t in tests])) == len(tests)
                )
        raise ValueError(
            f"`{path}`: {show(rule)} is not a rule. Use is: VALUE, one_of: [VALUES], matches: PATTERN, "
            "between: [LOW, HIGH], any_order: [VALUES] or anything: true, with or without optional: true"
        )

    def _items(self, wanted: list[Any], schema: JsonObject, path: str) -> list[Test]:
        self._require_type("array", wanted, schema, path)
        schemas = [*schema.get("prefixItems", ()), *[schema.get("items")] * len(wanted)]
        return [self._test(item, schemas[n], f"{path}[{n}]") for n, item in enumerate(wanted)]

    def _literal(self, wanted: Any, schema: JsonObject, path: str) -> Test:
        shared: JsonObject = {key: self._root[key] for key in ("$defs", "definitions") if key in self._root}
        holder = {**shared, "properties": {path: schema}, "required": [path]}
        try:
            # Dates and decimals, from Python or YAML, are text in JSON.
            wanted = Validator(holder).read(json.dumps({path: wanted}, default=str))[path]
        except Invalid as error:
            advice = "; put it in quotes" if "must be of type string" in str(error) else ""
            raise ValueError(f"no valid call could match: {error}{advice}") from None
        if any(option.get("format") == "decimal" for option in (schema, *schema.get("anyOf", ()))):
            return lambda value: _decimal(value) == _decimal(wanted)
        return lambda value: _same(value, wanted)

    def _require_type(self, kind: str, wanted: Any, schema: JsonObject, path: str) -> None:
        if kind not in (types := schema.get("type", kind)):
            advice = (
                "For a choice, write {one_of: [...]}" if kind == "array" else f"Rules: {', '.join(_RULES)}"
            )
            raise ValueError(f"`{path}` is of type {types}, so it cannot be {show(wanted)}. {advice}")

    def _plain(self, schema: Any) -> JsonObject:
        """The schema behind a reference, and behind a union of one type with null."""
        if not isinstance(schema, dict):
            return {}
        rest = {key: value for key, value in schema.items() if key not in ("$ref", "anyOf")}
        if "$ref" in schema and isinstance(target := resolve(self._root, schema["$ref"]), dict):
            return target | rest
        options = schema.get("anyOf", ())
        if len(options) == 2 and options[1] == {"type": "null"}:
            inner = self._plain(options[0])
            if inner.get("type") in ("object", "array", "string") and not inner.keys() & {"enum", "const"}:
                return inner | rest | {"type": [inner["type"], "null"]}
        return schema


def _is_rule(wanted: Any) -> bool:
    return isinstance(wanted, dict) and not wanted.keys().isdisjoint(_RULES)


def _is_list(value: Any, tests: list[Test]) -> bool:
    return isinstance(value, list) and len(value) == len(tests)


def _same(a: Any, b: Any) -> bool:
    """Equality in JSON, where 1.0 is 1 but true is not."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)


def _decimal(value: Any) -> Any:
    try:
        return Decimal(str(value))
    except InvalidOperation:
        return value
