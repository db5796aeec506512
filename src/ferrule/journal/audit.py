"""Reads from a conversation's records which writes were asked for, and who or what let each of them run."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from ferrule.core.calls import CallState
from ferrule.core.records import (
    Approved,
    CallRecord,
    Checked,
    Clearance,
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
Authority = Literal["person", "default"] | Clearance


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
    effect: Effect
    at: datetime
    starts: int = 0
    allowed_by: Authority | None = None
    decided_by: str | None = None
    decisions: list[Decided] = field(default_factory=list)


def writes_in(conversation_id: str, records: Iterable[TimedRecord]) -> Iterator[Write]:
    """In the order in which they were asked for, those of inner agents included. Raises ValueError."""
    transcript = Transcript()
    trails: dict[str, _Trail] = {}
    remembered_by: dict[str, str | None] = {}  # by tool
    for at, outer_record in records:
        transcript.append(outer_record)
        callers, agent, record = _innermost(transcript, outer_record)
        if not isinstance(record, CallRecord):
            continue
        state, when = agent.calls[record.call_id], datetime.fromtimestamp(at, UTC)
        path = "/".join((*callers, record.call_id))
        if path not in trails:
            trails[path] = _Trail(state, _effect_of(agent, state), when)
        _follow(trails[path], record, when, remembered_by)
    for path, trail in trails.items():
        runs_an_agent_unasked = trail.state.inner and not trail.decisions  # its own writes are listed
        if trail.effect != "read" and not runs_an_agent_unasked:
            yield _as_write(conversation_id, transcript.owner, path, trail)


def _innermost(transcript: Transcript, record: Record) -> tuple[list[str], Transcript, Record]:
    callers = []
    while isinstance(record, Nested):
        callers.append(record.call_id)
        transcript, record = transcript.inner[record.call_id], record.record
    return callers, transcript, record


def _effect_of(agent: Transcript, state: CallState) -> Effect:
    """A call that a deny rule has stopped has no `Checked`. One that was not valid is not listed."""
    if state.checked:
        return state.checked.effect
    if state.result is None or state.result.outcome != "denied":
        return "read"
    setup = agent.view.setup
    named = (each.effect for each in (*setup.tools, *setup.deferred) if each.name == state.call.name)
    return next(named, "write")


def _follow(trail: _Trail, record: CallRecord, when: datetime, remembered_by: dict[str, str | None]) -> None:
    state = trail.state
    match record:
        case Checked():
            trail.effect = record.effect
        case Approved():
            _add_decision(trail, "edited" if record.edited else "approved", record.by, record.at, when)
            if record.remember:
                remembered_by[state.call.name] = record.by or None
        case Result() if record.denied_at is not None or (record.outcome == "denied" and state.reason):
            _add_decision(trail, "denied", record.denied_by, record.denied_at, when)
        case Started():
            assert state.checked is not None
            if not trail.starts:
                trail.at = when
            trail.starts += 1
            trail.allowed_by = "person" if state.approved else state.checked.cleared_by or "default"
            if trail.allowed_by == "remembered":
                trail.decided_by = remembered_by.get(state.call.name)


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
