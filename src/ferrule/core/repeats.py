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
from ferrule.core.records import Checked


def same_call(one: Checked, other: Checked) -> bool:
    """Whether two calls to one tool ask for the same thing.

    They do if their validated values agree wherever either of them gave one. So a default that is spelt out
    changes nothing, and nor does a default that is new each time, such as a request id. In doubt the answer
    is yes, since that costs only a question.
    """
    if (one.proposed or one.arguments) == (other.proposed or other.arguments):
        return True
    values, other_values = one.values, other.values
    if values is None or other_values is None:  # format 1 has no values, so any other key may be a default
        shared = one.arguments.keys() & other.arguments.keys()
        return all(agree(one.arguments[key], other.arguments[key]) for key in shared)
    return agree(values, other_values, (one.arguments, other.arguments))


def agree(one: Any, other: Any, given: tuple[Any, ...] = ()) -> bool:
    """Whether two JSON values mean the same. Of objects, only the keys in the `given` ones count, if any."""
    if isinstance(one, dict) and isinstance(other, dict):
        objects = [each for each in given if isinstance(each, dict)]
        keys = {key for each in objects or (one, other) for key in each}
        return all(
            agree(one.get(key), other.get(key), tuple(each.get(key) for each in objects)) for key in keys
        )
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and _items_agree(one, other, given)
    return bool(_meaning(one) == _meaning(other))


def _items_agree(one: list[Any], other: list[Any], given: tuple[Any, ...]) -> bool:
    lists = [each for each in given if isinstance(each, list) and len(each) == len(one)]
    if all(
        agree(first, second, tuple(rest)) for first, second, *rest in zip(one, other, *lists, strict=True)
    ):
        return True
    # A set has no order, and a mail to the same people in another order is the same mail.
    return sorted(map(_canonical, one)) == sorted(map(_canonical, other))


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
        self._held_tools: dict[str, str] = {}  # with the id of the call that is the reason
        self._writes: list[tuple[str, Checked]] = []

    def __bool__(self) -> bool:
        return bool(self._held_tools or self._writes)

    def add(self, state: CallState) -> None:
        """Note a call whose outcome is unknown."""
        self._held_tools[state.call.name] = state.call.id
        if state.checked:
            self._writes.append((state.call.name, state.checked))

    def repeated_by(self, tool: str, checked: Checked, known_tools: Container[str]) -> str | None:
        """The id of the write that this call may repeat. A tool that is gone may have been renamed."""
        if tool in self._held_tools:
            return self._held_tools[tool]
        for name, earlier in self._writes:
            may_be_renamed = name not in known_tools and checked.effect != "read"
            if (name == tool or may_be_renamed) and same_call(earlier, checked):
                return earlier.call_id
        return None

    def lift(self, state: CallState, turn: list[CallState]) -> None:
        """Take in a yes to one of the calls of `turn`."""
        tool, checked = state.call.name, state.checked
        if checked is None or checked.after_unknown is None:
            return
        self._writes = [
            (name, earlier)
            for name, earlier in self._writes
            if not (
                (name == tool or earlier.call_id == checked.after_unknown) and same_call(earlier, checked)
            )
        ]
        # If the unknown write is another call of this turn, the model has yet to hear of it and try again.
        is_sibling = any(other is not state and other.call.id == checked.after_unknown for other in turn)
        if self._held_tools.get(tool) == checked.after_unknown and not is_sibling:
            del self._held_tools[tool]
