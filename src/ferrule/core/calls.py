"""A call's life, from the moment it is received to its one result.

A call is always in one `Phase`, and each record about it is a `Transition`:

                       pass                  start
            NEW ───────────────▶ CLEARED ───────────▶ RUNNING
             │                   ▲  │  ▲               │  │
        hold │     approve, pass │  │  └── interrupt ──┘  │
             ▼                   │  │ hold                │ interrupt and hold
            HELD ────────────────┘  │                     │
             ▲──────────────────────┴─────────────────────┘

From any of these, a `Result` leads to FINISHED, and nothing leads out of that. `TRANSITIONS` is the whole
rule, and a record that it does not list is refused. When a CLEARED call may start is the scheduler's matter.
"""

import json
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Protocol

from ferrule.core.records import Approved, Call, CallRecord, Checked, Interrupted, Program, Result, Started


class Phase(StrEnum):
    """How far a call has got."""

    NEW = "new"  # received, and not yet validated
    HELD = "held"  # waits for a person's decision
    CLEARED = "cleared"  # may start, once no earlier call is in its way
    RUNNING = "running"  # its function may have been entered
    FINISHED = "finished"  # has its result


class Transition(StrEnum):
    """What a record does to a call."""

    PASS = "pass"
    HOLD = "hold"
    APPROVE = "approve"
    START = "start"
    INTERRUPT = "interrupt"
    INTERRUPT_AND_HOLD = "interrupt and hold"
    FINISH = "finish"


TRANSITIONS: dict[Phase, dict[Transition, Phase]] = {
    Phase.NEW: {
        Transition.PASS: Phase.CLEARED,
        Transition.HOLD: Phase.HELD,
        Transition.FINISH: Phase.FINISHED,
    },
    Phase.HELD: {
        Transition.APPROVE: Phase.CLEARED,
        Transition.PASS: Phase.CLEARED,  # an edit, or a remembered yes, has removed the reason
        Transition.HOLD: Phase.HELD,
        Transition.FINISH: Phase.FINISHED,
    },
    Phase.CLEARED: {
        Transition.START: Phase.RUNNING,
        Transition.PASS: Phase.CLEARED,  # it is checked again after a pause, or after the hook changed it
        Transition.HOLD: Phase.HELD,
        Transition.APPROVE: Phase.CLEARED,  # the yes that goes with an edit
        Transition.FINISH: Phase.FINISHED,
    },
    Phase.RUNNING: {
        Transition.INTERRUPT: Phase.CLEARED,
        Transition.INTERRUPT_AND_HOLD: Phase.HELD,
        Transition.FINISH: Phase.FINISHED,
    },
    Phase.FINISHED: {},
}


_TRANSITION_BY_KIND = {
    Started: Transition.START,
    Result: Transition.FINISH,
    Approved: Transition.APPROVE,
    Interrupted: Transition.INTERRUPT,
}
# Python 3.11 looks an enum's members up slowly, and these are needed several times for every call.
_HELD, _RUNNING, _PASS, _HOLD = Phase.HELD, Phase.RUNNING, Transition.PASS, Transition.HOLD


class InnerRun(Protocol):
    """What a call knows of the agent or program that it runs. `Transcript.inner` has the whole transcript."""

    @property
    def program(self) -> Program | None:
        """None for an agent."""
        ...

    @property
    def calls(self) -> "dict[str, CallState]":
        """All of its calls, in order."""
        ...

    @property
    def open_calls(self) -> "list[CallState]":
        """Its calls that have no result yet."""
        ...


@dataclass(slots=True, eq=False)
class CallState:
    """All that the records say of one call."""

    call: Call
    sent: Call | None  # as the model wrote it, which may be through the dispatcher; None if no model did
    position: int  # in its turn
    phase: Phase = Phase.NEW
    previous_phase: Phase = Phase.NEW
    checked: Checked | None = None
    result: Result | None = None
    approved: bool = False  # a yes covers the values in `checked`
    approvals: int = 0
    edited: bool = False
    interruptions: int = 0
    started: bool = False  # at any time, be it before a crash or a pause
    reruns_unasked: bool = False  # it was interrupted and not held, and nobody has been asked since
    inner: InnerRun | None = None  # where the tool is an agent, once that has begun
    decided: tuple[str, float | None] | None = None  # by whom and when, for the latest yes or no

    def apply(self, record: CallRecord) -> None:
        """Take in a record about this call. Raises ValueError if its phase does not allow that."""
        transition = _transition_of(record)
        phase = TRANSITIONS[self.phase].get(transition)
        if phase is None:
            raise ValueError(f"call {self.call.id!r} cannot {transition} while it is {self.phase}")
        self.previous_phase, self.phase = self.phase, phase
        if isinstance(record, Checked):
            self.checked = record
            self.approved = self.approved and record.keeps_approval
        elif isinstance(record, Started):
            self.started = True
        elif isinstance(record, Result):
            self.result = record
            if record.denied_at is not None:
                self.decided = record.denied_by, record.denied_at
        elif isinstance(record, Approved):
            self.approved = True
            self.decided = record.by, record.at
            self.approvals += 1
            self.reruns_unasked = False
            self.edited = self.edited or record.edited
        else:
            self.interruptions += 1
            self.reruns_unasked = not record.hold
            if record.hold:
                self._hold_as_unknown(record.hold)

    def _hold_as_unknown(self, reason: str) -> None:
        assert self.checked is not None
        self.approved = False  # a yes from before the crash does not cover a second run
        self.checked = held_as_unknown(self.checked, reason)

    @property
    def is_held(self) -> bool:
        """Whether it waits for a person's decision."""
        return self.phase is _HELD

    @property
    def is_running(self) -> bool:
        """Whether it has started, and has neither finished nor been interrupted."""
        return self.phase is _RUNNING

    @property
    def writes(self) -> bool:
        """Whether it changes something, or was perhaps meant to."""
        if self.checked is not None:
            return self.checked.effect != "read"
        return self.result is not None and self.result.blocks_writes

    @property
    def may_be_writing(self) -> bool:
        """Of an open call: whether it is a write that has started, or runs an agent that has one open."""
        if self.inner:
            return any(state.may_be_writing for state in self.inner.open_calls)
        return self.writes and self.started

    @property
    def locks(self) -> tuple[str, ...]:
        """The names that it locks. They are known once it has been checked."""
        return self.checked.locks if self.checked else ()

    @property
    def reason(self) -> str | None:
        """Why it is held, or was."""
        if self.checked and self.checked.holds:
            return " ".join(self.checked.holds.values())
        return None

    @property
    def edit(self) -> str | None:
        """The arguments as a person changed them. The model must hear of these, and not of its own."""
        if not (self.edited and self.checked):
            return None
        return json.dumps(self.checked.proposed or self.checked.arguments, ensure_ascii=False)

    @property
    def decision_id(self) -> str:
        """The id to decide by. It changes after a yes, so a late copy of that yes cannot repeat the call."""
        if self.approvals:
            return f"{self.call.id}#{self.approvals + 1}"
        return self.call.id

    def describe(self) -> str:
        """One line for the model: the call's id, its tool, the start of its arguments, and its outcome."""
        whole = self.edit or self.call.arguments
        arguments = " ".join(whole[:100].split())
        if len(whole) > 100:
            arguments += "…"
        outcome = self.result.outcome if self.result else "unfinished"
        return f"{self.call.id} {self.call.name[:64]} {arguments} {outcome}"


def held_as_unknown(checked: Checked, reason: str) -> Checked:
    """The verdict on a write that may have taken effect, and runs again only after a yes."""
    return replace(
        checked,
        holds={"unknown": reason},
        shown=checked.values,
        after_unknown=checked.call_id,
        can_remember=(),
        keeps_approval=False,
    )


def _transition_of(record: CallRecord) -> Transition:
    if isinstance(record, Checked):
        return _HOLD if record.holds and not record.keeps_approval else _PASS
    if isinstance(record, Interrupted) and record.hold:
        return Transition.INTERRUPT_AND_HOLD
    return _TRANSITION_BY_KIND[type(record)]
