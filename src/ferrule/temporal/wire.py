"""What clients, workflows and activities send each other.

All of it may end up in a workflow's history, so it is a stored format: a field keeps the name that it is
stored under, and a new one has a default that means what a message without it meant.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, PlainSerializer, PlainValidator
from pydantic_core import from_json

from ferrule.core.model_steps import Limits
from ferrule.core.records import Record
from ferrule.errors import BusyError, FerruleError, ModelError
from ferrule.journal import codec
from ferrule.runtime.decisions import Approve, Decision, Deny
from ferrule.tools.failures import describe

CONVERSATION = "ferrule.conversation"
QUEUE = "ferrule"

# The names of the conversation workflow's updates, signals and queries.
COMMAND = "order"
REPORT = "report"
LARGE_REPORT = "large_report"
CANCEL = "cancel"
LOCKS_GRANTED = "granted"
PAGE = "news"
HAS_LOCKS = "holds_locks"
OPENING_COMMAND = "opening_command"

Stored = Annotated[
    Record, PlainValidator(codec.decode), PlainSerializer(lambda record: from_json(codec.encode(record)))
]
CallPath = tuple[str, ...]  # a call's id, after those of the calls to agents that it is nested in
Version = Literal[1, 2]  # in 1 the workflow decided what follows a turn, and in 2 the workers do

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
        """An exception that a client could not expect becomes a FerruleError."""
        message = describe(error)
        text = message.partition(": ")[2]
        if isinstance(error, ModelError):
            return Failure(text, "ModelError", error.status, error.overflow, error.outage)
        if type(error) in _KINDS:
            return Failure(text, type(error).__name__)
        return Failure(f"the worker failed: {message}")

    def error(self) -> Exception:
        """The exception to raise."""
        if self.kind == "ModelError":
            return ModelError(self.message, status=self.status, overflow=self.overflow, outage=self.outage)
        kinds = {kind.__name__: kind for kind in _KINDS}
        return kinds.get(self.kind, FerruleError)(self.message)


@dataclass(frozen=True)
class HistorySize:
    """A size that a workflow's history is past once any of the three is."""

    events: int
    bytes: int
    updates: int


@dataclass
class WorkerInfo:
    """All that a workflow knows of its workers and their agent, whose code it never runs.

    The numbers that it decides by are here too, so that a replay finds them in the history. Their defaults
    are those of version 1, and must not change.
    """

    limits: Limits = field(default_factory=Limits)
    consults: bool = False  # there is an `approve` function
    timeouts: dict[str, float | None] = field(default_factory=dict)  # of the tools that take locks
    lost_after: float = 10
    has_store: bool = False
    version: Version = 1
    long_history: HistorySize = HistorySize(2_000, 8_000_000, 300)  # is best begun anew
    full_history: HistorySize = HistorySize(30_000, 30_000_000, 1_500)  # has room only for running calls
    full_transcript: int = 30_000_000  # bytes
    full_stored_transcript: int = 100_000_000
    largest_input: int = 1_500_000  # without a store, the most that can go over to a new history
    page: int = 200_000  # a client reads a transcript of this size at once
    most_losses: int = 5
    max_parallel: int = 200


@dataclass
class StreamNote:
    """A piece of the model's text, or with `call_id` a tool's progress. It came after `position` records."""

    text: str
    call_id: str = ""
    position: int = 0


@dataclass
class Cursor:
    """How many records and notes a reader has. `notes` is None for a reader who wants none."""

    records: int = 0
    notes: int | None = None


@dataclass
class Command:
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
    waits: bool = False  # answer when the run stops, and not as soon as the command is taken
    cursor: Cursor = field(default_factory=Cursor)
    traceparent: str = ""

    @property
    def decisions(self) -> dict[str, Decision]:
        """The approvals and the denials together."""
        return {**self.approvals, **self.denials}


@dataclass
class RunSegment:
    """The work on one command, until the run ends, pauses or fails."""

    command_id: Annotated[str, Field(alias="order_id")] = ""
    began: int = 0  # the number of records before the command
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
    worker: Annotated[WorkerInfo, Field(alias="plan")] = field(default_factory=WorkerInfo)
    segment: Annotated[RunSegment, Field(alias="stretch")] = field(default_factory=RunSegment)
    notes_before: int = 0


@dataclass
class TranscriptPage:
    """One page of what came after a cursor."""

    segment: Annotated[RunSegment, Field(alias="stretch")]
    records: list[Stored]
    notes: list[StreamNote]
    next_note: int
    more: bool


@dataclass
class Job:
    """An activity's input. It names a point in the transcript, which the worker fetches by query."""

    position: int
    room: int  # the most bytes in one record
    streams: bool = False
    number: int = 0  # of an attempt at a call; other jobs have none
    call_id: str = ""
    waited: float = 0.0  # for locks, which counts against the call's timeout
    command: Annotated[Command | None, Field(alias="order")] = None  # a large one is fetched by query
    traceparent: str = ""
    out_of_time: bool = False
    allowance: int | None = None  # for a call, as in `Receipt`


@dataclass
class Report:
    """What a job has added from its record number `offset` on, and the calls whose locks it is using."""

    job: int = 0
    offset: int = 0
    records: list[Stored] = field(default_factory=list)
    notes: list[StreamNote] = field(default_factory=list)
    locking: list[CallPath] = field(default_factory=list)


@dataclass
class Receipt:
    """The workflow's answer to a report."""

    may_start: bool  # whether the job may start what it has reported
    allowance: int | None = None  # the most bytes that it may add before its next receipt
    is_full: bool = False  # nothing may start because the history has no more room


@dataclass
class JobResult:
    """An activity's result."""

    report: Report = field(default_factory=Report)
    failure: Failure | None = None
    worker: Annotated[WorkerInfo | None, Field(alias="plan")] = None
    problem: str | None = None  # in version 1, what was wrong with an answer
    traceparent: str = ""  # of a command
    version: Version = 1


def workflow_id(conversation: str) -> str:
    """The id of a conversation's workflow."""
    return f"ferrule/{conversation}"


def conversation_id(workflow: str) -> str:
    """The inverse of `workflow_id`."""
    return workflow.partition("/")[2]
