"""Says what comes next, from the transcript alone."""

from collections.abc import Container
from dataclasses import dataclass

from ferrule.core import messages
from ferrule.core.closing import unrun
from ferrule.core.pruning import Summarise, next_pruning
from ferrule.core.records import Correction, Ended, LimitReached, Record, Reply
from ferrule.core.request import Request
from ferrule.core.transcript import Progress, Transcript
from ferrule.core.turn import CallState, Turn

MAX_REPEATED_FAILURES = 5
MAX_CORRECTIONS = 2
OUT_OF_TIME = "the time limit was reached"


@dataclass(frozen=True, slots=True)
class Limits:
    steps: int = 25
    tokens: int | None = None
    seconds: float | None = None
    context: int = 150_000


@dataclass(slots=True)
class Ask:
    request: Request


@dataclass(slots=True)
class Check:
    """Validate these calls and apply their rules."""

    calls: list[CallState]


@dataclass(slots=True)
class Launch:
    """Nothing is in these calls' way: run each, or put it to a person if it is held."""

    calls: list[CallState]


@dataclass(slots=True)
class Judge:
    """Check this answer against the output type, and record what `conclude` makes of that."""

    text: str


class Wait:
    """For a running call or a person."""


# Records are to be appended as they are. None means that the run has ended.
Step = Ask | Summarise | Check | Launch | Judge | Wait | list[Record] | None


def next_step(transcript: Transcript, limits: Limits, launched: Container[str], out_of_time: bool) -> Step:
    run = transcript.run
    if run.ended:
        return None
    reply = run.reply
    if transcript.turn and reply:
        return _next_in_turn(transcript.turn, _veto(run, reply, out_of_time), launched)
    if reply and (run.limit or not reply.calls or reply.stop == "refused"):
        return _ending(run, reply)
    if not run.limit and (reason := OUT_OF_TIME if out_of_time else _limit_reached(run, limits)):
        return [LimitReached(reason)]
    if pruning := next_pruning(transcript, limits.context):
        return pruning if isinstance(pruning, Summarise) else [pruning]
    if run.limit:
        return Ask(transcript.view.request("none"))
    if run.steps == 0 or run.prompt.tool_choice == "none":  # a forced choice lasts one turn
        return Ask(transcript.view.request(run.prompt.tool_choice, run.prompt.only_tool))
    return Ask(transcript.view.request("auto"))


def conclude(run: Progress, problem: str | None) -> Record:
    """What follows an answer, given what is wrong with it."""
    if problem is None:
        return Ended("limit" if run.limit else "done", answered=True, reason=run.limit or "")
    if run.limit or run.corrections >= MAX_CORRECTIONS:
        return Ended("limit", answered=False, reason=f"the answer did not fit output_type: {problem}")
    return Correction(messages.CORRECTION.format(problem=problem))


def _next_in_turn(turn: Turn, veto: str | None, launched: Container[str]) -> Step:
    refusals = {key: veto for key, state in turn.open.items() if not state.started} if veto else turn.doomed
    if refusals:
        return [unrun(turn.open[call_id], text) for call_id, text in refusals.items()]
    if turn.unchecked:
        return Check(list(turn.unchecked.values()))
    ready = [state for call_id, state in turn.ready.items() if call_id not in launched]
    return Launch(ready) if ready else Wait()


def _veto(run: Progress, reply: Reply, out_of_time: bool) -> str | None:
    """Why no call of this reply may start."""
    if reply.stop != "finished":
        return messages.CUT_OFF if reply.stop == "truncated" else messages.REFUSED
    if run.limit or run.prompt.tool_choice == "none":
        return messages.TOOLS_OFF
    return messages.LIMIT.format(reason=OUT_OF_TIME) if out_of_time else None


def _ending(run: Progress, reply: Reply) -> Step:
    if reply.stop == "refused":
        return [Ended("refused", answered=False, reason=reply.detail or reply.text)]
    if run.limit and (reply.calls or reply.stop == "truncated" or not reply.text.strip()):
        return [Ended("limit", answered=False, reason=run.limit)]
    if reply.stop == "truncated":
        return [Ended("truncated", answered=False, reason=reply.detail)]
    return Judge(reply.text)


def _limit_reached(run: Progress, limits: Limits) -> str | None:
    if run.steps >= limits.steps:
        return f"the limit of {limits.steps} steps was reached"
    if limits.tokens is not None and run.usage.total_tokens >= limits.tokens:
        return f"the limit of {limits.tokens} tokens was reached"
    if run.failures and max(run.failures.values()) >= MAX_REPEATED_FAILURES:
        return f"the same call failed {MAX_REPEATED_FAILURES} times"
    return None
