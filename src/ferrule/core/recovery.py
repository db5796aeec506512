"""What the records say of a run that is not being driven: whether it is paused, and what a crash means.

The journal, the runtime, Temporal and the reports all ask here, so that they agree.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ferrule.core import messages
from ferrule.core.calls import CallState, held_as_unknown
from ferrule.core.records import Checked, Interrupted
from ferrule.core.transcript import Transcript

_DECIDE_ON_RERUN = (
    f"Outcome unknown: {messages.CRASH}. Find out whether it took effect. "
    "Approve to run it again, or deny and say what you found."
)


class HeldCall(NamedTuple):
    """A held call, at any depth. `callers` are the ids of the calls to agents that it is nested in."""

    callers: tuple[str, ...]
    transcript: Transcript
    state: CallState

    @property
    def id(self) -> str:
        """The id that a person decides by, such as "outer/inner"."""
        return "/".join((*self.callers, self.state.decision_id))


def held_calls(transcript: Transcript, callers: tuple[str, ...] = ()) -> Iterator[HeldCall]:
    """The calls that wait for a person, those of inner agents included."""
    for state in transcript.open_calls:
        if state.is_held:
            yield HeldCall(callers, transcript, state)
        elif state.inner:
            yield from held_calls(transcript.inner[state.call.id], (*callers, state.call.id))


def waits_for_a_person(transcript: Transcript, state: CallState) -> bool:
    """Whether the call is held, or runs an inner agent that has paused."""
    if state.is_held:
        return True
    inner = transcript.inner.get(state.call.id)
    return inner is not None and not state.is_running and is_paused(inner)


def is_paused(transcript: Transcript) -> bool:
    """Whether only a person's decision can move the run on."""
    turn = transcript.turn
    if turn is None or not turn.ready or turn.blocked:
        return False
    if not all(waits_for_a_person(transcript, state) for state in turn.ready.values()):
        return False
    return not any(state.is_running for state in turn.open.values())


def status_of(transcript: Transcript) -> str:
    """The latest run's status, or "running" if it has neither ended nor paused."""
    if transcript.run.ended:
        return transcript.run.ended.status
    return "paused" if is_paused(transcript) else "running"


def unsettled_calls(transcript: Transcript, callers: tuple[str, ...] = ()) -> list[tuple[str, ...]]:
    """The writes that may be under way, on which no person has decided since, and the calls around them.

    Each comes after the ids of the calls that it is nested in. Their locks must outlast a lost process.
    """
    found: list[tuple[str, ...]] = []
    for call_id, state in transcript.turn.started.items() if transcript.turn else ():
        path = (*callers, call_id)
        if state.inner:
            if inside := unsettled_calls(transcript.inner[call_id], path):
                found += [path, *inside]
        elif state.writes and (state.is_running or state.is_held or state.reruns_unasked):
            found.append(path)
    return found


def after_crash(state: CallState, is_idempotent: bool) -> Interrupted:
    """What becomes of a call that was running when its process ended: it runs again, or it is held.

    `is_idempotent` is what its tool declares today. It must also have done so when the call started.
    """
    was_idempotent = state.checked is not None and state.checked.idempotent is not False
    runs_an_agent = state.inner is not None  # which recovers its own calls when it goes on
    if not state.writes or runs_an_agent or (is_idempotent and was_idempotent):
        return Interrupted(state.call.id)
    return Interrupted(state.call.id, hold=_DECIDE_ON_RERUN)


def hold_for_unsafe_rerun(state: CallState, is_idempotent: bool) -> Checked | None:
    """Holds a write that `after_crash` let through, if its tool has stopped being idempotent since."""
    if is_idempotent or state.inner or not (state.reruns_unasked and state.writes and state.checked):
        return None
    return held_as_unknown(state.checked, _DECIDE_ON_RERUN)
