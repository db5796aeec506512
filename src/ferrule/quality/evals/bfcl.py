"""Cases in the files of the Berkeley Function Calling Leaderboard, judged by that benchmark's rules.

Its answers list each parameter's allowed values, among which "" means that it may be left out. Some of
them break their own schemas, so a call is judged as the model wrote it, not as validation left it.
"""

import json
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ferrule.core.records import JsonObject, Reply
from ferrule.core.request import Message, UserMessage
from ferrule.quality.definitions import Written
from ferrule.quality.evals.case import Attempt, Case, Expected
from ferrule.quality.evals.matching import ABSENT, mismatch, unknown
from ferrule.quality.files import read_documents
from ferrule.tools.tool import legal_name

_TYPES = {
    **dict.fromkeys(("string", "any"), str),
    **dict.fromkeys(("array", "tuple"), list),
    "integer": int,
    "float": float,
    "boolean": bool,
    "dict": dict,
}
_IGNORED = str.maketrans("'", '"', " ,./-_*^")


class Answers:
    """The answers to one file's questions, which are kept under the same name in `possible_answer`."""

    def __init__(self, questions: Path) -> None:
        self.path = questions.parent / "possible_answer" / questions.name

    @cached_property
    def by_id(self) -> dict[Any, Any]:
        rows = read_documents(self.path) if self.path.is_file() else []
        return {row.get("id"): row.get("ground_truth") for _, row in rows if isinstance(row, dict)}


def read_case(entry: JsonObject, answers: Answers) -> Case:
    """Raises ValueError."""
    name = str(entry.get("id", ""))
    if "function" not in entry or "java" in name or len(entry["question"]) != 1:
        raise ValueError("of BFCL's categories, only the single-turn Python ones can be judged")
    try:
        (messages,) = entry["question"]
        system = "\n\n".join(m["content"] for m in messages if m["role"] == "system")
        *earlier, last = [m for m in messages if m["role"] != "system"] or [{"content": system}]
        tools = tuple(Written(function).tool() for function in entry["function"])
        if len({tool.name for tool in tools}) < len(tools):
            raise ValueError("two of its functions have the same name")
        if not last["content"].strip():
            raise ValueError("its question is empty")
        calls = _expected(name, entry, answers)
        history = tuple(map(_message, earlier))
        return Case(name, last["content"].strip(), calls, tools, system, history, own_tools=True)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"this is not a case in BFCL's form ({error!r})") from None


def _message(message: JsonObject) -> Message:
    return Reply(message["content"]) if message["role"] == "assistant" else UserMessage((message["content"],))


def _expected(name: str, entry: JsonObject, answers: Answers) -> tuple[Expected, ...] | None:
    if "relevance" in name:
        return () if "irrelevance" in name else None
    truth = entry.get("ground_truth") or answers.by_id.get(name)
    if not truth:
        raise ValueError(f"there is no `ground_truth` for {name!r}, in the case or in {answers.path}")
    schemas = {function["name"]: function["parameters"] for function in entry["function"]}
    calls = [pair for call in json.loads(json.dumps(truth)) for pair in call.items()]  # of exact types
    for tool, allowed in calls:
        if tool not in schemas:
            raise unknown("tool", tool, list(schemas))
        if not all(isinstance(options, list) for options in allowed.values()):
            raise ValueError(f"the answer for {tool} must give each parameter a list of allowed values")
    return tuple(
        Expected(legal_name(tool), allowed, partial(_faults, schemas[tool], allowed))
        for tool, allowed in calls
    )


def _faults(schema: JsonObject, allowed: JsonObject, attempt: Attempt) -> list[str]:
    try:
        given = json.loads(attempt.text.strip() or "{}")
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        return [attempt.problem] if attempt.problem else list(_wrong(schema, allowed, {}))
    faults = list(_wrong(schema, allowed, given))
    if faults and attempt.arguments is not None and given.keys() == schema.get("properties", {}).keys():
        # Strict modes make a model name every parameter, with null for those that it would leave out.
        return list(_wrong(schema, allowed, _kept(given, attempt.arguments)))
    return faults


def _kept(given: Any, validated: Any) -> Any:
    if isinstance(given, dict):
        return {key: _kept(value, validated[key]) for key, value in given.items() if key in validated}
    return list(map(_kept, given, validated)) if isinstance(given, list) else given


def _wrong(schema: JsonObject, allowed: JsonObject, given: JsonObject) -> Iterator[str]:
    declared, required = schema.get("properties", {}), schema.get("required", ())
    for name in dict.fromkeys([*required, *allowed, *given]):
        options = allowed.get(name, [""])
        if name in given:
            right = name in declared and name in allowed and _fits(given[name], declared[name], options)
        else:
            right = "" in options and name not in required
        if not right:
            choices = [option for option in options if option != ""] or [ABSENT]
            wanted = {"one_of": choices} if choices[1:] else choices[0]
            yield mismatch(name, given.get(name, ABSENT), wanted)


def _fits(value: Any, schema: Any, options: list[Any]) -> bool:
    declared = _type_of(schema)
    kind = float if declared is float and type(value) is int else type(value)
    answered = _type_among(options)
    if kind not in (declared, answered):
        return False
    item = _type_of(schema.get("items")) if isinstance(schema, dict) else None
    if kind is declared is list and not any(_holds_types(value, item, option) for option in options):
        return False
    if answered not in (None, declared):  # the answer is of another type, such as a variable's name
        return value in options
    if kind is dict:
        return any(_fits_object(value, option) for option in options)
    if kind is list:
        lists = (list(option) for option in options if isinstance(option, list | str))
        test = _fits_object if item is dict else _alike
        return any(len(each) == len(value) and all(map(test, value, each)) for each in lists)
    return any(_alike(value, option) for option in options)


def _type_of(schema: Any) -> type | None:
    return _TYPES.get(str(schema.get("type"))) if isinstance(schema, dict) else None


def _holds_types(items: list[Any], declared: type | None, option: Any) -> bool:
    return not isinstance(option, list) or {*map(type, items)} <= {declared, _type_among(option)}


def _fits_object(value: Any, option: Any) -> bool:
    if not (isinstance(value, dict) and isinstance(option, dict) and value.keys() <= option.keys()):
        return False
    return all(
        isinstance(choices, list | str)
        and (any(_alike(value[key], choice) for choice in choices) if key in value else "" in choices)
        for key, choices in option.items()
    )


def _type_among(options: list[Any]) -> type | None:
    return next((type(option) for option in options if option != ""), None)


def _alike(a: Any, b: Any) -> bool:
    if isinstance(a, str) and isinstance(b, str):
        return a.translate(_IGNORED).lower() == b.translate(_IGNORED).lower()
    return bool(a == b)
