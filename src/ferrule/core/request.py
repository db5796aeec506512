"""What is sent to a model, as opposed to what is stored, and the interface that a model offers.

A model must change none of it. What is made at every step is not frozen, as that costs five times as much.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from ferrule.core.content import Image, fence
from ferrule.core.guard.declarations import Declaration
from ferrule.core.records import Call, Definition, JsonObject, Reply, Setup, ToolChoice


@dataclass(frozen=True, slots=True)
class UserMessage:
    """A user turn. A `notice` is ferrule's own, such as the request for a last answer."""

    parts: tuple[str | Image, ...]
    notice: bool = False


@dataclass(slots=True)
class ToolResult:
    """One call's result as the model is sent it. Send `content`, not `text`."""

    call: Call
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()
    outside: bool = False
    note: str = ""  # ferrule's own words about the call
    found: tuple[Definition, ...] = ()  # by a tool search; `text` lists them too

    @property
    def content(self) -> str:
        """The text to send: fenced as data if an outsider may have written it."""
        text = fence(self.text) if self.outside else self.text
        if self.note:
            return f"{self.note}\n{text}"
        return text


@dataclass(slots=True)
class ToolResults:
    """One result for each call of the reply just before it, in call order."""

    results: tuple[ToolResult, ...]


Message = UserMessage | Reply | ToolResults


@dataclass(frozen=True, slots=True)
class PlanTask:
    """What a request for a plan asks in words, as data, for a model that can constrain its reply."""

    words: str  # the user's latest message, without its outside text
    tools: tuple[Declaration, ...]
    left_over: tuple[JsonObject, ...] = ()  # the unused entries of an earlier plan


@dataclass(slots=True)
class Request:
    """One request to a model.

    `messages` opens with a user turn and holds no empty reply. Call ids are unique in it, but may be
    illegal on a protocol other than the one that made them. User turns may follow results or each other.

    `memo` is the model's scratch space for this conversation. For as long as it is the same dict,
    `setup` is unchanged and `messages` has only grown, so each message need be encoded only once.

    The first `stale` messages came before a change to the setup or to earlier messages, so a signature
    in them that covers the prefix is no longer valid.

    `planning` is set when the guard asks for a plan. A model may ignore it, as the last message says it all.
    """

    setup: Setup
    messages: Sequence[Message]
    tool_choice: ToolChoice = "auto"
    only_tool: str | None = None
    stale: int = 0
    memo: dict[Any, Any] = field(default_factory=dict, repr=False, compare=False)
    planning: PlanTask | None = field(default=None, repr=False)


@runtime_checkable
class Model(Protocol):
    """Anything that answers requests. One instance serves many threads, loops and conversations."""

    @property
    def name(self) -> str:
        """How records, logs and traces name it, such as "provider:model"."""
        ...

    @property
    def context_window(self) -> int:
        """The most tokens that one request may hold."""
        ...

    async def respond(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        """Return one whole reply, or raise ModelError.

        With `on_text`, stream: call it on the running loop with each piece of the reply's text. Call
        ids may be empty or repeated; the runtime replaces those.
        """
        ...
