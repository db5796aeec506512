"""What you need to write a model, a journal or an observer, or to run calls without a model.

- A `Model` takes a `Request` and returns a `Reply`. Pass it as `Agent(model)`.
- A `JournalBackend` stores each `Batch` of records, as lines of JSON. Pass it as `journal=`.
- An `Observer` is told each `RunEvent`. Pass it in `observers=`.
- `CallRunner.for_tools` runs calls that your own program makes.

docs/extending.md has an example of each. Exceptions, `Image` and `ToolCall` come from `ferrule` itself.
"""

from ferrule.core.calls import CallState, Phase
from ferrule.core.records import (
    Approved,
    Call,
    CallRecord,
    Checked,
    Correction,
    Definition,
    Ended,
    Interrupted,
    LimitReached,
    Nested,
    Opened,
    Overflowed,
    Overrides,
    Owner,
    Planned,
    Program,
    Prompt,
    Pruned,
    Record,
    Reply,
    Result,
    Setup,
    Started,
    Usage,
)
from ferrule.core.request import Message, Model, PlanTask, Request, ToolResult, ToolResults, UserMessage
from ferrule.core.transcript import Transcript
from ferrule.journal.backend import Batch, JournalBackend, Row
from ferrule.journal.codec import decode_record, encode_record
from ferrule.locks import PROCESS_LOCKS, Locks, Release
from ferrule.runtime.calls.runner import CallRunner
from ferrule.runtime.ports import (
    Log,
    Observer,
    Recorded,
    RequestEnded,
    RequestStarted,
    RunEvent,
    RunStarted,
    RunStopped,
    Steps,
)

__all__ = [
    "PROCESS_LOCKS",
    "Approved",
    "Batch",
    "Call",
    "CallRecord",
    "CallRunner",
    "CallState",
    "Checked",
    "Correction",
    "Definition",
    "Ended",
    "Interrupted",
    "JournalBackend",
    "LimitReached",
    "Locks",
    "Log",
    "Message",
    "Model",
    "Nested",
    "Observer",
    "Opened",
    "Overflowed",
    "Overrides",
    "Owner",
    "Phase",
    "PlanTask",
    "Planned",
    "Program",
    "Prompt",
    "Pruned",
    "Record",
    "Recorded",
    "Release",
    "Reply",
    "Request",
    "RequestEnded",
    "RequestStarted",
    "Result",
    "Row",
    "RunEvent",
    "RunStarted",
    "RunStopped",
    "Setup",
    "Started",
    "Steps",
    "ToolResult",
    "ToolResults",
    "Transcript",
    "Usage",
    "UserMessage",
    "decode_record",
    "encode_record",
]
