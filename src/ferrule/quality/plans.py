"""Puts the entries of a plan into words, for a terminal or a page. The caller makes them safe to show."""

import json
from dataclasses import dataclass
from typing import Any

from ferrule.core.guard.plan import EACH, FREE
from ferrule.core.guard.provenance import ANY_FIELD
from ferrule.core.records import JsonObject, Planned


@dataclass(frozen=True, slots=True)
class EntryInWords:
    """One entry. `number` counts from 1, and `arguments` says what each parameter may be."""

    number: int
    tool: str
    times: str
    arguments: dict[str, str]


def plan_in_words(planned: Planned) -> list[EntryInWords]:
    """The plan's entries, in order."""
    return [_entry(number, entry) for number, entry in enumerate(planned.entries, start=1)]


def _entry(number: int, entry: JsonObject) -> EntryInWords:
    arguments = {}
    for path, rules in entry["arguments"].items():
        arguments[path] = " or ".join(map(_rule, rules)) or "no value passes"
    return EntryInWords(number, entry["tool"], _times(entry["times"]), arguments)


def _times(times: int | str) -> str:
    if times == EACH:
        return "once for each value"
    return "once" if times == 1 else f"up to {times:,} times"


def _rule(rule: Any) -> str:
    if rule == FREE:
        return "the model's choice"
    if "is" in rule:
        return "left out" if rule["is"] is None else _json(rule["is"])
    if "link_in" in rule:
        return f"a link that {rule['link_in']} showed"
    value = f"a value from {rule['from'].removesuffix(f'.{ANY_FIELD}')}"
    conditions = [
        f"{'a field' if name == ANY_FIELD else name} has {_json(words)}"
        for name, words in rule.get("where", {}).items()
    ]
    if conditions:
        value += f" where {' and '.join(conditions)}"
    return f"{_json(rule['like'])} around {value}" if "like" in rule else value


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
