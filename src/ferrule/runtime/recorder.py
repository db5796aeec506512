"""The one place where a run's records are appended to its log and announced to its observers."""

import logging
from collections.abc import Iterable, Sequence

from ferrule.core import messages
from ferrule.core.aborted_results import abort_inner_calls, abort_open_calls, as_agent_result
from ferrule.core.calls import CallState
from ferrule.core.events import ToolCall, as_tool_call, description_in
from ferrule.core.records import Record, Result
from ferrule.runtime.ports import Log, Observer, Recorded, RunEvent
from ferrule.tools.failures import describe
from ferrule.tools.toolbox import Toolbox

logger = logging.getLogger("ferrule")


class Recorder:
    """Make one after the log's lease is taken, since that may replace the transcript.

    Args:
        toolbox: Gives the tools' descriptions. Without it, they come from the records.
        exceptions: What user code raised, by call id. It is for `ToolCall.exception`, and is never stored.
    """

    def __init__(
        self,
        log: Log,
        conversation_id: str,
        observers: Sequence[Observer] = (),
        toolbox: Toolbox | None = None,
        exceptions: dict[str, BaseException] | None = None,
    ) -> None:
        self.log = log
        self.transcript = log.transcript
        self.conversation_id = conversation_id
        self.observers = observers
        self.exceptions = {} if exceptions is None else exceptions
        self._toolbox = toolbox

    def record(self, record: Record) -> None:
        """Append a record. Before the result of a call to an agent, that agent's open calls get theirs."""
        if isinstance(record, Result) and record.call_id in self.transcript.inner:
            call_id = record.call_id
            self.record_all(abort_inner_calls(self.transcript, call_id, messages.STOPPED, messages.CANCELLED))
            record = as_agent_result(self.transcript.inner[call_id], record)
        self.log.append(record)
        if self.observers:
            self.notify(Recorded(self.conversation_id, self.transcript, record, self.describe))

    def record_all(self, records: Iterable[Record]) -> None:
        """Append each record before the next is taken from `records`."""
        for record in records:
            self.record(record)

    def abort_open_calls(self, cause: str, reason: str) -> None:
        """Give every open call its result, at any depth."""
        self.record_all(abort_open_calls(self.transcript, cause, reason))

    def notify(self, event: RunEvent) -> None:
        """Tell the observers. One that fails must not cost a call its result."""
        for observer in self.observers:
            try:
                observer.notify(event)
            except Exception as error:
                logger.warning("the observer %s raised %s", type(observer).__name__, describe(error))

    def describe(self, state: CallState) -> ToolCall:
        """The call as users see it."""
        tool = self._toolbox.by_name.get(state.call.name) if self._toolbox else None
        description = tool.description if tool else description_in(self.transcript, state.call.name)
        return as_tool_call(state, description, self.exceptions.get(state.call.id), self.describe)
