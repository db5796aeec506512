"""What clients, workflows and activities send each other. All of it may end up in a workflow's history."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import PlainSerializer, PlainValidator
from pydantic_core import from_json

from ferrule.core.records import Record
from ferrule.core.steps import Limits
from ferrule.errors import BusyError, FerruleError, ModelError
from ferrule.journal import codec
from ferrule.runtime.decisions import Approve, Deny
from ferrule.tools.failures import describe

CONVERSATION = "ferrule.conversation"
QUEUE = "ferrule"

Stored = Annotated[
    Record, PlainValidator(codec.decode), PlainSerializer(lambda r: from_json(codec.encode(r)))
]
Path = tuple[str, ...]  # a call's id, after those of the calls to agents that it is nested in

_KINDS: tuple[type[Exception], ...] = (BusyError, ValueError, TypeError, FerruleError)


@dataclass
class Failure:
    """An exception as data: masked, and with no traceback."""

    message: str
    kind: str = "FerruleError"
    status: int | None = None
    overflow: bool = False
    outage: bool = False

    @staticmethod
    def of(error: BaseException) -> "Failure":
        message = describe(error)
        if isinstance(error, ModelError):
            text = message.partition(": ")[2]
            return Failure(text, "ModelError", error.status, error.overflow, error.outage)
        if type(error) in _KINDS:
            return Failure(message.partition(": ")[2], type(error).__name__)
        return Failure(f"the worker failed: {message}")

    def error(self) -> Exception:
        if self.kind == "ModelError":
            return ModelError(self.message, status=self.status, overflow=self.overflow, outage=self.outage)
        return next((kind for kind in _KINDS if kind.__name__ == self.kind), FerruleError)(self.message)


@dataclass
class Plan:
    """All that a workflow knows of its agent, whose code it never runs."""

    limits: Limits = field(default_factory=Limits)
    consults: bool = False  # there is an `approve` function
    timeouts: dict[str, float | None] = field(default_factory=dict)  # of the tools that take locks
    lost_after: float = 10
    has_store: bool = False


@dataclass
class Note:
    """A piece of the model's text, or with `call_id` a tool's progress. It came after `position` records."""

    text: str
    call_id: str = ""
    position: int = 0


@dataclass
class Cursor:
    """How many records and notes a reader has."""

    records: int = 0
    notes: int | None = None


@dataclass
class Order:
    """A client's prompt, or else its decisions."""

    id: str
    queue: str
    has_store: bool
    prompt: Stored | None = None
    tool_choice: str = "auto"
    system: str | None = None
    approvals: dict[str, Approve] = field(default_factory=dict)
    denials: dict[str, Deny] = field(default_factory=dict)
    streams: bool = False
    waits: bool = False  # answer when the run stops, and not as soon as the order is taken
    cursor: Cursor = field(default_factory=Cursor)
    traceparent: str = ""


@dataclass
class Stretch:
    """The work on one order, until the run ends, pauses or fails."""

    order_id: str = ""
    began: int = 0  # the number of records before the order
    opened: int = 0  # and after it
    running: bool = False
    streams: bool = False
    since: float = 0.0
    failure: Failure | None = None
    traceparent: str = ""


@dataclass
class Start:
    """A workflow's input: from a client, or from the execution that it continues."""

    keep: float
    records: list[Stored] = field(default_factory=list)
    plan: Plan = field(default_factory=Plan)
    stretch: Stretch = field(default_factory=Stretch)
    notes_before: int = 0
    version: Literal[1] = 1


@dataclass
class News:
    """One page of what came after a cursor."""

    stretch: Stretch
    records: list[Stored]
    notes: list[Note]
    next_note: int
    more: bool


@dataclass
class Job:
    """An activity's input. It names a point in the transcript, which the worker fetches by query."""

    position: int
    limits: Limits
    room: int  # the most bytes in one record
    streams: bool = False
    number: int = 0
    call_id: str = ""
    waited: float = 0.0  # for locks, which counts against the call's timeout
    order: Order | None = None
    traceparent: str = ""


@dataclass
class Report:
    """What a job has added from its record number `offset` on, and the calls whose locks it is using."""

    job: int = 0
    offset: int = 0
    records: list[Stored] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    locking: list[Path] = field(default_factory=list)


@dataclass
class Done:
    """An activity's result."""

    report: Report
    failure: Failure | None = None
    plan: Plan | None = None
    problem: str | None = None  # with an answer
    traceparent: str = ""  # of an order
