"""Orders a turn's calls, so that running them together gives the outcome of running them one by one.

The rules are these:

- Two reads never conflict. Any other pair does, unless both declare locks and those are disjoint.
- A call is *ready* once no earlier call that it conflicts with is open.
- A write is *blocked*, and will not run, once an earlier write that it conflicts with has not succeeded.
  That is unless it was opened after that write's result, so that its caller could know of the failure.

Nothing is scheduled until every call of the turn has been checked, since only then are its locks known.

Comparing every pair would be quadratic in the size of a turn. So each open call is filed in a few groups,
by lock name and by whether it writes, and a call that must wait watches only the last call in its way. When
that one finishes, the call is placed anew.

Stored records and Temporal histories were made under these rules, so they are part of those formats.
"""

from bisect import bisect_left
from typing import NamedTuple

from ferrule.core import messages
from ferrule.core.calls import CallState
from ferrule.core.records import CallRecord, Checked, Interrupted, Result, Started

_EVERY_CALL, _CALLS_WITHOUT_LOCKS = 0, 1


class _Group(NamedTuple):
    key: str | int  # a lock name, or one of the two above
    writes_only: bool


def conflict(one: CallState, other: CallState) -> bool:
    """Whether the order of these two calls can matter."""
    if not (one.writes or other.writes):
        return False
    if one.locks and other.locks:
        return not set(one.locks).isdisjoint(other.locks)
    return True


class Turn:
    """Calls that are open together, and which of them may start."""

    def __init__(self) -> None:
        self.calls: list[CallState] = []
        self.open: dict[str, CallState] = {}
        self.unchecked: dict[str, CallState] = {}
        self.ready: dict[str, CallState] = {}  # nothing is in their way, though they may be held
        self.started: dict[str, CallState] = {}  # the open calls that have started at any time
        self.blocked: dict[str, str] = {}  # with the reason to give the model
        self._has_writes = False
        self._members: dict[_Group, list[int]] = {}  # the positions of open calls, ascending
        self._first_failure: dict[_Group, CallState] = {}
        self._calls_at_failure: dict[int, int] = {}  # by a failed write's position, how many there were then
        self._watchers: dict[int, list[CallState]] = {}  # by the position of the call in their way

    def add(self, state: CallState) -> None:
        """Put a new call after the others."""
        self.calls.append(state)
        self.open[state.call.id] = self.unchecked[state.call.id] = state

    def apply(self, state: CallState, record: CallRecord) -> None:
        """Apply a record to one of the open calls. Raises ValueError if it may not come now."""
        if isinstance(record, Started):
            if record.call_id not in self.ready:
                raise ValueError(f"call {record.call_id!r} is not free to start")
            state.apply(record)
            self.started[record.call_id] = self.ready.pop(record.call_id)
            return
        before = state.checked
        state.apply(record)
        if isinstance(record, Checked):
            self._on_checked(state, before, record)
        elif isinstance(record, Result):
            self._on_finished(state)
        elif isinstance(record, Interrupted):
            self.ready[record.call_id] = state

    def _on_checked(self, state: CallState, before: Checked | None, checked: Checked) -> None:
        self._has_writes = self._has_writes or checked.effect != "read"
        if before is None:
            del self.unchecked[checked.call_id]
        elif (before.locks, before.effect) == (checked.locks, checked.effect):
            return
        else:
            self.ready.pop(checked.call_id, None)  # other calls may be in its way now
        if not self.unchecked:
            self._schedule_all()
        changed_by_hook = before is not None and checked.proposed is not None
        if changed_by_hook and self._is_overtaken(state):
            self.ready.pop(checked.call_id, None)
            self.blocked[checked.call_id] = messages.OVERTAKEN

    def _is_overtaken(self, state: CallState) -> bool:
        later = self.calls[state.position + 1 :]
        return any(other.started and conflict(state, other) for other in later)

    def _on_finished(self, state: CallState) -> None:
        call_id = state.call.id
        del self.open[call_id]
        self.ready.pop(call_id, None)
        self.started.pop(call_id, None)
        self.blocked.pop(call_id, None)
        if state.writes and state.result and state.result.outcome != "ok":
            self._calls_at_failure[state.position] = len(self.calls)
        if self.unchecked:
            self._has_writes = self._has_writes or state.writes
            self.unchecked.pop(call_id, None)
            if not self.unchecked:
                self._schedule_all()
        elif self.open and self._members:
            for group in _groups_of(state):
                members = self._members[group]
                del members[bisect_left(members, state.position)]
            self._note_failure(state)
            for watcher in self._watchers.pop(state.position, ()):
                self._place(watcher)

    def _schedule_all(self) -> None:
        if not self._has_writes:  # the usual turn, in which nothing conflicts
            self.ready = {call_id: state for call_id, state in self.open.items() if not state.is_running}
            return
        self.ready = {}
        self._members = {}
        self._first_failure = {}
        self._watchers = {}
        for state in self.calls:
            if state.result:
                self._note_failure(state)
                continue
            self._place(state)
            for group in _groups_of(state):
                self._members.setdefault(group, []).append(state.position)

    def _note_failure(self, state: CallState) -> None:
        if state.position not in self._calls_at_failure:
            return
        for group in _groups_of(state):
            first = self._first_failure.get(group)
            if first is None or state.position < first.position:
                self._first_failure[group] = state

    def _place(self, state: CallState) -> None:
        """Make the call ready, or blocked, or a watcher of the last call in its way."""
        call_id = state.call.id
        if state.result or state.is_running or call_id in self.blocked:
            return
        in_its_way = []
        for group in _groups_in_conflict_with(state):
            if state.writes and (failure := self._failure_before(state, group)):
                reason = messages.AFTER_FAILURE.format(name=failure.call.name[:64], call_id=failure.call.id)
                self.blocked[call_id] = reason
                return
            members = self._members.get(group, ())
            earlier_members = bisect_left(members, state.position)
            if earlier_members:
                in_its_way.append(members[earlier_members - 1])
        if in_its_way:
            self._watchers.setdefault(max(in_its_way), []).append(state)
        else:
            self.ready[call_id] = state

    def _failure_before(self, state: CallState, group: _Group) -> CallState | None:
        """The group's first write that comes before this call, and failed after this call was opened."""
        first = self._first_failure.get(group)
        if first is None:
            return None
        for position in range(first.position, state.position):  # in a model's turn, the first one is it
            earlier = self.calls[position]
            if self._calls_at_failure.get(position, 0) > state.position and group in _groups_of(earlier):
                return earlier
        return None


def _groups_of(state: CallState) -> list[_Group]:
    keys: tuple[str | int, ...] = (_EVERY_CALL, *(state.locks or (_CALLS_WITHOUT_LOCKS,)))
    groups = [_Group(key, False) for key in keys]
    if state.writes:
        groups += [_Group(key, True) for key in keys]
    return groups


def _groups_in_conflict_with(state: CallState) -> list[_Group]:
    keys: tuple[str | int, ...] = (_CALLS_WITHOUT_LOCKS, *state.locks) if state.locks else (_EVERY_CALL,)
    writes_only = not state.writes
    return [_Group(key, writes_only) for key in keys]
