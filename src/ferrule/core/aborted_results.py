"""The results of calls that do not finish by themselves. What each says depends on how far the call got.

A `reason` says why a call did not start, and a `cause` why a running one was cut off; `messages` has both.
"""

from collections.abc import Iterator
from dataclasses import replace

from ferrule.core import messages
from ferrule.core.calls import CallState, Phase
from ferrule.core.paging import page
from ferrule.core.records import Nested, Outcome, Record, Result
from ferrule.core.transcript import Transcript

_LISTED_WRITES = 20
_ARGUMENT_CHARS = 200
_PAGE_CHARS = 30_000

_TOOK_EFFECT = "took effect, and must not be made again"
_MAY_HAVE = "may have taken effect, so check before making them again"
_HAD_NONE = "had no effect"


def not_run_result(
    transcript: Transcript, state: CallState, reason: str, outcome: Outcome = "not_run"
) -> Result:
    """For a call that will not start. Before a crash or a pause, it may have started once already."""
    call_id = state.call.id
    if state.inner:
        return _unfinished_agent_result(transcript, state, f"Not finished: {reason}")
    if state.interruptions and state.writes:
        unknown = messages.UNKNOWN.format(cause=messages.CRASH)
        return Result(call_id, f"{unknown} Not run again: {reason}", "unknown")
    return Result(call_id, f"Not run: {reason}", outcome, blocks_writes=True)


def aborted_result(
    transcript: Transcript, state: CallState, cause: str, reason: str, seconds: float = 0.0
) -> Result:
    """For a call that must end now, whether or not it is running."""
    call_id = state.call.id
    if not state.is_running:
        return not_run_result(transcript, state, reason)
    if state.inner:
        return _unfinished_agent_result(transcript, state, f"Stopped: {cause}.")
    if state.writes:
        return Result(call_id, messages.UNKNOWN.format(cause=cause), "unknown", seconds=seconds)
    return Result(call_id, f"No result: {cause}.", "error", seconds=seconds)


def abort_open_calls(transcript: Transcript, cause: str, reason: str) -> Iterator[Record]:
    """A result for every open call, those of inner agents first. Append each before you take the next."""
    for state in transcript.open_calls:
        yield from abort_inner_calls(transcript, state.call.id, cause, reason)
        yield aborted_result(transcript, state, cause, reason)


def abort_inner_calls(transcript: Transcript, call_id: str, cause: str, reason: str) -> Iterator[Record]:
    """As `abort_open_calls`, for the agent that this call runs, if it runs one."""
    if call_id in transcript.inner:
        for record in abort_open_calls(transcript.inner[call_id], cause, reason):
            yield Nested(call_id, record)


def as_agent_result(inner: Transcript, result: Result) -> Result:
    """An agent's result is unknown if one of its writes is, and outside text if it has read any.

    It is a model's words, so it is never trusted.
    """
    outcome = "unknown" if has_unknown_write(inner) else result.outcome
    return replace(result, outcome=outcome, outside=bool(inner.outside_sources), trusted=False)


def has_unknown_write(inner: Transcript) -> bool:
    """Whether one of the run's writes ended as unknown, or has started and not ended."""
    for state in inner.run.calls:
        is_unknown = state.result.outcome == "unknown" if state.result else state.started
        if state.writes and is_unknown:
            return True
    return False


def writes_so_far(inner: Transcript) -> str:
    """What an inner agent has changed, for a caller who might otherwise ask for it again."""
    if inner.program:
        return _writes_of_program(inner)
    lines = [state.describe() for state in inner.run.calls if state.writes and _is_listed(state)]
    if not lines:
        return ""
    return "\n".join(["", "Its writes so far:", *lines[-_LISTED_WRITES:]])


def _writes_of_program(program: Transcript) -> str:
    """All of them, since the model must work out which are left. There may be thousands."""
    groups: dict[str, dict[str, list[str]]] = {_TOOK_EFFECT: {}, _MAY_HAVE: {}, _HAD_NONE: {}}
    for state in program.run.calls:
        if state.writes and state.checked:
            arguments = state.edit or state.call.arguments
            if len(arguments) > _ARGUMENT_CHARS:
                arguments = arguments[:_ARGUMENT_CHARS] + "…"
            groups[_effect_so_far(state)].setdefault(state.call.name, []).append(arguments)
    lines = []
    for effect, tools in groups.items():
        for tool, calls in tools.items():
            lines.append(f"\nCalls to {tool} that {effect} ({len(calls)}): {' '.join(calls)}")
    return "".join(lines)


def _effect_so_far(state: CallState) -> str:
    result = state.result
    if result and (result.outcome == "ok" or result.took_effect):
        return _TOOK_EFFECT
    is_in_doubt = result is None or result.outcome == "unknown" or state.inner
    return _MAY_HAVE if state.started and is_in_doubt else _HAD_NONE


def _is_listed(state: CallState) -> bool:
    """Format 1 left out a call that was interrupted and never ran again. Replays must word it as it did."""
    if state.checked and not state.checked.key:
        return Phase.RUNNING in (state.phase, state.previous_phase) and state.phase is not Phase.HELD
    return state.started


def _unfinished_agent_result(transcript: Transcript, state: CallState, text: str) -> Result:
    inner = transcript.inner[state.call.id]
    whole = text + writes_so_far(inner)
    shown = page(whole, state.call.id, 0, _PAGE_CHARS)
    return as_agent_result(
        inner, Result(state.call.id, shown, "error", whole=None if shown == whole else whole)
    )
