"""The append-only list of records, and the state that folding them gives."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from ferrule.core import messages
from ferrule.core.dispatch import DISPATCHER, searches, unwrapped
from ferrule.core.guard.evidence import DelegatedEvidence, Evidence
from ferrule.core.records import (
    Approved,
    CallRecord,
    Checked,
    Correction,
    Ended,
    Interrupted,
    JsonObject,
    LimitReached,
    Nested,
    Overflowed,
    Prompt,
    Pruned,
    Record,
    Reply,
    Result,
    RunRecord,
    Setup,
    Started,
    Usage,
)
from ferrule.core.turn import CallState, Turn
from ferrule.core.view import View

_NO_PROMPT, _NOT_BEGUN, _FREE = Prompt(()), Ended("done", answered=False), Usage()


@dataclass(slots=True)
class Progress:
    """The latest run: everything since the latest prompt, pauses included."""

    prompt: Prompt
    steps: int = 0
    corrections: int = 0
    usage: Usage = _FREE
    calls: list[CallState] = field(default_factory=list)
    failures: dict[tuple[str, str], int] = field(default_factory=dict)  # turns in which a call failed
    reply: Reply | None = None  # the latest, unless something that needs an answer came after it
    limit: str | None = None
    ceiling: int | None = None  # what the provider will take, in estimated tokens, if it has refused more
    ended: Ended | None = None


class Transcript:
    def __init__(self, records: Iterable[Record] = (), caller: "Transcript | None" = None) -> None:
        self.records: list[Record] = []
        self.view = View()
        self.evidence: Evidence = DelegatedEvidence(caller.evidence) if caller else Evidence()
        self.run = Progress(_NO_PROMPT, ended=_NOT_BEGUN)
        self.turn: Turn | None = None  # while some call has no result
        self.calls: dict[str, CallState] = {}
        # A tool's name, and a `_repeat_key`, -> the call whose outcome is unknown. Shared, or a fresh
        # inner agent would repeat it.
        self.uncertain: dict[str, str] = caller.uncertain if caller else {}
        self.writes_finished = 0
        self.notes = ""  # the latest summary that the model wrote
        for record in records:
            self.append(record)

    @property
    def open_calls(self) -> list[CallState]:
        return list(self.turn.open.values()) if self.turn else []

    def unknown_before(self, tool: str, arguments: JsonObject) -> str | None:
        """The call of unknown outcome that this one may be repeating."""
        known = self.uncertain
        return (known.get(tool) or known.get(_repeat_key(tool, arguments))) if known else None

    def append(self, record: Record) -> None:
        """Raises ValueError for a record that would break the pairing of calls and results."""
        if isinstance(record, CallRecord):
            self._apply_to_call(record)
        elif isinstance(record, Nested):
            if record.call_id not in self.calls:
                raise ValueError(f"call {record.call_id!r} is not known")
            self.inner(self.calls[record.call_id]).append(record.record)
            self.run.usage += _usage_of(record)
        elif isinstance(record, Setup):
            self.view.set_up(record)
            self.evidence.add_setup(record)
        elif self.turn:
            raise ValueError(f"a {type(record).__name__} came while calls had no result")
        else:
            self._apply_to_run(record)
        self.records.append(record)

    def inner(self, state: CallState) -> "Transcript":
        state.inner = state.inner or Transcript(caller=self)
        return state.inner

    def _apply_to_run(self, record: RunRecord) -> None:
        run = self.run
        match record:
            case Reply():
                if record.calls:
                    self._open_turn(record)
                run.steps += 1
                run.usage += record.usage
                run.reply = record
                self.view.add_reply(record)
                run.ceiling = run.ceiling and max(run.ceiling, self.view.accepted)
            case Prompt():
                self.run = Progress(record)
                self.view.add_prompt(record)
                self.evidence.add_prompt(record)
            case Ended():
                run.ended = record
            case Correction():
                run.corrections += 1
                run.reply = None
                self.view.add_notice(record.text)
            case Pruned():
                self.view.prune(record)
                run.usage += record.usage
                self.notes = record.notes or self.notes
            case Overflowed():
                size, accepted = self.view.size, self.view.accepted
                run.ceiling = max(size // 2, accepted if accepted < size else 0)
            case LimitReached():
                run.limit, run.reply = record.reason, None
                self.view.add_notice(messages.LAST_ANSWER.format(reason=record.reason))

    def _open_turn(self, reply: Reply) -> None:
        states: dict[str, CallState] = {}
        for call in reply.calls:
            if call.id in states or call.id in self.calls:
                raise ValueError("a call id is used twice")
            real = unwrapped(call) if call.name == DISPATCHER and searches(self.view.setup) else call
            states[call.id] = CallState(real, call, len(states))
        self.turn = Turn(states)
        self.calls.update(states)
        self.run.calls += self.turn.calls

    def _apply_to_call(self, record: CallRecord) -> None:
        turn = self.turn
        state = turn.open.get(record.call_id) if turn else None
        if turn is None or state is None:
            raise ValueError(f"call {record.call_id!r} is not open")
        match record:
            case Checked():
                turn.check(state, record)
            case Started():
                if state.hold or record.call_id not in turn.ready:
                    raise ValueError(f"call {record.call_id!r} is not free to start")
                turn.start(state)
            case Result():
                turn.finish(state, record)
                self.writes_finished += state.started and state.writes
                if record.outcome == "unknown":
                    self.uncertain[state.call.name] = record.call_id
                    if state.checked:
                        self.uncertain[_repeat_key(state.call.name, state.checked.arguments)] = record.call_id
                if not turn.open:
                    self._close_turn(turn)
            case Approved():
                self._approve(state, record)
            case Interrupted():
                self._interrupt(turn, state, record)

    def _approve(self, state: CallState, record: Approved) -> None:
        if state.checked is None:
            raise ValueError(f"call {record.call_id!r} was approved before it was checked")
        state.approved = True
        state.approvals += 1
        state.edited |= record.edited
        if record.remember:
            self.evidence.grant(state.call.name, state.checked, record.remember)
        # Only a yes lifts this. After a no, the model's next try must not slip through either.
        # A yes to another call of the same turn does not: the model has yet to make that try.
        name, after = state.call.name, state.checked.after_unknown
        if after and self.turn:
            self.uncertain.pop(_repeat_key(name, state.checked.arguments), None)
            sibling = any(other is not state and other.call.id == after for other in self.turn.calls)
            if self.uncertain.get(name) == after and not sibling:
                del self.uncertain[name]

    def _interrupt(self, turn: Turn, state: CallState, record: Interrupted) -> None:
        if state.checked is None or not state.started:
            raise ValueError(f"call {record.call_id!r} was interrupted before it started")
        turn.interrupt(state)
        if record.hold:
            state.checked = replace(
                state.checked, holds={"unknown": record.hold}, after_unknown=record.call_id
            )
            state.approved = False
            self.uncertain.setdefault(state.call.name, record.call_id)

    def _close_turn(self, turn: Turn) -> None:
        self.turn = None
        self.view.add_results(turn.calls)
        self.evidence.add_turn(turn.calls)
        failures, failed = self.run.failures, set()
        for state in turn.calls:
            if state.result and state.result.outcome != "ok":
                failed.add(_identity(state))
            elif failures and state.writes:
                failures.clear()  # the world has changed, so the same call may now work
            elif failures:
                failures.pop(_identity(state), None)
        for identity in failed:
            failures[identity] = failures.get(identity, 0) + 1


def _usage_of(record: Record) -> Usage:
    if isinstance(record, Nested):
        return _usage_of(record.record)
    return record.usage if isinstance(record, Reply | Pruned) else _FREE


def _repeat_key(tool: str, arguments: JsonObject) -> str:
    """The very same call stays held until it gets a yes of its own."""
    return f"{tool} {json.dumps(arguments, sort_keys=True)}"


def _identity(state: CallState) -> tuple[str, str]:
    try:
        return state.call.name, json.dumps(json.loads(state.call.arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return state.call.name, state.call.arguments
