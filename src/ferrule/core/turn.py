"""Orders one reply's calls, so that running them together gives the outcome of running them in turn.

Two reads never conflict. Any other pair does, unless both declare locks and those are disjoint. A call
is ready once no earlier call that it conflicts with is open. A write is doomed, and will not run, once
an earlier write that it conflicts with has not succeeded.

To keep that near linear, calls are filed in groups by lock name, and a blocked call watches only the
last call in its way.
"""

import json
from bisect import bisect_left
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ferrule.core import messages
from ferrule.core.records import Call, Checked, Result

if TYPE_CHECKING:
    from ferrule.core.transcript import Transcript

_Group = tuple[bool, str | int]  # (only its writes?, a lock name or one of the two below)
_EVERY, _UNLOCKED = 0, 1


@dataclass(slots=True, eq=False)
class CallState:
    """All that the transcript says of one call."""

    call: Call
    sent: Call  # as the model wrote it, which differs for a call through the dispatcher
    position: int
    checked: Checked | None = None
    approved: bool = False
    approvals: int = 0
    edited: bool = False
    started: bool = False
    interrupted: bool = False
    result: Result | None = None
    inner: "Transcript | None" = None  # where the tool is an agent

    @property
    def writes(self) -> bool:
        if self.checked is None:
            return self.result is not None and self.result.blocks_writes
        return self.checked.effect != "read"

    @property
    def locks(self) -> tuple[str, ...]:
        return self.checked.locks if self.checked else ()

    @property
    def edit(self) -> str | None:
        """The arguments as a person changed them. The model must hear of these, and not of its own."""
        if not (self.edited and self.checked):
            return None
        return json.dumps(self.checked.proposed or self.checked.arguments, ensure_ascii=False)

    @property
    def hold(self) -> str | None:
        """Why the call waits for a person, if it does."""
        held = self.checked and self.checked.holds and not (self.approved or self.result)
        return self.reason if held else None

    @property
    def ticket(self) -> str:
        """The id to decide by. It changes after a yes, so a late copy of that yes cannot repeat the call."""
        return f"{self.call.id}#{self.approvals + 1}" if self.approvals else self.call.id

    @property
    def waits(self) -> bool:
        """For a person, be it through an inner agent."""
        return bool(self.hold or (self.inner and self.interrupted and not self.started))

    @property
    def reason(self) -> str | None:
        return " ".join(self.checked.holds.values()) if self.checked and self.checked.holds else None


def conflict(one: CallState, other: CallState) -> bool:
    disjoint = one.locks and other.locks and set(one.locks).isdisjoint(other.locks)
    return (one.writes or other.writes) and not disjoint


class Turn:
    def __init__(self, calls: dict[str, CallState]) -> None:
        self.calls = list(calls.values())
        self.open = calls
        self.unchecked = calls.copy()
        self.ready: dict[str, CallState] = {}  # free to start, but for any hold
        self.doomed: dict[str, str] = {}  # with what to tell the model
        self._any_writes = False
        self._members: dict[_Group, list[int]] = {}  # positions of open calls, ascending
        self._first_failure: dict[_Group, CallState] = {}
        self._watchers: dict[int, list[CallState]] = {}

    def check(self, state: CallState, checked: Checked) -> None:
        before, state.checked, state.approved = state.checked, checked, False
        self._any_writes |= checked.effect != "read"
        moved = before is not None and (before.locks, before.effect) != (checked.locks, checked.effect)
        if (self.unchecked.pop(state.call.id, None) or moved) and not self.unchecked:
            self._plan()
        if moved and checked.proposed is not None:
            later = self.calls[state.position + 1 :]
            if any(other.started and conflict(state, other) for other in later):
                self.ready.pop(state.call.id, None)
                self.doomed[state.call.id] = messages.OVERTAKEN

    def start(self, state: CallState) -> None:
        state.started = True
        del self.ready[state.call.id]

    def interrupt(self, state: CallState) -> None:
        state.started, state.interrupted = False, True
        self.ready[state.call.id] = state

    def finish(self, state: CallState, result: Result) -> None:
        state.result = result
        del self.open[result.call_id]
        self.ready.pop(result.call_id, None)
        self.doomed.pop(result.call_id, None)
        if self.unchecked:
            self._any_writes |= state.writes
            if self.unchecked.pop(result.call_id, None) and not self.unchecked:
                self._plan()
        elif self.open and self._members:
            for group in _groups(state):
                members = self._members[group]
                del members[bisect_left(members, state.position)]
            self._note_failure(state)
            for watcher in self._watchers.pop(state.position, ()):
                self._place(watcher)

    def _plan(self) -> None:
        if not self._any_writes:  # the usual turn, in which nothing conflicts
            self.ready = {key: state for key, state in self.open.items() if not state.started}
            return
        self.ready, self._members, self._first_failure, self._watchers = {}, {}, {}, {}
        for state in self.calls:
            if state.result:
                self._note_failure(state)
                continue
            self._place(state)
            for group in _groups(state):
                self._members.setdefault(group, []).append(state.position)

    def _note_failure(self, state: CallState) -> None:
        if state.writes and state.result and state.result.outcome != "ok":
            for group in _groups(state):
                if self._first_failure.setdefault(group, state).position > state.position:
                    self._first_failure[group] = state

    def _place(self, state: CallState) -> None:
        if state.result or state.started or state.call.id in self.doomed:
            return
        blocker = -1
        for group in _rivals(state):
            failure = self._first_failure.get(group)
            if failure and state.writes and failure.position < state.position:
                name, call_id = failure.call.name[:64], failure.call.id
                self.doomed[state.call.id] = messages.AFTER_FAILURE.format(name=name, call_id=call_id)
                return
            members = self._members.get(group, ())
            if earlier := bisect_left(members, state.position):
                blocker = max(blocker, members[earlier - 1])
        if blocker < 0:
            self.ready[state.call.id] = state
        else:
            self._watchers.setdefault(blocker, []).append(state)


def _groups(state: CallState) -> list[_Group]:
    keys: tuple[str | int, ...] = (_EVERY, *(state.locks or (_UNLOCKED,)))
    return [(only_writes, key) for only_writes in {False, state.writes} for key in keys]


def _rivals(state: CallState) -> list[_Group]:
    keys: tuple[str | int, ...] = (_UNLOCKED, *state.locks) if state.locks else (_EVERY,)
    return [(not state.writes, key) for key in keys]
