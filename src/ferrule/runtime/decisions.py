"""What a person may say about a held call."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypedDict

from ferrule.core.records import JsonObject, Scope
from ferrule.runtime.prompts import require_name


@dataclass(frozen=True, slots=True)
class Approve:
    """Run the call, with other `arguments` if they are given.

    `remember="tool"` or `"target"` stops the guard from asking about such calls to this tool, from now to
    the end of the conversation. `ToolCall.can_remember` says which of the two would make a difference.
    `by` names who decided, for the record.
    """

    arguments: JsonObject | None = None
    remember: Scope | None = None
    by: str | None = None

    def __post_init__(self) -> None:
        require_name("by", self.by)
        if self.remember not in (None, "tool", "target"):
            raise ValueError(f"remember must be 'tool' or 'target', not {self.remember!r}")


@dataclass(frozen=True, slots=True)
class Deny:
    """Do not run the call. The model reads the `reason`, and does not learn `by` whom it was decided."""

    reason: str = ""
    by: str | None = None

    def __post_init__(self) -> None:
        require_name("by", self.by)

    def __bool__(self) -> bool:
        return False


Decision = bool | Approve | Deny | None  # None leaves the call held
Approver = Callable[..., Decision | Awaitable[Decision]]  # of the ToolCall, and the Context if it takes one


class Decisions(TypedDict, total=False):
    """The keywords of `resume`: decisions by call id, and `by` whom. To edit or remember is to approve."""

    approve: Iterable[str]
    deny: Mapping[str, str] | Iterable[str]
    edit: Mapping[str, JsonObject]
    remember: Mapping[str, Scope]
    by: str | None


def by_call(
    approve: Iterable[str] = (),
    deny: Mapping[str, str] | Iterable[str] = (),
    edit: Mapping[str, JsonObject] | None = None,
    remember: Mapping[str, Scope] | None = None,
    by: str | None = None,
) -> dict[str, Decision]:
    """The keywords of `resume`, as one decision for each call id."""
    if isinstance(approve, str | bool) or isinstance(deny, str | bool):
        raise TypeError("approve takes a list of call ids, and deny a dict from call id to reason")
    edit, remember = edit or {}, remember or {}
    if not all(isinstance(arguments, Mapping) for arguments in edit.values()):
        raise TypeError("edit takes a dict from call id to all of the call's new arguments")
    reasons = deny if isinstance(deny, Mapping) else dict.fromkeys(deny, "")
    decisions: dict[str, Decision] = {
        call_id: Approve(edit.get(call_id), remember.get(call_id), by)
        for call_id in (*approve, *edit, *remember)
    }
    if both := decisions.keys() & reasons.keys():
        raise ValueError(f"call {min(both)!r} is both approved and denied")
    return decisions | {call_id: Deny(reason or "", by) for call_id, reason in reasons.items()}
