"""What counts as the same call, and which calls may repeat a write whose outcome is unknown.

After such a write, every call to its tool is held until a person approves one. The same call stays held
beyond that, until it gets a yes of its own. A no lifts nothing, as the model may try again under a new id.
"""

import json
from collections.abc import Container
from contextlib import suppress
from datetime import datetime
from decimal import Decimal, InvalidOperation
from typing import Any

from ferrule.core.calls import CallState
from ferrule.core.records import Checked, JsonObject

_MOST_MATCHED_ITEMS = 100  # matching items pair by pair is quadratic


def same_call(one: Checked, other: Checked) -> bool:
    """Whether two calls to one tool ask for the same thing.

    They do if their validated values agree wherever the model gave one. So a default that is spelt out
    changes nothing, and nor does what a default or the hook makes anew each time, such as a request id. In
    doubt the answer is yes, since that costs only a question.
    """
    given, other_given = _as_proposed(one), _as_proposed(other)
    if given == other_given:
        return True
    values, other_values = one.values, other.values
    if values is None or other_values is None:  # format 1 has no values, so any other key may be a default
        shared = one.arguments.keys() & other.arguments.keys()
        return all(agree(one.arguments[key], other.arguments[key]) for key in shared)
    return agree(values, other_values, given, other_given)


def _as_proposed(checked: Checked) -> JsonObject:
    return checked.arguments if checked.proposed is None else checked.proposed


def agree(one: Any, other: Any, given: Any = None, other_given: Any = None) -> bool:
    """Whether two JSON values mean the same. The `given` ones are what each was made from, if known."""
    if isinstance(one, dict) and isinstance(other, dict):
        return _members_agree(one, other, given, other_given)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and _items_agree(one, other, given, other_given)
    return bool(_meaning(one) == _meaning(other))


def _members_agree(one: JsonObject, other: JsonObject, given: Any, other_given: Any) -> bool:
    if not (isinstance(given, dict) or isinstance(other_given, dict)):
        return all(agree(one.get(key), other.get(key)) for key in one.keys() | other.keys())
    given = given if isinstance(given, dict) else {}
    other_given = other_given if isinstance(other_given, dict) else {}
    keys = given.keys() | other_given.keys()
    # What only one of them adds may be a default that we cannot see, such as that of a server.
    if one.keys() <= other.keys() or other.keys() <= one.keys():
        keys &= one.keys() & other.keys()
    return all(agree(one.get(key), other.get(key), given.get(key), other_given.get(key)) for key in keys)


def _items_agree(one: list[Any], other: list[Any], given: Any, other_given: Any) -> bool:
    """In any order: a set has none, and a mail to the same people in another order is the same mail."""
    items, other_items = _with_given(one, given), _with_given(other, other_given)
    if all(map(_item_agrees, items, other_items)):
        return True
    if len(items) > _MOST_MATCHED_ITEMS:
        return sorted(map(_canonical, one)) == sorted(map(_canonical, other))
    for item in items:
        match = next((each for each in other_items if _item_agrees(item, each)), None)
        if match is None:
            return False
        other_items.remove(match)
    return True


def _with_given(items: list[Any], given: Any) -> list[tuple[Any, Any]]:
    if isinstance(given, list) and len(given) == len(items):
        return list(zip(items, given, strict=True))
    return [(item, None) for item in items]


def _item_agrees(one: tuple[Any, Any], other: tuple[Any, Any]) -> bool:
    return agree(one[0], other[0], one[1], other[1])


def _meaning(value: Any) -> Any:
    """Decimals and instants are strings in JSON, and each has many spellings."""
    if isinstance(value, str) and value[-1:] in "0123456789Z" and len(value) < 64:
        with suppress(InvalidOperation):
            number = Decimal(value)
            if number.is_finite():
                return number
        with suppress(ValueError):
            return datetime.fromisoformat(value)
    return value


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def as_written(state: CallState) -> tuple[str, str]:
    """Identifies a call that may not be valid, and so has no values, to count how often it has failed."""
    try:
        return state.call.name, _canonical(json.loads(state.call.arguments))
    except (ValueError, RecursionError):
        return state.call.name, state.call.arguments


class UnknownWrites:
    """A conversation's writes that may have taken effect. Its inner agents share them."""

    def __init__(self) -> None:
        self.held_tools: dict[str, str] = {}  # with the id of the call that is the reason
        self.writes: list[tuple[str, Checked]] = []  # each with its tool

    def __bool__(self) -> bool:
        return bool(self.held_tools or self.writes)

    def add(self, state: CallState) -> None:
        """Note a call whose outcome is unknown."""
        self.held_tools[state.call.name] = state.call.id
        if state.checked:
            self.writes.append((state.call.name, state.checked))

    def repeated_by(self, tool: str, checked: Checked, known_tools: Container[str]) -> str | None:
        """The id of the write that this call may repeat. A tool that is gone may have been renamed."""
        if tool in self.held_tools:
            return self.held_tools[tool]
        for name, earlier in self.writes:
            may_be_renamed = name not in known_tools and checked.effect != "read"
            if (name == tool or may_be_renamed) and same_call(earlier, checked):
                return earlier.call_id
        return None

    def lift(self, state: CallState, turn: list[CallState]) -> None:
        """Take in a yes to one of the calls of `turn`."""
        tool, checked = state.call.name, state.checked
        if checked is None or checked.after_unknown is None:
            return
        self.writes = [
            (name, earlier)
            for name, earlier in self.writes
            if not (
                (name == tool or earlier.call_id == checked.after_unknown) and same_call(earlier, checked)
            )
        ]
        # If the unknown write is another call of this turn, the model has yet to hear of it and try again.
        is_sibling = any(other is not state and other.call.id == checked.after_unknown for other in turn)
        if self.held_tools.get(tool) == checked.after_unknown and not is_sibling:
            del self.held_tools[tool]
