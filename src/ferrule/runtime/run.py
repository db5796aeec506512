"""How a run went."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Generic, cast

from typing_extensions import TypeVar

from ferrule.core.events import ToolCall
from ferrule.core.records import Status, Usage
from ferrule.errors import NoAnswerError
from ferrule.tools.output import OutputType

if TYPE_CHECKING:
    from ferrule.runtime.conversation import Conversation

T = TypeVar("T", default=str)

_ADVICE = {
    "paused": "Decide on run.pending, then call run.conversation.resume(approve=[...], deny={...}).",
    "limit": "Raise the limit, or send the conversation a new message.",
    "refused": "The model or its provider declined; ask in another way.",
    "truncated": "Raise the model's max_output_tokens; what it wrote so far is in run.text.",
}


@dataclass(frozen=True, repr=False)
class Run(Generic[T]):
    """`calls` and `usage` cover everything since the prompt, before any pause too."""

    status: Status
    text: str  # of the model's latest turn, whether or not that is an answer
    reason: str  # why the status is not "done"
    pending: list[ToolCall]
    usage: Usage
    conversation: "Conversation[T]"
    answered: bool
    _output_type: OutputType | None
    _report: Callable[[], list[ToolCall]] = field(compare=False)

    def __repr__(self) -> str:
        shown = ("status", "text", "reason", "calls", "pending", "usage")
        return f"Run({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    @cached_property
    def calls(self) -> list[ToolCall]:
        return self._report()

    @cached_property
    def output(self) -> T:
        """The answer. Raises NoAnswerError if the run has none."""
        if not self.answered:
            why = f" ({self.reason})" if self.reason else ""
            raise NoAnswerError(
                f"The run has no answer: its status is {self.status!r}{why}. {_ADVICE[self.status]}"
            )
        return cast(T, self._output_type.read(self.text) if self._output_type else self.text)
