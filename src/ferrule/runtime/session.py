"""What the parts of one run share, and the one place where records are appended, logged and announced."""

import logging
import threading
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from ferrule.core.events import CallEnd, CallProgress, CallStart, ToolCall, report
from ferrule.core.records import Checked, Ended, Nested, Pruned, Record, Reply, Result, Started
from ferrule.core.request import Model
from ferrule.core.steps import Limits
from ferrule.core.transcript import Transcript
from ferrule.core.turn import CallState
from ferrule.runtime.decisions import Approver
from ferrule.runtime.locks import Claim
from ferrule.runtime.stream import Outbox
from ferrule.secrets import mask
from ferrule.tools.builtins import Surroundings
from ferrule.tools.context import Context
from ferrule.tools.output import OutputType
from ferrule.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from ferrule.journal.keeper import Keeper
    from ferrule.runtime.telemetry import Telemetry

log = logging.getLogger("ferrule")

Hook = Callable[[ToolCall, Callable[..., Awaitable[Any]]], Awaitable[Any]]


@dataclass(frozen=True, slots=True)
class Settings:
    """What an agent fixes for all of its runs."""

    model: Model
    limits: Limits
    max_result_chars: int
    output: OutputType | None
    approve: Approver | None
    hook: Hook | None
    guard: bool
    name: str
    telemetry: bool | Literal["content"]


@dataclass(slots=True)
class Session:
    settings: Settings
    toolbox: Toolbox
    transcript: Transcript
    conversation_id: str
    keeper: "Keeper | None" = None
    exceptions: dict[str, BaseException] = field(default_factory=dict)
    deps: Any = None
    outbox: Outbox | None = None
    telemetry: "Telemetry | None" = None
    caller: "tuple[Session, str] | None" = None  # the session and call that run this agent as a tool
    sparing: bool = False  # the run is stopping, but lets started writes finish
    _asking: threading.Lock = field(default_factory=threading.Lock)  # rules run on threads

    def record(self, record: Record) -> None:
        if self.caller:
            self.caller[0].record(Nested(self.caller[1], record))
        else:
            self.transcript.append(record)
            if self.keeper:
                self.keeper.note(record)
        if self.telemetry:
            self.telemetry.note(record)
        if log.isEnabledFor(logging.INFO):
            self._log(record)
        if self.outbox:
            self._announce(self.outbox, record)

    def _announce(self, outbox: Outbox, record: Record) -> None:
        if isinstance(record, Started | Result):
            state = self.transcript.calls[record.call_id]
            if isinstance(record, Started) or not state.started:
                outbox.put(CallStart(self.report(state)))
            if isinstance(record, Result):
                outbox.put(CallEnd(self.report(state)))
        elif isinstance(record, Nested) and isinstance(record.record, Result):
            inner = self.transcript.inner(self.transcript.calls[record.call_id]).calls[record.record.call_id]
            outbox.put(CallProgress(record.call_id, f"{inner.call.name}: {record.record.outcome}"))

    def report(self, state: CallState) -> ToolCall:
        tool = self.toolbox.by_name.get(state.call.name)
        return report(state, tool.description if tool else "", self.exceptions.get(state.call.id))

    def context(self, state: CallState) -> Context:
        is_builtin = state.call.name in self.toolbox.builtins
        deps = Surroundings(self.transcript, self.toolbox) if is_builtin else self.deps
        return Context(deps, state.call.id, self.conversation_id, False, None, self._has_shown, (self, state))

    def _has_shown(self, link: str) -> bool:
        with self._asking:
            return self.transcript.evidence.has_shown(link)

    def claim(self, state: CallState) -> Claim:
        return Claim(state.locks, state.writes, self.keeper.journal.leases if self.keeper else None)

    def note_exception(self, state: CallState, source: str, error: BaseException) -> None:
        """Give the developer the whole exception; the log gets its traceback, with secrets masked."""
        self.exceptions[state.call.id] = error
        if log.isEnabledFor(logging.WARNING):
            tool = self.toolbox.by_name.get(state.call.name)
            trace = mask("".join(traceback.format_exception(error)), tool.secrets if tool else ())
            log.warning("%s raised in call %r to %r\n%s", source, state.call.id, state.call.name, trace)

    def _log(self, record: Record) -> None:
        # Prompts, arguments and results stay out of the log: they are the user's data.
        match record:
            case Reply(usage=usage):
                names = [call.name for call in record.calls]
                step = self.transcript.run.steps
                line = (
                    f"step {step}: calls {names}, tokens {usage.input_tokens} in, {usage.output_tokens} out"
                )
            case Checked(holds=dict()):
                line = f"call {record.call_id!r} is held"
            case Result():
                name = self.transcript.calls[record.call_id].call.name
                line = f"call {record.call_id!r} to {name!r}: {record.outcome} in {record.seconds:.3f} s"
            case Pruned():
                line = f"pruned to about {self.transcript.view.size} tokens"
            case Ended():
                line = f"ended: {record.status}"
            case _:
                return
        log.info("%s %s", self.conversation_id, line, extra={"conversation_id": self.conversation_id})
