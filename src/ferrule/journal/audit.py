"""Reads from a conversation's records which writes were asked for, and who or what let each of them run."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain
from typing import Literal

from ferrule.core import messages
from ferrule.core.calls import CallState, Phase
from ferrule.core.records import (
    Approved,
    CallRecord,
    Checked,
    Clearance,
    Definition,
    Effect,
    JsonObject,
    Nested,
    Record,
    Result,
    Started,
)
from ferrule.core.transcript import Transcript
from ferrule.journal.codec import TimedRecord

# "default" is for a tool that asks for no approval, at a time when the guard had no say.
# "unrecorded" is for a write in format 1 that nobody approved: it does not say which of the others it was.
Authority = Literal["person", "default", "unrecorded"] | Clearance


@dataclass(frozen=True, slots=True)
class Decided:
    """One yes or no. `by` is None if the program named nobody."""

    verdict: Literal["approved", "edited", "denied"]
    by: str | None
    at: datetime


@dataclass(frozen=True, slots=True)
class Write:
    """One call to a tool that writes, whether or not it ran.

    `at` is when it first started, or else when it was asked for. `outcome` is as in `ToolCall`, or while the
    call is open "held", "waiting", "started" or "unknown".
    `starts` is above 1 if it ran again after a crash.
    `allowed_by` is what let it start the last time, or None if it never did. `decided_by` is who gave the
    latest decision, or the earlier yes that was remembered.
    """

    conversation_id: str
    owner: str | None
    call_id: str
    at: datetime
    tool: str
    effect: Effect
    arguments: JsonObject
    outcome: str
    starts: int
    allowed_by: Authority | None
    decided_by: str | None
    decisions: tuple[Decided, ...]


@dataclass(slots=True)
class _Trail:
    """What has happened to one call so far."""

    state: CallState
    agents: tuple[str, ...]
    effect: Effect
    at: datetime
    starts: int = 0
    allowed_by: Authority | None = None
    decided_by: str | None = None
    decisions: list[Decided] = field(default_factory=list)


class _Remembered:
    """Who gave each yes that was remembered."""

    def __init__(self) -> None:
        # By tool and target, where None is every call; then by the agents that lead to the tool.
        self._names: dict[tuple[str, str | None], dict[tuple[str, ...], str]] = {}

    def add(self, agents: tuple[str, ...], state: CallState, approval: Approved) -> None:
        if approval.remember and state.checked:
            for target in state.checked.targets if approval.remember == "target" else (None,):
                self._names.setdefault((state.call.name, target), {})[agents] = approval.by

    def who_cleared(self, agents: tuple[str, ...], tool: str, checked: Checked) -> str | None:
        """Several people, if each agreed to some of the call's targets."""
        names: list[str] = []
        for target in checked.targets or (None,):
            by_agents = self._names.get((tool, target), {})
            names += [by_agents[agents]] if agents in by_agents else by_agents.values()
        return ", ".join(dict.fromkeys(filter(None, names))) or None


def writes_in(conversation_id: str, records: Iterable[TimedRecord]) -> Iterator[Write]:
    """In the order in which they were asked for, those of inner agents included. Raises ValueError."""
    transcript = Transcript()
    trails: dict[str, _Trail] = {}
    remembered = _Remembered()
    for at, outer_record in records:
        transcript.append(outer_record)
        callers, agent, record = _innermost(transcript, outer_record)
        if not isinstance(record, CallRecord):
            continue
        state, when = agent.calls[record.call_id], datetime.fromtimestamp(at, UTC)
        path = "/".join((*callers, record.call_id))
        if path not in trails:
            trails[path] = _new_trail(agent, state, when)
        _follow(trails[path], record, when, remembered)
    for path, trail in trails.items():
        if trail.effect != "read" and not _only_makes_calls(trail):
            yield _as_write(conversation_id, transcript.owner, path, trail)


def _innermost(transcript: Transcript, record: Record) -> tuple[list[str], Transcript, Record]:
    callers = []
    while isinstance(record, Nested):
        callers.append(record.call_id)
        transcript, record = transcript.inner[record.call_id], record.record
    return callers, transcript, record


def _new_trail(agent: Transcript, state: CallState, when: datetime) -> _Trail:
    effect: Effect = "read"  # a call that was not valid is not listed
    if state.checked:
        effect = state.checked.effect
    elif state.result and state.result.outcome == "denied":  # by a deny rule, which leaves no `Checked`
        definition = _definition_of(agent, state.call.name)
        effect = definition.effect if definition else "write"
    return _Trail(state, agent.agents, effect, when)


def _definition_of(agent: Transcript, tool: str) -> Definition | None:
    setup = agent.view.setup
    found = (each for call in agent.calls.values() if call.result for each in call.result.found)
    return next((each for each in chain(setup.tools, setup.deferred, found) if each.name == tool), None)


def _only_makes_calls(trail: _Trail) -> bool:
    """Of an agent or a program, the writes are listed instead, unless a person was asked about it."""
    state = trail.state
    if trail.decisions or state.is_held:
        return False
    return state.inner is not None or (state.checked is not None and state.checked.makes_calls)


def _follow(trail: _Trail, record: CallRecord, when: datetime, remembered: _Remembered) -> None:
    state = trail.state
    match record:
        case Checked():
            trail.effect = record.effect
        case Approved():
            _add_decision(trail, "edited" if record.edited else "approved", record.by, record.at, when)
            remembered.add(trail.agents, state, record)
        case Result() if _is_a_persons_no(state, record):
            _add_decision(trail, "denied", record.denied_by, record.denied_at, when)
        case Started():
            assert state.checked is not None
            if not trail.starts:
                trail.at = when
            trail.starts += 1
            trail.allowed_by = "person" if state.approved else _clearance_of(state.checked)
            if trail.allowed_by == "remembered":
                trail.decided_by = remembered.who_cleared(trail.agents, state.call.name, state.checked)


def _is_a_persons_no(state: CallState, result: Result) -> bool:
    """In format 1, only the wording tells it from a rule's refusal."""
    if result.denied_at is not None:
        return True
    return state.previous_phase in (Phase.HELD, Phase.CLEARED) and (
        result.outcome in ("denied", "unknown") and messages.DENIED in result.text
    )


def _clearance_of(checked: Checked) -> Authority:
    is_format_1 = checked.idempotent is None
    return checked.cleared_by or ("unrecorded" if is_format_1 else "default")


def _add_decision(
    trail: _Trail,
    verdict: Literal["approved", "edited", "denied"],
    by: str,
    at: float | None,
    stored: datetime,
) -> None:
    trail.decided_by = by or None
    trail.decisions.append(
        Decided(verdict, by or None, stored if at is None else datetime.fromtimestamp(at, UTC))
    )


def _as_write(conversation_id: str, owner: str | None, path: str, trail: _Trail) -> Write:
    state = trail.state
    return Write(
        conversation_id=conversation_id,
        owner=owner,
        call_id=path,
        at=trail.at,
        tool=state.call.name,
        effect=trail.effect,
        arguments=_arguments_of(state),
        outcome=_outcome_of(state),
        starts=trail.starts,
        allowed_by=trail.allowed_by,
        decided_by=trail.decided_by,
        decisions=tuple(trail.decisions),
    )


def _arguments_of(state: CallState) -> JsonObject:
    """The values that ran or would have. Those of a call that a rule forbade are the model's own."""
    if state.checked:
        return dict(state.checked.values or state.checked.arguments)
    with suppress(TypeError, ValueError):
        return dict(json.loads(state.call.arguments))
    return {"": state.call.arguments}


def _outcome_of(state: CallState) -> str:
    if state.result:
        return state.result.outcome
    if state.is_held:
        return "unknown" if state.started else "held"
    return "started" if state.started else "waiting"
