"""What a person may say about a held call."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypedDict

from ferrule.core.events import ToolCall
from ferrule.core.records import JsonObject


@dataclass(frozen=True, slots=True)
class Approve:
    """Run the call, with other `arguments` if they are given."""

    arguments: JsonObject | None = None


@dataclass(frozen=True, slots=True)
class Deny:
    """Do not run the call. The model reads the `reason`."""

    reason: str = ""

    def __bool__(self) -> bool:
        return False


Decision = bool | Approve | Deny | None  # None leaves the call held
Approver = Callable[[ToolCall], Decision | Awaitable[Decision]]


class Decisions(TypedDict, total=False):
    """The keywords of `resume`, by call id. An edit is also a yes."""

    approve: Iterable[str]
    deny: Mapping[str, str] | Iterable[str]
    edit: Mapping[str, JsonObject]


def by_call(
    approve: Iterable[str] = (),
    deny: Mapping[str, str] | Iterable[str] = (),
    edit: Mapping[str, JsonObject] | None = None,
) -> dict[str, Decision]:
    if isinstance(approve, str | bool) or isinstance(deny, str | bool):
        raise TypeError("approve takes a list of call ids, and deny a dict from call id to reason")
    if not all(isinstance(arguments, Mapping) for arguments in (edit or {}).values()):
        raise TypeError("edit takes a dict from call id to all of the call's new arguments")
    reasons = deny if isinstance(deny, Mapping) else dict.fromkeys(deny, "")
    decisions: dict[str, Decision] = dict.fromkeys(approve, True)
    decisions |= {call_id: Approve(arguments) for call_id, arguments in (edit or {}).items()}
    if both := decisions.keys() & reasons.keys():
        raise ValueError(f"call {min(both)!r} is both approved and denied")
    return decisions | {call_id: Deny(reason or "") for call_id, reason in reasons.items()}
