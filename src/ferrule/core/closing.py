"""The results of calls that do not finish by themselves. What each means depends on how far it got."""

from collections.abc import Iterator

from ferrule.core import messages
from ferrule.core.pruning import describe_call
from ferrule.core.records import Nested, Outcome, Record, Result
from ferrule.core.transcript import Transcript
from ferrule.core.turn import CallState


def cut_off(state: CallState, cause: str, not_run: str, seconds: float = 0.0) -> Result:
    if not state.started:
        return unrun(state, not_run)
    if state.inner:
        return _part_done(state, state.inner, f"Stopped: {cause}.")
    if state.writes:
        return Result(state.call.id, messages.UNKNOWN.format(cause=cause), "unknown", seconds=seconds)
    return Result(state.call.id, f"No result: {cause}.", "error", seconds=seconds)


def unrun(state: CallState, text: str, outcome: Outcome = "not_run") -> Result:
    """For a call that will not start. Before a crash or a pause, it may have started once already."""
    if state.inner:
        return _part_done(state, state.inner, text.replace("Not run", "Not finished", 1))
    if state.interrupted and state.writes:
        unknown = messages.UNKNOWN.format(cause=messages.CRASH)
        return Result(state.call.id, f"{unknown} {text.replace('Not run', 'Not run again', 1)}", "unknown")
    return Result(state.call.id, text, outcome, blocks_writes=True)


def close_all(transcript: Transcript, cause: str, not_run: str) -> Iterator[Record]:
    """A result for every open call, those of inner agents first. Append each before taking the next."""
    for state in transcript.open_calls:
        if state.inner:
            yield from (Nested(state.call.id, record) for record in close_all(state.inner, cause, not_run))
        yield cut_off(state, cause, not_run)


def writes_of(inner: Transcript) -> str:
    """What an inner agent has changed, for a caller who might otherwise ask for it again."""
    lines = [describe_call(state) for state in inner.run.calls if state.writes and state.started]
    return "\n".join(["", "Its writes so far:", *lines[-20:]]) if lines else ""


def in_doubt(inner: Transcript) -> bool:
    return any(
        state.result.outcome == "unknown" if state.result else state.started or state.interrupted
        for state in inner.run.calls
        if state.writes
    )


def _part_done(state: CallState, inner: Transcript, text: str) -> Result:
    outcome: Outcome = "unknown" if in_doubt(inner) else "error"
    return Result(state.call.id, text + writes_of(inner), outcome, outside=bool(inner.evidence.sources))
