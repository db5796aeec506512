"""The records of a transcript. A conversation is an append-only list of them, and nothing else.

Whatever user code or chance decides (validation, rules, lock names, ids) is recorded, so folding the
same records always gives the same state.

Records are stored field by field (see `journal/codec.py`). A new field needs a default that means what a
record without it meant, and a new format version.

No record is ever changed. The three that every call has are not frozen only because that is slow to build.
"""

from dataclasses import dataclass
from typing import Any, Literal

from ferrule.core.content import Image, Part

Effect = Literal["read", "write", "irreversible"]
Stop = Literal["finished", "truncated", "refused"]
Outcome = Literal["ok", "error", "not_run", "denied", "unknown"]
Status = Literal["done", "limit", "paused", "refused", "truncated"]
ToolChoice = Literal["auto", "none", "required"]
Scope = Literal["tool", "target"]  # what a remembered yes covers
Hold = Literal["approval", "guard", "unknown"]  # why a call waits for a person
# Why a write needed no yes, where its tool or the guard might have asked for one.
Clearance = Literal["plan", "allow rule", "approval rule", "remembered"]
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
        """Input and output together."""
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
    `follows_agent` is false in format 1, which does not say if the system text is the conversation's own.
    """

    system: str
    tools: tuple[Definition, ...] = ()
    output_schema: JsonObject | None = None
    deferred: tuple[Definition, ...] = ()
    follows_agent: bool = False


@dataclass(frozen=True, slots=True)
class Owner:
    """Whose conversation this is. If there is such a record, it is the first."""

    name: str


@dataclass(frozen=True, slots=True)
class Overrides:
    """What the program gave this conversation in place of its agent's. It lasts until the next such record.

    `tools` names those of the agent's tools that the conversation is restricted to, and `extra_tools` those
    that it was given besides. `has_deps` says that the current run was given `deps`.
    """

    system: str | None = None
    tools: tuple[str, ...] | None = None
    extra_tools: tuple[str, ...] = ()
    has_deps: bool = False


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
    model: str = ""  # the name of the model that answered
    shown: str | None = None  # the text as users get it, if the guard had to change it

    @property
    def as_shown(self) -> str:
        """The text to show to a user."""
        return self.text if self.shown is None else self.shown


@dataclass(frozen=True, slots=True)
class Program:
    """Begins the records of a program, which sees this Unix time and this seed whenever it is run."""

    clock: float
    seed: int


@dataclass(frozen=True, slots=True)
class Opened:
    """A call that no model made, such as a program's. It comes after any calls that are open."""

    call: Call


@dataclass(frozen=True, slots=True)
class PlanUse:
    """What one call takes of the plan: a use of the `entry` with this key, for these hashed `values`."""

    entry: str
    values: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Planned:
    """What the user's latest message asks for, in the words of a model that has read no outside text.

    `spent` is what the run's earlier writes have already used of it. After a `failure` it is empty.
    """

    entries: tuple[JsonObject, ...] = ()
    spent: tuple[PlanUse, ...] = ()
    failure: str = ""
    model: str = ""
    usage: Usage = Usage()


@dataclass(slots=True)
class Checked:
    """A call passed validation. It waits for a person if `holds` gives any reason."""

    call_id: str
    arguments: JsonObject  # the JSON that was validated
    effect: Effect
    locks: tuple[str, ...] = ()
    proposed: JsonObject | None = None  # what the hook was given, if it changed the arguments
    holds: dict[Hold, str] | None = None
    shown: JsonObject | None = None  # for a held call, the values that the person sees
    targets: tuple[str, ...] = ()  # what `remember="target"` would cover if it is held, or else has covered
    after_unknown: str | None = None  # the call of unknown outcome that this one may repeat
    key: str = ""  # the idempotency key; format 1 derives it from the ids
    resolved: JsonObject | None = None  # for a write, the values that defaults and validators supplied
    idempotent: bool | None = None  # for a write, what its tool declared; format 1 does not say
    can_remember: tuple[Scope, ...] = ()  # the kinds of remembered yes that would spare a later question
    keeps_approval: bool = False  # the values are the same as before, so an earlier yes still stands
    use: PlanUse | None = None  # if it fits an entry of the plan
    asked_for: str = ""  # for a call that is held after outside text, the user's request
    origins: dict[str, str] | None = None  # and where each of its values came from
    cleared_by: Clearance | None = None  # for a write that is not held
    makes_calls: bool = False  # for a write, whether its tool is an agent or runs a program

    @property
    def values(self) -> JsonObject | None:
        """The values that will run, as JSON. They are recorded for writes and for held calls."""
        if self.shown is not None:
            return self.shown
        if self.resolved is not None:
            return self.arguments | self.resolved
        return None


@dataclass(frozen=True, slots=True)
class Approved:
    """A person said yes to the call's latest checked arguments, which they may have `edited`.

    With `remember`, the guard lets later calls to the tool, or to the same targets, through.
    """

    call_id: str
    edited: bool = False
    remember: Scope | None = None
    by: str = ""  # who decided, if the program said
    at: float | None = None  # when, as Unix time; format 1 does not say


@dataclass(slots=True)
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


@dataclass(slots=True)
class Result:
    """The one result of a call. `whole` is the full text, if `text` was cut.

    `outside` marks text that an outsider could have written; a plan can take values from a `trusted`
    result, or from its `trusted_fields`. Free content may not carry the values of its `private_fields`.
    `blocks_writes` is for a call that never passed validation: it may have been meant as a write.
    `is_json` tells the number 5 from the string "5": the whole text is the JSON of the tool's value.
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
    is_json: bool = False
    trusted_fields: tuple[str, ...] = ()
    private_fields: tuple[str, ...] = ()
    choice_fields: tuple[str, ...] = ()  # outside text that a plan may choose among; "" is all of it
    took_effect: bool = False  # of an error: the write itself ran, and what came after it failed
    denied_by: str = ""  # with `denied_at`, as in `Approved`, if a person's no gave this result
    denied_at: float | None = None
    is_incomplete: bool = False  # there was no room to store all of it

    @property
    def had_no_effect(self) -> bool:
        """Whether the call has surely changed nothing, so that making it again would not do it twice."""
        return self.outcome not in ("ok", "unknown") and not self.took_effect


@dataclass(frozen=True, slots=True)
class Correction:
    """The model's answer did not fit `output_type`, or was `empty`. `text` tells it so."""

    text: str
    empty: bool = False


@dataclass(frozen=True, slots=True)
class Pruned:
    """From here on, less is sent. The numbers count the conversation's messages from its start.

    Of the first `summarised`, only the user's own stay, followed by the latest `summary`. Up to `stubbed`,
    results are stubs. After that, those that exist now are cut to `clip` characters, if it is set.
    `notes` is the model's own part of the summary, and `usage` what that cost.

    The user's messages have fields of their own: how many of the first are left out, and the characters
    that the latest and each earlier one may take. `withheld` lists messages that the provider refused.
    """

    summarised: int = 0
    stubbed: int = 0
    clip: int | None = None
    summary: str | None = None
    notes: str = ""
    usage: Usage = Usage()
    prompts_left_out: int = 0
    earlier_prompt_chars: int | None = None
    latest_prompt_chars: int | None = None
    withheld: tuple[int, ...] = ()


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
    """A record of the agent or the program that this call runs."""

    call_id: str
    record: "Record"


RunRecord = Program | Prompt | Reply | Correction | Pruned | Overflowed | LimitReached | Ended
Record = Owner | Setup | Overrides | RunRecord | Planned | Opened | CallRecord | Nested
