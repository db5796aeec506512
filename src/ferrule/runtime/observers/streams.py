"""Turns records into the events of a stream."""

from collections.abc import Callable

from ferrule.core.events import CallEnd, CallProgress, CallStart, Event, ToolCall, in_program
from ferrule.core.records import Nested, Result, Started
from ferrule.runtime.ports import Recorded, RunEvent


class StreamObserver:
    """Hands each event of one stream to `put`."""

    def __init__(self, put: Callable[[Event], None]) -> None:
        self._put = put
        self._started: set[str] = set()  # the records cannot tell, as a call may outlive a stream

    def notify(self, event: RunEvent) -> None:
        """See `Observer.notify`."""
        if not isinstance(event, Recorded):
            return
        match event.record:
            case Started() if call := event.call:
                self._start_once(call)
            case Result() if call := event.call:
                self._start_once(call)
                self._put(CallEnd(call))
            case Nested(call_id, Started() | Result() as record) if event.transcript.inner[call_id].program:
                call = in_program(call_id, event.transcript.inner[call_id].calls[record.call_id])
                self._start_once(call)
                if isinstance(record, Result):
                    self._put(CallEnd(call))
            case Nested(call_id, Result() as result):
                name = event.transcript.inner[call_id].calls[result.call_id].call.name
                self._put(CallProgress(call_id, f"{name}: {result.outcome}"))

    def _start_once(self, call: ToolCall) -> None:
        if call.id not in self._started:
            self._started.add(call.id)
            self._put(CallStart(call))
