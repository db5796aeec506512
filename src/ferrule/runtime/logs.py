"""The two `Log`s that store nothing themselves."""

import threading
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from ferrule.core.calls import CallState
from ferrule.core.records import Nested, Record
from ferrule.core.transcript import Transcript
from ferrule.errors import BusyError
from ferrule.runtime.ports import Log


class MemoryLog:
    """A conversation without a journal. Nothing else can add to it, and there is nothing to flush."""

    is_flushed = True

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.transcript = Transcript(records)
        self._leased = threading.Lock()

    def append(self, record: Record) -> None:
        """See `Log.append`."""
        self.transcript.append(record)

    async def flush(self) -> None:
        """See `Log.flush`."""

    async def refresh(self) -> None:
        """See `Log.refresh`."""

    @asynccontextmanager
    async def lease(self) -> AsyncIterator[None]:
        """See `Log.lease`."""
        if not self._leased.acquire(blocking=False):
            raise BusyError("the conversation is already running")
        try:
            yield
        finally:
            self._leased.release()


class InnerLog:
    """The records of an agent that a call runs. `record_in_caller` nests them in the caller's log."""

    def __init__(self, caller: Log, state: CallState, record_in_caller: Callable[[Record], None]) -> None:
        self.transcript = caller.transcript.inner_of(state)
        self._caller = caller
        self._call_id = state.call.id
        self._record_in_caller = record_in_caller

    @property
    def is_flushed(self) -> bool:
        """See `Log.is_flushed`."""
        return self._caller.is_flushed

    def append(self, record: Record) -> None:
        """See `Log.append`."""
        self._record_in_caller(Nested(self._call_id, record))

    async def flush(self) -> None:
        """See `Log.flush`."""
        await self._caller.flush()

    async def refresh(self) -> None:
        """Nobody else can add to it, since it lives only while its caller has the lease."""

    def lease(self) -> AbstractAsyncContextManager[None]:
        """The caller's lease, which covers this log too."""
        return self._caller.lease()
