"""The runtime's seams. The loop knows the world only through these, and through `Locks` and `Model`.

| Seam       | In one process             | With a journal | On Temporal                        |
|------------|----------------------------|----------------|------------------------------------|
| `Log`      | `MemoryLog`, `InnerLog`    | `JournalLog`   | `WorkflowLog`, `ActivityLog`       |
| `Locks`    | `ProcessLocks`             | the journal's  | `ActivityLocks`                    |
| `Steps`    | `LocalSteps`               | the same       | `WorkflowSteps`, with activities   |
| `Observer` | streams, logging, telemetry, and the user's own                                  |
"""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Protocol

from ferrule.core.calls import CallState
from ferrule.core.events import ToolCall
from ferrule.core.records import CallRecord, Nested, Record, Reply
from ferrule.core.transcript import Transcript
from ferrule.errors import JournalError


class LogClosed(JournalError):
    """The log takes results, but will let no more calls start. Unlike an outage, this does not pass."""


class Log(Protocol):
    """One conversation's records, wherever they are kept."""

    @property
    def transcript(self) -> Transcript:
        """The fold of every record so far, flushed or not. Only `lease` and `refresh` may replace it."""
        ...

    @property
    def is_flushed(self) -> bool:
        """Whether `flush` has nothing to do."""
        ...

    def append(self, record: Record) -> None:
        """Add a record to the transcript and to the next flush. An invalid one is a ValueError."""
        ...

    async def flush(self) -> None:
        """Return once every record so far would survive a crash. After a JournalError, call it again."""
        ...

    async def refresh(self) -> None:
        """Take in what others have added."""
        ...

    def lease(self) -> AbstractAsyncContextManager[None]:
        """The sole right to append, or BusyError. It refreshes on entry, and flushes on any exit."""
        ...


@dataclass(slots=True)
class TimeLimit:
    """How a run stands against `max_seconds`."""

    is_reached: bool = False
    last_answer_by: float | None = None  # on the event loop's clock


class RunningCall(Protocol):
    """A call that has been launched, here or on another machine."""

    @property
    def state(self) -> CallState:
        """The call."""
        ...

    @property
    def task(self) -> "asyncio.Task[None]":
        """Ends when the call's code has, which may be after its result."""
        ...

    def abort(self, cause: str, reason: str) -> None:
        """Give the call its result now (see `aborted_result`), cancel its work, and report its end."""
        ...

    def drain(self) -> None:
        """Let the write that it has started finish, but start nothing more, as an inner agent would."""
        ...


# Hears that a call has a result or has gone back to waiting, with any exception that must end the run.
OnEnd = Callable[[RunningCall, BaseException | None], None]


class CallSteps(Protocol):
    """All the user code that a call passes through."""

    @property
    def can_consult(self) -> bool:
        """Whether there is an `approve` function."""
        ...

    async def check(self, calls: list[CallState], time_limit: TimeLimit) -> None:
        """Validate the calls and apply their rules. Records a verdict for each, while there is time."""
        ...

    async def consult(self, state: CallState) -> list[Record]:
        """Put a held call to the `approve` function, and return the records of its decision, if any."""
        ...

    def launch(self, state: CallState, on_end: OnEnd) -> RunningCall:
        """Begin to run a call that is cleared and ready. It records its own start and result."""
        ...


class Steps(CallSteps, Protocol):
    """All that the loop needs of user code, models, clocks and chance."""

    async def ask(self, time_limit: TimeLimit) -> None:
        """Take at least the step that `next_model_step` names, and record what came of it."""
        ...


@dataclass(frozen=True, slots=True)
class RunStarted:
    """The loop begins to work on a run, or goes on with it after a pause."""

    conversation_id: str
    transcript: Transcript


@dataclass(frozen=True, slots=True)
class RunStopped:
    """The run has ended or paused, or `error` has stopped it."""

    conversation_id: str
    transcript: Transcript
    error: BaseException | None


@dataclass(frozen=True, slots=True)
class RequestStarted:
    """A request goes to the model of this name."""

    conversation_id: str
    model: str


@dataclass(frozen=True, slots=True)
class RequestEnded:
    """The request has its reply, or failed with `error`."""

    conversation_id: str
    model: str
    reply: Reply | None
    error: BaseException | None


@dataclass(frozen=True, slots=True)
class Recorded:
    """A record has been appended to `transcript`. It may not have been flushed yet."""

    conversation_id: str
    transcript: Transcript
    record: Record
    _describe: Callable[[CallState], ToolCall] = field(repr=False)

    @property
    def call(self) -> ToolCall | None:
        """The call that the record is about, if it is about one of this agent's."""
        if isinstance(self.record, CallRecord):
            return self._describe(self.transcript.calls[self.record.call_id])
        return None

    @property
    def in_program(self) -> "Recorded | None":
        """The same event in the transcript of a program, if the record is a program's."""
        record = self.record
        if isinstance(record, Nested) and (inner := self.transcript.inner[record.call_id]).program:
            return Recorded(self.conversation_id, inner, record.record, self._describe)
        return None


RunEvent = RunStarted | RunStopped | RequestStarted | RequestEnded | Recorded


class Observer(Protocol):
    """Watches runs. It is called on the event loop, so it must be quick, and it must change nothing."""

    def notify(self, event: RunEvent) -> None:
        """An exception from here is logged, and the run goes on."""
        ...
