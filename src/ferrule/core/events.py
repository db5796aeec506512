"""What users see of a run: a record of each call, and the events of a stream."""

from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from ferrule.core.content import Image
from ferrule.core.records import Hold, JsonObject, Outcome, Scope
from ferrule.core.transcript import Transcript
from ferrule.core.turn import CallState


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call as it stood when this record was made.

    `arguments` are the validated ones, and empty for a call that failed validation; `raw_arguments` is
    the model's own text. `result` and `outcome` are None until the call ends. A held call has a `reason`,
    and in `holds` its kinds. `exception` is whatever the tool raised, whole and unmasked; it is not stored.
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
    can_remember: tuple[Scope, ...] = ()

    @property
    def is_error(self) -> bool:
        return self.outcome not in (None, "ok")


def report(state: CallState, description: str = "", exception: BaseException | None = None) -> ToolCall:
    call, checked, result = state.call, state.checked, state.result
    arguments = (checked.shown or checked.arguments) if checked else {}
    return ToolCall(
        call.id,
        call.name,
        copied(arguments),  # so that no observer can change what runs
        result.text if result else None,
        result.outcome if result else None,
        state.reason,
        tuple(checked.holds or ()) if checked else (),
        result.seconds if result else 0.0,
        result.images if result else (),
        description,
        call.arguments,
        exception,
    )


def held_in(transcript: Transcript, path: str = "") -> list[ToolCall]:
    """The held calls, from a transcript alone. An inner agent's go by a path of ids: "outer/inner"."""
    held = []
    for state in transcript.open_calls:
        if state.hold:
            found = (each for call in transcript.calls.values() if call.result for each in call.result.found)
            known = chain(transcript.view.setup.tools, found)
            description = next((each.description for each in known if each.name == state.call.name), "")
            held.append(replace(report(state, description), id=path + state.ticket))
        elif state.inner:
            held += held_in(state.inner, f"{path}{state.call.id}/")
    return held


def copied(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items()}
    return [copied(item) for item in value] if isinstance(value, list) else value


@dataclass(slots=True)  # not frozen: that would double the cost of the most frequent event
class TextDelta:
    text: str


@dataclass(frozen=True, slots=True)
class CallStart:
    """Every call has one start and one end. For a call that never runs, they come together."""

    call: ToolCall


@dataclass(frozen=True, slots=True)
class CallProgress:
    call_id: str
    text: str


@dataclass(frozen=True, slots=True)
class CallEnd:
    call: ToolCall
