"""Gathers like held calls, so that a person can decide them together.

A group's id is made from the ids of its calls. A command that names it therefore decides the calls that
were listed with it, and never one that is held later.
"""

import re
from collections.abc import Mapping, Sequence
from hashlib import blake2b

from ferrule.core.events import ToolCall
from ferrule.runtime.decisions import Decisions

_SMALLEST_GROUP = 3
_GROUP_ID = re.compile(r"\d+-calls-[0-9a-f]{10}")


def grouped(pending: Sequence[ToolCall]) -> list[list[ToolCall]]:
    """Calls to one tool with the same kinds of hold, if there are several. Any other call is alone."""
    alike: dict[object, list[ToolCall]] = {}
    for call in pending:
        callers = call.id.rpartition("/")[0]  # two inner agents may have different tools of one name
        alike.setdefault((callers, call.name, frozenset(call.holds)), []).append(call)
    groups = []
    for calls in alike.values():
        if len(calls) >= _SMALLEST_GROUP:
            groups.append(calls)
        else:
            groups += [[call] for call in calls]
    positions = {call.id: position for position, call in enumerate(pending)}
    return sorted(groups, key=lambda group: positions[group[0].id])


def group_id(calls: Sequence[ToolCall]) -> str:
    """What `--approve` and `--deny` take for all of these calls."""
    ids = "\n".join(call.id for call in calls)
    return f"{len(calls)}-calls-{blake2b(ids.encode(), digest_size=5).hexdigest()}"


def names_a_group(decisions: Decisions) -> bool:
    """Whether a yes or a no is for a group."""
    return any(map(_GROUP_ID.fullmatch, (*decisions.get("approve", ()), *decisions.get("deny", ()))))


def with_groups_expanded(decisions: Decisions, pending: Sequence[ToolCall]) -> Decisions:
    """The same decisions by call. One on a single call wins over its group's.

    Raises ValueError for a group that is not held as it was listed.
    """
    groups = {group_id(group): group for group in grouped(pending)}
    approve = list(decisions.get("approve", ()))
    deny = decisions.get("deny", {})
    reasons = deny if isinstance(deny, Mapping) else dict.fromkeys(deny, "")
    named = {*approve, *reasons, *decisions.get("edit", ()), *decisions.get("remember", ())}

    def call_ids(name: str) -> list[str]:
        if name in groups:
            return [call.id for call in groups[name] if call.id not in named]
        if _GROUP_ID.fullmatch(name) and all(call.id != name for call in pending):
            raise ValueError(f"the calls of {name} are no longer all held; resume with no decision to see")
        return [name]

    expanded = decisions.copy()
    expanded["approve"] = [call_id for name in approve for call_id in call_ids(name)]
    expanded["deny"] = {call_id: reason for name, reason in reasons.items() for call_id in call_ids(name)}
    return expanded
