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
from ferrule.quality.definitions import RawDefinition
from ferrule.quality.evals.case import Attempt, Case, Expected
from ferrule.quality.evals.matching import ABSENT, mismatch, unknown_name_error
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
        """Each case's `ground_truth`. Empty if there is no file of answers."""
        rows = read_documents(self.path) if self.path.is_file() else []
        return {row.get("id"): row.get("ground_truth") for _, row in rows if isinstance(row, dict)}


def read_case(entry: JsonObject, answers: Answers) -> Case:
    """The case for one line of a BFCL file. Raises ValueError if it is malformed or cannot be judged."""
    name = str(entry.get("id", ""))
    if "function" not in entry or "java" in name or len(entry["question"]) != 1:
        raise ValueError("of BFCL's categories, only the single-turn Python ones can be judged")
    try:
        (messages,) = entry["question"]
        system = "\n\n".join(m["content"] for m in messages if m["role"] == "system")
        turns = [m for m in messages if m["role"] != "system"]
        if not turns:  # the system text is then the question too
            turns = [{"content": system}]
        *earlier, last = turns
        tools = tuple(RawDefinition(function).tool() for function in entry["function"])
        if len({tool.name for tool in tools}) < len(tools):
            raise ValueError("two of its functions have the same name")
        if not last["content"].strip():
            raise ValueError("its question is empty")
        return Case(
            id=name,
            prompt=last["content"].strip(),
            calls=_expected(name, entry, answers),
            tools=tools,
            system=system,
            history=tuple(_message(message) for message in earlier),
            own_tools=True,
        )
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"this is not a case in BFCL's form ({error!r})") from None


def _message(message: JsonObject) -> Message:
    if message["role"] == "assistant":
        return Reply(message["content"])
    return UserMessage((message["content"],))


def _expected(name: str, entry: JsonObject, answers: Answers) -> tuple[Expected, ...] | None:
    if "irrelevance" in name:
        return ()  # no call is right
    if "relevance" in name:
        return None  # any call is right
    truth = entry.get("ground_truth") or answers.by_id.get(name)
    if not truth:
        raise ValueError(f"there is no `ground_truth` for {name!r}, in the case or in {answers.path}")
    schemas = {function["name"]: function["parameters"] for function in entry["function"]}
    truth = json.loads(json.dumps(truth))  # the rules compare exact types, so no subclass of dict may stay
    calls = [pair for call in truth for pair in call.items()]
    for tool, allowed in calls:
        if tool not in schemas:
            raise unknown_name_error("tool", tool, list(schemas))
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
        if attempt.problem:
            return [attempt.problem]
        return list(_mismatches(schema, allowed, {}))
    faults = list(_mismatches(schema, allowed, given))
    if faults and attempt.arguments is not None and given.keys() == schema.get("properties", {}).keys():
        # Strict modes make a model name every parameter, with null for those that it would leave out.
        return list(_mismatches(schema, allowed, _without_dropped_keys(given, attempt.arguments)))
    return faults


def _without_dropped_keys(given: Any, validated: Any) -> Any:
    """The arguments as the model wrote them, less the keys that validation dropped."""
    if isinstance(given, dict):
        return {
            key: _without_dropped_keys(value, validated[key])
            for key, value in given.items()
            if key in validated
        }
    if isinstance(given, list):
        return list(map(_without_dropped_keys, given, validated))
    return given


def _mismatches(schema: JsonObject, allowed: JsonObject, given: JsonObject) -> Iterator[str]:
    declared = schema.get("properties", {})
    required = schema.get("required", ())
    for name in dict.fromkeys([*required, *allowed, *given]):
        options = allowed.get(name, [""])
        if name in given:
            right = name in declared and name in allowed and _fits(given[name], declared[name], options)
        else:
            right = "" in options and name not in required
        if not right:
            choices = [option for option in options if option != ""] or [ABSENT]
            wanted = {"one_of": choices} if len(choices) > 1 else choices[0]
            yield mismatch(name, given.get(name, ABSENT), wanted)


def _fits(value: Any, schema: Any, options: list[Any]) -> bool:
    """Whether a value has an acceptable type, and equals one of the options by BFCL's loose rules."""
    declared_type = _type_of(schema)
    answer_type = _type_among(options)
    value_type = type(value)
    if declared_type is float and value_type is int:
        value_type = float
    if value_type not in (declared_type, answer_type):
        return False
    item_type = _type_of(schema.get("items")) if isinstance(schema, dict) else None
    is_declared_list = value_type is list and declared_type is list
    if is_declared_list and not any(_has_item_types(value, item_type, option) for option in options):
        return False
    if answer_type not in (None, declared_type):  # the answer is of another type, such as a variable's name
        return value in options
    if value_type is dict:
        return any(_fits_object(value, option) for option in options)
    if value_type is list:
        return any(_fits_list(value, item_type, option) for option in options)
    return any(_loosely_equal(value, option) for option in options)


def _fits_list(items: list[Any], item_type: type | None, option: Any) -> bool:
    # Text counts as a list of its characters, so "" allows an empty list.
    if not isinstance(option, list | str) or len(option) != len(items):
        return False
    fits = _fits_object if item_type is dict else _loosely_equal
    return all(fits(item, allowed) for item, allowed in zip(items, option, strict=True))


def _type_of(schema: Any) -> type | None:
    return _TYPES.get(str(schema.get("type"))) if isinstance(schema, dict) else None


def _has_item_types(items: list[Any], declared: type | None, option: Any) -> bool:
    if not isinstance(option, list):
        return True
    allowed = (declared, _type_among(option))
    return all(type(item) in allowed for item in items)


def _fits_object(value: Any, option: Any) -> bool:
    if not (isinstance(value, dict) and isinstance(option, dict) and value.keys() <= option.keys()):
        return False
    for key, choices in option.items():
        if not isinstance(choices, list | str):
            return False
        if key not in value and "" not in choices:
            return False
        if key in value and not any(_loosely_equal(value[key], choice) for choice in choices):
            return False
    return True


def _type_among(options: list[Any]) -> type | None:
    return next((type(option) for option in options if option != ""), None)


def _loosely_equal(a: Any, b: Any) -> bool:
    """Texts are compared without their case, spaces and some punctuation."""
    if isinstance(a, str) and isinstance(b, str):
        return a.translate(_IGNORED).lower() == b.translate(_IGNORED).lower()
    return bool(a == b)
