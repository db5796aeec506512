"""Says what comes next when no call is open: a request, a pruning, a look at the answer, or the end."""

from dataclasses import dataclass

from ferrule.core import messages
from ferrule.core.pruning import Summarise, next_pruning
from ferrule.core.records import Correction, Ended, LimitReached, Pruned, Reply
from ferrule.core.request import Request
from ferrule.core.transcript import Progress, Transcript

MAX_REPEATED_FAILURES = 5
MAX_CORRECTIONS = 2


@dataclass(frozen=True, slots=True)
class Limits:
    """The most that one run may use, and in `context` the most tokens in one request."""

    steps: int = 25
    tokens: int | None = None
    seconds: float | None = None
    context: int = 150_000


@dataclass(slots=True)
class Judge:
    """Check this answer against the output type, and record what `conclude` makes of that."""

    text: str


# A request is to be sent, and a record to be appended as it is.
ModelStep = Request | Summarise | Judge | Pruned | LimitReached | Ended


def next_model_step(transcript: Transcript, limits: Limits, out_of_time: bool) -> ModelStep:
    """The next step of a run that has not ended and has no open call."""
    run = transcript.run
    if run.reply and (run.limit or not run.reply.calls or run.reply.stop == "refused"):
        return _ending(run, run.reply)
    if not run.limit:
        reason = messages.OUT_OF_TIME if out_of_time else _limit_reached(run, limits)
        if reason:
            return LimitReached(reason)
    if pruning := next_pruning(transcript, limits.context):
        return pruning
    if run.limit:
        return transcript.view.request("none")
    if run.steps == 0 or run.prompt.tool_choice == "none":  # a forced choice lasts one turn
        return transcript.view.request(run.prompt.tool_choice, run.prompt.only_tool)
    return transcript.view.request("auto")


def conclude(run: Progress, answer: str, problem: str | None) -> Correction | Ended:
    """What follows an answer. `problem` is why it does not fit the output type, if it does not."""
    if problem is not None:
        if run.limit or run.corrections >= MAX_CORRECTIONS:
            return Ended("limit", answered=False, reason=f"the answer did not fit output_type: {problem}")
        return Correction(messages.CORRECTION.format(problem=problem))
    if not answer.strip():
        if run.was_empty:
            return Ended("limit", answered=False, reason="the model's answer was empty twice")
        return Correction(messages.EMPTY_ANSWER, empty=True)
    if run.limit:
        return Ended("limit", answered=True, reason=run.limit)
    return Ended("done", answered=True)


def _ending(run: Progress, reply: Reply) -> Judge | Ended:
    if reply.stop == "refused":
        return Ended("refused", answered=False, reason=reply.detail or reply.text)
    if run.limit and (reply.calls or reply.stop == "truncated" or not reply.text.strip()):
        return Ended("limit", answered=False, reason=run.limit)
    if reply.stop == "truncated":
        return Ended("truncated", answered=False, reason=reply.detail)
    return Judge(reply.as_shown)


def _limit_reached(run: Progress, limits: Limits) -> str | None:
    if run.steps >= limits.steps:
        return f"the limit of {limits.steps} steps was reached"
    if limits.tokens is not None and run.usage.total_tokens >= limits.tokens:
        return f"the limit of {limits.tokens} tokens was reached"
    if run.failures and max(run.failures.values()) >= MAX_REPEATED_FAILURES:
        return f"the same call failed {MAX_REPEATED_FAILURES} times"
    return None
