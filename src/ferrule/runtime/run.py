"""How a run went."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, cast

from typing_extensions import TypeVar

from ferrule.core.calls import CallState
from ferrule.core.events import ToolCall, copy_of_json
from ferrule.core.records import Ended, JsonObject, Status, Usage
from ferrule.core.transcript import Transcript
from ferrule.errors import NoAnswerError
from ferrule.tools.output import OutputType

T = TypeVar("T", default=str)
C = TypeVar("C", default=Any)

_ADVICE = {
    "paused": "Decide on run.pending, then call run.conversation.resume(approve=[...], deny={...}).",
    "limit": "Raise the limit, or send the conversation a new message.",
    "refused": "The model or its provider declined; ask in another way.",
    "truncated": "Raise the model's max_output_tokens; what it wrote so far is in run.text.",
}


@dataclass(frozen=True, repr=False)
class Run(Generic[T, C]):
    """A run that has ended or paused. `T` is the type of its answer, and `C` that of its conversation.

    `calls` and `usage` cover everything since the prompt, before any pause too.
    """

    status: Status
    text: str  # of the model's latest turn, whether or not that is an answer
    reason: str  # why the status is not "done"
    pending: list[ToolCall]  # the calls that wait for a person
    usage: Usage
    conversation: C
    answered: bool
    plan: list[JsonObject] | None  # what the user asked for, if the guard had to find that out
    _output_type: OutputType | None
    _describe_calls: Callable[[], list[ToolCall]] = field(compare=False)

    def __repr__(self) -> str:
        shown = ("status", "text", "reason", "calls", "pending", "usage")
        return f"Run({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    @cached_property
    def calls(self) -> list[ToolCall]:
        """Every call of the run, in order."""
        return self._describe_calls()

    @cached_property
    def output(self) -> T:
        """The answer. Raises NoAnswerError if the run has none."""
        if not self.answered:
            why = f" ({self.reason})" if self.reason else ""
            raise NoAnswerError(
                f"The run has no answer: its status is {self.status!r}{why}. {_ADVICE[self.status]}"
            )
        return cast(T, self._output_type.read(self.text) if self._output_type else self.text)


def latest_run(
    transcript: Transcript,
    conversation: C,
    pending: list[ToolCall],
    describe: Callable[[CallState], ToolCall],
    output_type: OutputType | None,
) -> Run[Any, C]:
    """A snapshot of the transcript's latest run, which has ended or paused."""
    progress, planned = transcript.run, transcript.plans.current
    ended = progress.ended
    if ended is None:
        waiting = ", ".join(dict.fromkeys(call.name for call in pending))
        ended = Ended("paused", answered=False, reason=f"approval is needed for {waiting}")
    # A call that has ended never changes, so it is described only if somebody asks.
    calls = progress.calls.copy()
    still_open = {state: describe(state) for state in transcript.open_calls}
    return Run(
        status=ended.status,
        text=progress.reply.as_shown if progress.reply else "",
        reason=ended.reason,
        pending=pending,
        usage=progress.usage,
        conversation=conversation,
        answered=ended.answered,
        plan=copy_of_json(list(planned.entries)) if planned else None,
        _output_type=output_type,
        _describe_calls=lambda: [still_open.get(state) or describe(state) for state in calls],
    )
