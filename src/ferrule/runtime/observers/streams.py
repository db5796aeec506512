"""Turns records into the events of a stream."""

from collections.abc import Callable
from dataclasses import replace

from ferrule.core.events import CallEnd, CallProgress, CallStart, Event, ToolCall
from ferrule.core.records import Nested, Result, Started
from ferrule.runtime.ports import Recorded, RunEvent


class StreamObserver:
    """Hands each event of one stream to `put`."""

    def __init__(self, put: Callable[[Event], None]) -> None:
        self._put = put
        self._started: set[str] = set()  # the records cannot tell, as a call may outlive a stream

    def notify(self, event: RunEvent) -> None:
        """See `Observer.notify`."""
        if isinstance(event, Recorded):
            self._report(event)

    def _report(self, event: Recorded, prefix: str = "") -> None:
        """The ids of a program's calls begin with that of the program."""
        match event.record:
            case Started() | Result() if call := event.call:
                call = replace(call, id=prefix + call.id) if prefix else call
                self._start_once(call)
                if isinstance(event.record, Result):
                    self._put(CallEnd(call))
            case Nested(call_id) if inner := event.in_program:
                self._report(inner, f"{call_id}/")
            case Nested(call_id, Result() as result):
                name = event.transcript.inner[call_id].calls[result.call_id].call.name
                self._put(CallProgress(prefix + call_id, f"{name}: {result.outcome}"))

    def _start_once(self, call: ToolCall) -> None:
        if call.id not in self._started:
            self._started.add(call.id)
            self._put(CallStart(call))
