"""Checks JSON text against a schema, and explains what is wrong in words that a model can act on."""

import difflib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import jsonschema_rs
from jsonschema_rs import ValidationErrorKind as Kind
from pydantic_core import ValidationError, to_json

from ferrule.core.records import JsonObject
from ferrule.json_schema import resolve
from ferrule.tools.reading import BadJson, Shape

_MOST_PROBLEMS = 8
_MOST_CHOICES = 40

# Looser than the RFCs, which refuse a time without a zone and a link with an accent. Digits alone stay
# refused as a date, since pydantic would read "20240101" as seconds since 1970.
_FORMATS: dict[str, Callable[[str], bool]] = {
    "date-time": lambda text: bool(re.match(r"\d{4}-\d\d-\d\d", text)),
    "time": lambda text: bool(re.match(r"\d\d:\d\d", text)),
    "duration": lambda text: bool(re.match(r"-?P|\d+:\d\d", text)),
    "uri": lambda text: bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]*:", text)),
}


class Invalid(ValueError):
    """The model's JSON does not fit. The text is written for the model."""


class Validator:
    """Reads the JSON objects that fit one schema."""

    def __init__(self, schema: JsonObject) -> None:
        """Raises ValueError for a schema that is itself invalid, or that refers to another document."""
        self._schema = schema
        try:
            self._compiled = jsonschema_rs.validator_for(
                schema, formats=_FORMATS, validate_formats=True, offline=True
            )
        except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError) as error:
            place = "/".join(map(str, getattr(error, "instance_path", ())))
            where = f" (at {place})" if place else ""
            raise ValueError(error.message + where) from None
        self._shape = Shape([schema], schema)

    def read(self, text: str) -> JsonObject:
        """The object that the text holds. Raises Invalid."""
        try:
            value = self._shape.read(text)
        except BadJson as error:
            raise Invalid(f"not valid JSON: {error}") from None
        if not isinstance(value, dict):
            raise Invalid(f"a JSON object is needed, not {_show(value)}")
        if not self._compiled.is_valid(value):
            raise Invalid(_join(self._explain(self._compiled.iter_errors(value))))
        return value

    def _explain(self, errors: Iterable[jsonschema_rs.ValidationError]) -> Iterator[str]:
        for error in errors:
            path = error.instance_path
            match error.kind:
                case Kind.AdditionalProperties(unexpected):
                    yield from (self._unknown_key(error, key) for key in unexpected)
                case Kind.Required(name):
                    yield f"{_place([*path, name])} is required"
                case Kind.Enum(choices):
                    listed = ", ".join(map(_show, choices[:_MOST_CHOICES]))
                    more = ", …" if len(choices) > _MOST_CHOICES else ""
                    yield f"{_place(path)} must be one of {listed}{more}, not {_show(error.instance)}"
                case Kind.AnyOf(branches) | Kind.OneOfNotValid(branches):
                    yield from self._explain_union(error, branches)
                case Kind.Type(types):
                    yield _wrong_type(error, types)
                case _:
                    yield f"{_place(path)}: {_shorten(error.message, 300)}"

    def _explain_union(self, error: Any, branches: list[list[Any]]) -> Iterator[str]:
        """Explain the branch that the model most likely meant: of the right type and tag, and nearest."""

        def wanted_types(branch: list[Any]) -> list[str]:
            """The types that the branch asks for, if the value has none of them."""
            here = (problem.kind for problem in branch if problem.instance_path == error.instance_path)
            return [name for kind in here if isinstance(kind, Kind.Type) for name in kind.types]

        def distance(branch: list[Any]) -> tuple[bool, int]:
            has_wrong_tag = any(isinstance(problem.kind, Kind.Constant) for problem in branch)
            return has_wrong_tag, len(branch)

        likely = [branch for branch in branches if not wanted_types(branch)]
        if likely:
            yield from self._explain(min(likely, key=distance))
        else:
            yield _wrong_type(error, [name for branch in branches for name in wanted_types(branch)])

    def _unknown_key(self, error: Any, key: str) -> str:
        owner = resolve(self._schema, "/".join(["#", *map(str, error.schema_path[:-1])]))
        known = list(owner.get("properties", ())) if isinstance(owner, dict) else []
        problem = f"{_place([*error.instance_path, key])} is not a known key"
        near = nearest(key, known, 1)
        if near:
            return f"{problem} (did you mean `{near[0]}`?)"
        return f"{problem} (known: {', '.join(known[:_MOST_CHOICES]) or 'none'})"


def convert(validate_json: Callable[[bytes], Any], value: JsonObject) -> Any:
    """Fresh Python values. Raises Invalid for what only their types can tell, as in a model's validators."""
    try:
        return validate_json(to_json(value))
    except ValidationError as error:
        problems = error.errors(include_url=False, include_input=False, include_context=False)
        raise Invalid(_join(f"{_place(problem['loc'])}: {problem['msg']}" for problem in problems)) from None


def nearest(name: str, names: Iterable[str], most: int = 3) -> list[str]:
    """The names of which `name` may be a misspelling, the likeliest first."""
    by_lower = {known.lower(): known for known in names}
    return [by_lower[match] for match in difflib.get_close_matches(name[:100].lower(), by_lower, most)]


def _wrong_type(error: Any, types: Iterable[str]) -> str:
    wanted = " or ".join(dict.fromkeys(types))
    return f"{_place(error.instance_path)} must be of type {wanted}, not {_show(error.instance)}"


def _join(problems: Iterable[str]) -> str:
    first = list(islice(problems, _MOST_PROBLEMS + 1))
    if len(first) > _MOST_PROBLEMS:
        first[-1] = "and more"
    return "; ".join(first)


def _place(path: Sequence[str | int]) -> str:
    steps = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return f"`{_shorten(steps.removeprefix('.'), 120)}`" if steps else "the object"


def _show(value: Any) -> str:
    return _shorten(json.dumps(value, ensure_ascii=False, default=str), 80)


def _shorten(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 :]}"
