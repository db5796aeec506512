"""Turns the arguments that a case expects into a check. Nothing is lenient unless the case says so.

The expected value and the tool's schema are walked together, once, when the case is read. Each literal,
list, object and rule such as `one_of` becomes a `Test`: a function that says whether a value matches. An
expectation that no valid call could meet is refused on the way, before any request is paid for.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal, InvalidOperation
from functools import partial
from itertools import chain, repeat
from typing import Any

from ferrule.core.records import JsonObject
from ferrule.json_schema import resolve
from ferrule.quality.display import shortened
from ferrule.quality.evals.case import Attempt
from ferrule.tools.validation import Invalid, Validator, nearest

Test = Callable[[Any], bool]
_RULES = ("is", "one_of", "matches", "between", "any_order", "anything")
_MAY_ADD_KEYS = {"allOf", "anyOf", "oneOf", "patternProperties"}
ABSENT: Any = object()  # stands for an argument that is left out, as None is a value


def argument_check(wanted: JsonObject | None, schema: JsonObject) -> Callable[[Attempt], list[str]]:
    """A function that lists what is wrong with an attempt. With `wanted` None, any valid arguments pass.

    Raises ValueError for an expectation that no valid call could meet.
    """
    find_faults = None
    if wanted is not None:
        find_faults = _Compiler(schema).object_check(wanted, schema, path="")

    def check(attempt: Attempt) -> list[str]:
        if attempt.arguments is None:
            return [attempt.problem]
        if find_faults is None:
            return []
        return list(find_faults(attempt.arguments))

    return check


def pair_up(fits: Sequence[Sequence[bool]]) -> dict[int, int]:
    """Give as many rows as possible a column of their own that they fit. Returns the row of each column.

    This is a maximum bipartite matching: a row may take a column whose owner can move to another.
    """
    owners: dict[int, int] = {}

    def assign(row: int, tried: set[int]) -> bool:
        columns = [column for column, fit in enumerate(fits[row]) if fit]
        columns.sort(key=lambda column: column in owners)  # free ones first
        for column in columns:
            if column not in tried:
                tried.add(column)
                if column not in owners or assign(owners[column], tried):
                    owners[column] = row
                    return True
        return False

    for row in range(len(fits)):
        assign(row, set())
    return owners


def unknown_name_error(kind: str, name: Any, known: Sequence[str]) -> ValueError:
    """The error for a misspelt tool, key or parameter, with the nearest known name."""
    near = nearest(str(name), known, 1)
    hint = f"did you mean {near[0]!r}?" if near else f"known: {', '.join(known[:20]) or 'none'}"
    return ValueError(f"there is no {kind} {name!r} ({hint})")


def mismatch(name: str, given: Any, wanted: Any) -> str:
    """Say how an argument differs from what was expected. Either value may be ABSENT."""
    found = "is missing" if given is ABSENT else f"is {show(given)}"
    expected = "it to be left out" if wanted is ABSENT else show(wanted)
    return f"`{name}` {found}; expected {expected}"


def show(value: Any) -> str:
    """A value as short JSON, for a message."""
    return shortened(json.dumps(value, ensure_ascii=False, default=str), 200)


class _Compiler:
    """Makes tests for the parts of one tool's schema. Each `path` names a part, for messages."""

    def __init__(self, root: JsonObject) -> None:
        self._root = root

    def object_check(
        self, wanted: JsonObject, schema: JsonObject, path: str
    ) -> Callable[[Any], Iterator[str]]:
        """A function that yields each fault of an object. `path` is empty, or ends in a dot."""
        listed = {name: self._resolved(member) for name, member in schema.get("properties", {}).items()}
        lists_no_keys = "properties" not in schema or (path != "" and not listed)
        is_open = lists_no_keys or not _MAY_ADD_KEYS.isdisjoint(schema)
        others = schema.get("additionalProperties", is_open)
        for name in wanted:
            if not isinstance(name, str) or (name not in listed and others is False):
                raise unknown_name_error("parameter", f"{path}{name}", [path + key for key in listed])
        for name in schema.get("required", ()):
            if name not in wanted:
                raise ValueError(f"`{path}{name}` is required: give its value, or {{anything: true}}")
        tests = {
            name: self._value_test(wanted[name], listed.get(name, others), path + name) for name in wanted
        }
        optional = {name for name, rule in wanted.items() if _is_rule(rule) and rule.get("optional") is True}

        def faults(given: JsonObject) -> Iterator[str]:
            for name in tests | given:
                default = listed.get(name, {}).get("default", ABSENT)
                value = given.get(name, default)
                # To give the default, or null where there is none, is the same as to leave it out.
                neutral = None if default is ABSENT else default
                left_out = name not in given or _json_equal(value, neutral)
                if left_out and (name in optional or name not in tests):
                    continue
                if name not in tests or value is ABSENT or not tests[name](value):
                    yield mismatch(name, given.get(name, ABSENT), wanted.get(name, default))

        return faults

    def _value_test(self, wanted: Any, given_schema: Any, path: str) -> Test:
        schema = self._resolved(given_schema)
        # An object whose own fields are named like rules is an object.
        if _is_rule(wanted) and not wanted.keys() <= schema.get("properties", {}).keys():
            return self._rule_test(wanted, schema, path)
        if isinstance(wanted, dict):
            self._require_type("object", wanted, schema, path)
            faults = self.object_check(wanted, schema, f"{path}.")
            return lambda value: isinstance(value, dict) and not any(faults(value))
        if isinstance(wanted, list):
            tests = self._item_tests(wanted, schema, path)
            return partial(_match_in_order, tests)
        if isinstance(wanted, str) and wanted.partition(":\u00a0")[0] in _RULES and "\u00a0" in wanted:
            raise ValueError(f"`{path}`: the colon in {wanted!r} is followed by a no-break space; retype it")
        return self._literal_test(wanted, schema, path)

    def _rule_test(self, rule: JsonObject, schema: JsonObject, path: str) -> Test:
        operands = [
            pair for pair in rule.items() if pair != ("optional", True) and pair != ("optional", False)
        ]
        match operands:
            case [("is", literal)]:
                return self._literal_test(literal, schema, path)
            case [("anything", True)]:
                return lambda value: True
            case [("one_of", [_, *_] as options)]:
                tests = [self._value_test(option, schema, path) for option in options]
                return lambda value: any(test(value) for test in tests)
            case [("matches", str(source))]:
                self._require_type("string", rule, schema, path)
                try:
                    pattern = re.compile(source, re.DOTALL)
                except (re.error, OverflowError) as error:
                    raise ValueError(f"`{path}`: {source!r} is no regular expression: {error}") from None
                return lambda value: isinstance(value, str) and pattern.fullmatch(value) is not None
            case [("between", [int() | float() as low, int() | float() as high])] if low <= high:
                kind = "number" if "number" in schema.get("type", ()) else "integer"
                self._require_type(kind, rule, schema, path)
                return lambda value: type(value) in (int, float) and low <= value <= high
            case [("any_order", list(items))]:
                tests = self._item_tests(items, schema, path)
                return partial(_match_in_any_order, tests)
        raise ValueError(
            f"`{path}`: {show(rule)} is not a rule. Use is: VALUE, one_of: [VALUES], matches: PATTERN, "
            "between: [LOW, HIGH], any_order: [VALUES] or anything: true, with or without optional: true"
        )

    def _item_tests(self, wanted: list[Any], schema: JsonObject, path: str) -> list[Test]:
        self._require_type("array", wanted, schema, path)
        schemas = chain(schema.get("prefixItems", ()), repeat(schema.get("items")))
        return [self._value_test(item, next(schemas), f"{path}[{n}]") for n, item in enumerate(wanted)]

    def _literal_test(self, wanted: Any, schema: JsonObject, path: str) -> Test:
        """Compare with the literal as validation leaves it, since that is the form that a call has too."""
        shared: JsonObject = {key: self._root[key] for key in ("$defs", "definitions") if key in self._root}
        wrapper = {**shared, "properties": {path: schema}, "required": [path]}
        try:
            # Dates and decimals, from Python or YAML, are text in JSON.
            wanted = Validator(wrapper).read(json.dumps({path: wanted}, default=str))[path]
        except Invalid as error:
            advice = "; put it in quotes" if "must be of type string" in str(error) else ""
            raise ValueError(f"no valid call could match: {error}{advice}") from None
        if any(option.get("format") == "decimal" for option in (schema, *schema.get("anyOf", ()))):
            return lambda value: _as_decimal(value) == _as_decimal(wanted)
        return lambda value: _json_equal(value, wanted)

    def _require_type(self, kind: str, wanted: Any, schema: JsonObject, path: str) -> None:
        types = schema.get("type", kind)
        if kind in types:
            return
        advice = "For a choice, write {one_of: [...]}" if kind == "array" else f"Rules: {', '.join(_RULES)}"
        raise ValueError(f"`{path}` is of type {types}, so it cannot be {show(wanted)}. {advice}")

    def _resolved(self, schema: Any) -> JsonObject:
        """The schema behind a reference, and behind a union of one type with null."""
        if not isinstance(schema, dict):
            return {}
        rest = {key: value for key, value in schema.items() if key not in ("$ref", "anyOf")}
        if "$ref" in schema:
            target = resolve(self._root, schema["$ref"])
            if isinstance(target, dict):
                return target | rest
        options = schema.get("anyOf", ())
        if len(options) == 2 and options[1] == {"type": "null"}:
            inner = self._resolved(options[0])
            if inner.get("type") in ("object", "array", "string") and not inner.keys() & {"enum", "const"}:
                return inner | rest | {"type": [inner["type"], "null"]}
        return schema


def _is_rule(wanted: Any) -> bool:
    return isinstance(wanted, dict) and not wanted.keys().isdisjoint(_RULES)


def _match_in_order(tests: list[Test], value: Any) -> bool:
    if not isinstance(value, list) or len(value) != len(tests):
        return False
    return all(test(item) for test, item in zip(tests, value, strict=True))


def _match_in_any_order(tests: list[Test], value: Any) -> bool:
    if not isinstance(value, list) or len(value) != len(tests):
        return False
    fits = [[test(item) for item in value] for test in tests]
    return len(pair_up(fits)) == len(tests)


def _json_equal(a: Any, b: Any) -> bool:
    """Equality in JSON, where 1.0 is 1 but true is not."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_json_equal(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_json_equal, a, b))
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)


def _as_decimal(value: Any) -> Any:
    try:
        return Decimal(str(value))
    except InvalidOperation:
        return value
