"""Says what the loop does next, from the transcript alone.

While calls are open, that is a matter of scheduling. Once none is, it is the model's turn, and
`model_steps` has the policy for that: limits, pruning and endings. The two are apart because a Temporal
workflow replays this module and never that one, so the policy can change without stranding a run.
"""

from collections.abc import Container
from dataclasses import dataclass

from ferrule.core import messages
from ferrule.core.aborted_results import not_run_result
from ferrule.core.calls import CallState
from ferrule.core.records import Result
from ferrule.core.transcript import Progress, Transcript


class Ask:
    """No call is open, so it is the model's turn."""


@dataclass(slots=True)
class Check:
    """Validate these calls and apply their rules."""

    calls: list[CallState]


@dataclass(slots=True)
class Launch:
    """Nothing is in these calls' way: run each, or put it to a person if it is held."""

    calls: list[CallState]


@dataclass(slots=True)
class Refuse:
    """Record these results, of calls that may not start."""

    results: list[Result]


class Wait:
    """Wait for a running call to end, or for a person to decide."""


CallStep = Check | Launch | Refuse | Wait
Step = Ask | CallStep


def next_step(transcript: Transcript, launched: Container[str], out_of_time: bool) -> Step | None:
    """The next step, or None if the run has ended. `launched` holds the ids of calls already handed out."""
    if transcript.run.ended:
        return None
    if transcript.turn is None:
        return Ask()
    return next_call_step(transcript, launched, _why_no_call_may_start(transcript.run, out_of_time))


def next_call_step(transcript: Transcript, launched: Container[str], veto: str | None = None) -> CallStep:
    """The next step for the open calls. `veto` is a reason why none of them may start."""
    turn = transcript.turn
    assert turn is not None
    refusals = turn.blocked
    if veto:
        refusals = {call_id: veto for call_id, state in turn.open.items() if not state.is_running}
    if refusals:
        return Refuse([not_run_result(transcript, turn.open[each], why) for each, why in refusals.items()])
    if turn.unchecked:
        return Check(list(turn.unchecked.values()))
    ready = [state for call_id, state in turn.ready.items() if call_id not in launched]
    return Launch(ready) if ready else Wait()


def _why_no_call_may_start(run: Progress, out_of_time: bool) -> str | None:
    if run.reply and run.reply.stop == "truncated":
        return messages.CUT_OFF
    if run.reply and run.reply.stop == "refused":
        return messages.REFUSED
    if run.limit or run.prompt.tool_choice == "none":
        return messages.TOOLS_OFF
    if out_of_time:
        return f"{messages.OUT_OF_TIME}."
    return None
