"""A plan: the writes and fetches that the user asked for, and how much of each has been used.

An entry is JSON, as the planner wrote it and as `Planned` stores it:

    {"tool": "send_mail", "times": 1, "arguments": {"to": [{"is": "ana@corp.example"}], "body": ["free"]}}

Each argument has a list of rules, of which a value must pass one. `read_plan` brings every entry into this
form and drops what it cannot, so the rest of the guard can rely on it.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

from ferrule.core.calls import CallState
from ferrule.core.guard.spelling import canonical
from ferrule.core.records import JsonObject, Planned, PlanUse
from ferrule.json_values import nesting_depth, scalars
from ferrule.patterns import pattern

FREE = "free"
EACH = "each"
MOST_ENTRIES = 1_000

_MOST_DEPTH = 32
_MOST_STARTS = 20  # places at which the JSON may begin, in a reply that has prose around it
_PLAN_OBJECT = pattern(r'\{\s*+"plan"')
_ANY_JSON = pattern(r'\{\s*+"|\[\s*+[{\]]')
_DECODER = json.JSONDecoder(strict=False)


def read_plan(text: str) -> tuple[JsonObject, ...]:
    """The entries in a planner's reply. Raises ValueError if it holds no plan at all."""
    entries: dict[str, JsonObject] = {}
    after_reasoning = text.rpartition("</think>")[2]
    for raw in _listed_entries(after_reasoning)[:MOST_ENTRIES]:
        entry = _tidied_entry(raw)
        if entry is None:
            continue
        same = entries.setdefault(entry_key(entry), entry)
        if same is not entry and EACH not in (same["times"], entry["times"]):
            same["times"] += entry["times"]
    return tuple(entries.values())


def entry_key(entry: JsonObject) -> str:
    """Names an entry by what it allows, so that the name means the same in any copy of the plan."""
    text = json.dumps([entry["tool"], entry["arguments"]], sort_keys=True)
    return blake2b(text.encode(), digest_size=8).hexdigest()


def planned_values(rules: Iterable[Any]) -> list[Any]:
    """The values of the "is" rules among these."""
    return [rule["is"] for rule in rules if isinstance(rule, dict) and "is" in rule]


def _listed_entries(text: str) -> list[Any]:
    start = _PLAN_OBJECT.search(text)
    position = start.start() if start else 0
    for _ in range(_MOST_STARTS):
        start = _ANY_JSON.search(text, position)
        if start is None:
            break
        try:
            value, position = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            break  # what follows is a piece of a broken plan, and not a plan
        if isinstance(value, dict) and "tool" in value:
            return [value]
        entries = value.get("plan") if isinstance(value, dict) else value
        if isinstance(entries, list):
            return entries
    raise ValueError("the planner's reply holds no plan")


def _tidied_entry(raw: Any) -> JsonObject | None:
    if not isinstance(raw, dict) or nesting_depth(raw) > _MOST_DEPTH:
        return None
    tool, times, arguments = raw.get("tool"), raw.get("times", 1), raw.get("arguments", {})
    is_count = type(times) is int and 0 < times < 10**9
    if not (isinstance(tool, str) and (is_count or times == EACH) and isinstance(arguments, dict)):
        return None
    tidied = {}
    for path, rules in arguments.items():
        listed = rules if isinstance(rules, list) else [rules]
        tidied[path] = [rule for rule in listed if _is_rule(rule)]  # with none left, no value passes
    entry = {"tool": tool, "times": times, "arguments": tidied}
    try:
        json.dumps(entry, ensure_ascii=False, allow_nan=False).encode()
    except ValueError:  # a NaN or half of a surrogate pair, which no record can hold
        return None
    return entry


def _is_rule(rule: Any) -> bool:
    if not isinstance(rule, dict):
        return bool(rule == FREE)
    if rule.keys() == {"is"}:
        return True
    where = rule.get("where", {})
    if not (isinstance(where, dict) and all(isinstance(each, str | int | float) for each in where.values())):
        return False
    texts = {key: value for key, value in rule.items() if key != "where"}
    if not all(isinstance(value, str) for value in texts.values()):
        return False
    if texts.keys() == {"like", "from"}:
        return bool(texts["like"].count("{}") == 1)
    return texts.keys() == {"from"} or rule.keys() == {"link_in"}


class ToolEntries:
    """A plan's entries for one tool, filed by their "is" values, since a plan may have hundreds."""

    def __init__(self, entries: Iterable[JsonObject]) -> None:
        self.all = list(entries)
        self._by_value: dict[str, list[JsonObject]] = {}
        for entry in self.all:
            planned = [planned_values(rules) for rules in entry["arguments"].values()]
            for spelling in set(map(canonical, scalars(planned))):
                self._by_value.setdefault(spelling, []).append(entry)

    def likely_for(self, values: JsonObject) -> list[JsonObject]:
        """Those that name the rarest of a call's values. Another entry may fit the call too."""
        found = (self._by_value.get(canonical(value)) for value in scalars(values))
        return min(filter(None, found), key=len, default=[])


@dataclass(slots=True)
class _Uses:
    """Of one entry. A key is a call, or stands for one that was made before the plan."""

    calls: dict[object, tuple[str, ...]] = field(default_factory=dict)
    by_values: dict[str, object] = field(default_factory=dict)


class Plans:
    """A conversation's plans. Its inner agents share them."""

    __slots__ = ("_uses", "current", "earlier_entries", "left_over")

    def __init__(self) -> None:
        self.current: Planned | None = None  # for the user's latest message
        self.left_over: tuple[JsonObject, ...] = ()  # the unused entries of the plan before it
        self.earlier_entries: tuple[JsonObject, ...] = ()  # of all plans before it
        self._uses: dict[str, _Uses] = {}

    def add(self, planned: Planned) -> None:
        """Take in a plan. On Temporal two workers may make one at once, and then the first counts."""
        if self.current is None:
            self.current = planned
            for use in planned.spent:
                self._add_use(object(), use)

    def end_run(self) -> None:
        """The user has sent another message, so the plan no longer holds."""
        if self.current is None:
            return
        entries = self.current.entries
        self.left_over = tuple(entry for entry in entries if not self._calls_of(entry_key(entry)))
        self.earlier_entries += entries
        self.current = None
        self._uses = {}

    def note_use(self, state: CallState, use: PlanUse) -> None:
        """A call has been checked, and fits an entry."""
        self._add_use(state, use)

    def give_back(self, state: CallState, use: PlanUse) -> None:
        """The call has surely had no effect, or is checked anew, so another may take its place."""
        uses = self._uses.get(use.entry)
        if uses and uses.calls.pop(state, None) is not None:
            for value in use.values:
                if uses.by_values.get(value) is state:
                    del uses.by_values[value]

    def has_room(self, entry: JsonObject, use: PlanUse, state: CallState | None) -> bool:
        """Whether the entry allows this use, beside those of other calls."""
        uses = self._uses.get(use.entry)
        if uses is None:
            return True
        if entry["times"] == EACH:
            return all(uses.by_values.get(value, state) is state for value in use.values)
        return state in uses.calls or len(uses.calls) < int(entry["times"])

    def _calls_of(self, key: str) -> int:
        return len(self._uses[key].calls) if key in self._uses else 0

    def _add_use(self, call: object, use: PlanUse) -> None:
        uses = self._uses.setdefault(use.entry, _Uses())
        uses.calls[call] = use.values
        for value in use.values:
            uses.by_values.setdefault(value, call)
