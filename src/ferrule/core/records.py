"""The records of a transcript. A conversation is an append-only list of them, and nothing else.

Whatever user code or chance decides (validation, rules, lock names, ids) is recorded, so folding the
same records always gives the same state.
"""

from dataclasses import dataclass
from typing import Any, Literal

from ferrule.core.content import Image, Part

Effect = Literal["read", "write", "irreversible"]
Stop = Literal["finished", "truncated", "refused"]
Outcome = Literal["ok", "error", "not_run", "denied", "unknown"]
Status = Literal["done", "limit", "paused", "refused", "truncated"]
ToolChoice = Literal["auto", "none", "required"]
Scope = Literal["tool", "target"]
Hold = Literal["approval", "guard", "unknown"]
JsonObject = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Definition:
    """A tool as the model sees it. `schema` is the true JSON Schema of its arguments.

    `effect` tells the embedded model which calls are safe to try. It is never sent to a provider.
    """

    name: str
    description: str
    schema: JsonObject
    builtin: bool = False
    effect: Effect = "write"


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts. Input includes both cache counts, and output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    requests: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.requests + other.requests,
        )


@dataclass(frozen=True, slots=True)
class Call:
    """A call as the model wrote it. `arguments` is its raw text, which may be broken or cut off."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, eq=False)
class Setup:
    """What opens every request. Compared by identity, so that a model can cache its encoding.

    `deferred` are tools that the model must search for, where its protocol wants them declared up front.
    """

    system: str
    tools: tuple[Definition, ...] = ()
    output_schema: JsonObject | None = None
    deferred: tuple[Definition, ...] = ()


@dataclass(frozen=True, slots=True)
class Prompt:
    """The user's message, which begins a run. `only_tool` narrows "required" to one tool."""

    parts: tuple[Part, ...]
    tool_choice: ToolChoice = "auto"
    only_tool: str | None = None


@dataclass(frozen=True, slots=True)
class Reply:
    """One turn of the model.

    `native` is the turn in its protocol's own JSON (reasoning, signatures), for that protocol to send
    back untouched; `origin` names who may read it. The ids in `calls` override any in `native`.
    """

    text: str = ""
    calls: tuple[Call, ...] = ()
    stop: Stop = "finished"
    usage: Usage = Usage()
    origin: str = ""
    native: Any = None
    detail: str = ""  # the provider's reason for a refusal or a cut
    model: str = ""  # who answered, where it may not be the agent's first model


@dataclass(frozen=True, slots=True)
class Checked:
    """A call passed validation. It waits for a person if `holds` gives any reason.

    `proposed` is set when the hook changed the arguments, and holds what the hook was given. The rest is
    for a held call: the values that will run as `shown` to the person, its `targets`, and the call of
    unknown outcome that it comes after.
    """

    call_id: str
    arguments: JsonObject
    effect: Effect
    locks: tuple[str, ...] = ()
    proposed: JsonObject | None = None
    holds: dict[Hold, str] | None = None
    shown: JsonObject | None = None
    targets: tuple[str, ...] = ()
    after_unknown: str | None = None


@dataclass(frozen=True, slots=True)
class Approved:
    """A person said yes to the call's latest checked arguments, which they may have `edited`.

    With `remember`, the guard lets later calls to the tool, or to the same targets, through.
    """

    call_id: str
    edited: bool = False
    remember: Scope | None = None


@dataclass(frozen=True, slots=True)
class Started:
    """The call holds its locks, and its function is about to run."""

    call_id: str


@dataclass(frozen=True, slots=True)
class Interrupted:
    """The process ended after the call had started. It starts again, unless `hold` puts it to a person.

    A call to an inner agent is also interrupted when that agent pauses.
    """

    call_id: str
    hold: str | None = None


@dataclass(frozen=True, slots=True)
class Result:
    """The one result of a call. `whole` is the full text, if `text` was cut.

    `outside` marks text that an outsider could have written; a `trusted` result can clear targets.
    `blocks_writes` is for a call that never passed validation: it may have been meant as a write.
    """

    call_id: str
    text: str
    outcome: Outcome = "ok"
    images: tuple[Image, ...] = ()
    whole: str | None = None
    outside: bool = False
    trusted: bool = False
    seconds: float = 0.0
    blocks_writes: bool = False
    found: tuple[Definition, ...] = ()  # by a tool search


@dataclass(frozen=True, slots=True)
class Correction:
    """The model's answer did not fit `output_type`; `text` tells it why."""

    text: str


@dataclass(frozen=True, slots=True)
class Pruned:
    """From here on, less is sent. The numbers count the conversation's messages from its start.

    Of the first `summarised`, only the user's own stay, followed by the latest `summary`. Up to `stubbed`,
    results are stubs. After that, those that exist now are cut to `clip` characters, if it is set.
    `notes` is the model's own part of the summary, and `usage` what that cost.
    """

    summarised: int = 0
    stubbed: int = 0
    clip: int | None = None
    summary: str | None = None
    notes: str = ""
    usage: Usage = Usage()


@dataclass(frozen=True, slots=True)
class Overflowed:
    """The provider refused the request as too large."""


@dataclass(frozen=True, slots=True)
class LimitReached:
    """The run may call no more tools. The next reply is its last."""

    reason: str


@dataclass(frozen=True, slots=True)
class Ended:
    """The run is over. A pause is not an end."""

    status: Status
    answered: bool
    reason: str = ""


CallRecord = Checked | Approved | Started | Interrupted | Result


@dataclass(frozen=True, slots=True)
class Nested:
    """A record of the agent that this call runs as a tool."""

    call_id: str
    record: "Record"


RunRecord = Prompt | Reply | Correction | Pruned | Overflowed | LimitReached | Ended
Record = Setup | RunRecord | CallRecord | Nested
