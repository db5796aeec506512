"""What users see of a run: a record of each call, and the events of a stream."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import chain
from typing import Any

from ferrule.core import messages
from ferrule.core.calls import CallState
from ferrule.core.content import Image
from ferrule.core.records import Hold, JsonObject, Outcome, Scope
from ferrule.core.transcript import Transcript


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call as it stood when this record was made.

    `arguments` are the validated ones, and empty for a call that failed validation; `raw_arguments` is
    the model's own text. `result` and `outcome` are None until the call ends. A held call has a `reason`,
    in `holds` its kinds, and in `can_remember` the values of `remember=` that would spare a later question.
    After outside text, `asked_for` is the user's request, and `origins` says for each parameter where
    its value came from. `decided_by` and `decided_at` are those of the latest yes or no. `exception` is
    whatever the tool raised, whole and unmasked; it is not stored. `calls` are those that a program made.
    """

    id: str
    name: str
    arguments: JsonObject
    result: str | None = None
    outcome: Outcome | None = None
    reason: str | None = None
    holds: tuple[Hold, ...] = ()
    seconds: float = 0.0
    images: tuple[Image, ...] = ()
    description: str = field(default="", repr=False)
    raw_arguments: str = field(default="", repr=False)
    exception: BaseException | None = field(default=None, repr=False, compare=False)
    can_remember: tuple[Scope, ...] = field(default=(), repr=False)
    asked_for: str = field(default="", repr=False)
    origins: dict[str, str] = field(default_factory=dict, repr=False)
    decided_by: str | None = field(default=None, repr=False)
    decided_at: datetime | None = field(default=None, repr=False)
    calls: tuple["ToolCall", ...] = field(default=(), repr=False)

    @property
    def is_error(self) -> bool:
        """Whether it has ended with any outcome but "ok"."""
        return self.outcome not in (None, "ok")


def as_tool_call(
    state: CallState,
    description: str = "",
    exception: BaseException | None = None,
    describe_inner: Callable[[CallState], ToolCall] | None = None,
) -> ToolCall:
    """A snapshot of the call. Changing it changes nothing that runs."""
    fields: dict[str, Any] = {"arguments": {}}
    if checked := state.checked:
        fields["arguments"] = copy_of_json(checked.shown or checked.arguments)
        fields["holds"] = tuple(checked.holds or ())
        fields["can_remember"] = checked.can_remember
        fields["asked_for"] = checked.asked_for
        fields["origins"] = dict(checked.origins or {})
    if result := state.result:
        fields.update(
            result=result.text, outcome=result.outcome, seconds=result.seconds, images=result.images
        )
    if state.inner and state.inner.program:
        calls = map(describe_inner or as_tool_call, state.inner.calls.values())
        fields["calls"] = tuple(in_program(state.call.id, each) for each in calls)
    if state.decided:
        by, at = state.decided
        fields["decided_by"] = by or None
        fields["decided_at"] = None if at is None else datetime.fromtimestamp(at, UTC)
    return ToolCall(
        id=state.call.id,
        name=state.call.name,
        reason=state.reason,
        description=description,
        raw_arguments=state.call.arguments,
        exception=exception,
        **fields,
    )


def in_program(program_id: str, call: ToolCall) -> ToolCall:
    """A program's call as it is seen from outside, where its id begins with that of the program."""
    return replace(call, id=f"{program_id}/{call.id}")


def description_in(transcript: Transcript, tool: str) -> str:
    """A tool's description as the model was given it, for a reader who has the records and no tools."""
    setup = transcript.view.setup
    found = (each for state in transcript.calls.values() if state.result for each in state.result.found)
    for definition in chain(setup.tools, setup.deferred, found):
        if definition.name == tool:
            return definition.description.removesuffix(messages.IRREVERSIBLE).rstrip()
    return ""


def copy_of_json(value: Any) -> Any:
    """A deep copy of a JSON value, which is several times quicker than `copy.deepcopy`."""
    if isinstance(value, dict):
        return {key: copy_of_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [copy_of_json(item) for item in value]
    return value


@dataclass(slots=True)  # not frozen: that would double the cost of the most frequent event
class TextDelta:
    """The next piece of the model's text."""

    text: str


@dataclass(frozen=True, slots=True)
class CallStart:
    """A call has begun. Every call has one start and one end; for one that never runs they come together."""

    call: ToolCall


@dataclass(frozen=True, slots=True)
class CallProgress:
    """What a running tool said with `Context.progress`, or how a call of its inner agent ended."""

    call_id: str
    text: str


@dataclass(frozen=True, slots=True)
class CallEnd:
    """A call has its result."""

    call: ToolCall


Delta = TextDelta | CallProgress  # news that no record holds
Event = Delta | CallStart | CallEnd
