"""Turns records into the events of a stream."""

from collections.abc import Callable

from ferrule.core.calls import Phase
from ferrule.core.events import CallEnd, CallProgress, CallStart, Event
from ferrule.core.records import Nested, Result, Started
from ferrule.runtime.ports import Recorded, RunEvent


class StreamObserver:
    """Hands each event to `put`."""

    def __init__(self, put: Callable[[Event], None]) -> None:
        self._put = put

    def notify(self, event: RunEvent) -> None:
        """See `Observer.notify`."""
        if not isinstance(event, Recorded):
            return
        match event.record:
            case Started() if call := event.call:
                self._put(CallStart(call))
            case Result(call_id) if call := event.call:
                if event.transcript.calls[call_id].previous_phase is not Phase.RUNNING:
                    self._put(CallStart(call))
                self._put(CallEnd(call))
            case Nested(call_id, Result() as result):
                name = event.transcript.inner[call_id].calls[result.call_id].call.name
                self._put(CallProgress(call_id, f"{name}: {result.outcome}"))
