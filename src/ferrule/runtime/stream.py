"""A run as an async iterator of events."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from typing import Any, Generic, Self

from pydantic_core import to_json
from typing_extensions import TypeVar

from ferrule.core.events import Event
from ferrule.errors import FerruleError
from ferrule.runtime.as_json import event_as_json

T = TypeVar("T", default=Any)


class EventQueue:
    """Events on their way from a run to the reader of its stream."""

    def __init__(self) -> None:
        self.events: deque[Event] = deque()
        self.closed = False  # the reader has left
        self.task: asyncio.Task[Any] | None = None  # the run
        self.opened = asyncio.Event()  # the prompt or the decisions were accepted
        self._reader: asyncio.Future[None] | None = None  # set while the reader waits for more
        self._reader_is_waiting = asyncio.Event()

    def put(self, event: Event) -> None:
        """Add an event, on the run's event loop."""
        self.events.append(event)
        if self._reader:
            self.wake_reader()

    async def wait_for_reader(self) -> None:
        """Return once the reader has taken every event and wants more. So leaving stops what would follow."""
        while not self._reader_is_waiting.is_set():
            await self._reader_is_waiting.wait()

    async def wait_for_events(self) -> None:
        """Return once there are events, or the run has ended."""
        self._reader = asyncio.get_running_loop().create_future()
        self._reader_is_waiting.set()
        await self._reader

    def wake_reader(self, _: object = None) -> None:
        """End `wait_for_events`."""
        reader, self._reader = self._reader, None
        self._reader_is_waiting.clear()
        if reader and not reader.done():
            reader.set_result(None)

    def close(self) -> None:
        """Cancel the run, once. Safe from any thread."""
        was_closed, self.closed = self.closed, True
        if self.task and not was_closed and not self.task.done():
            with suppress(RuntimeError):  # the loop has closed
                self.task.get_loop().call_soon_threadsafe(self.task.cancel)


class Stream(Generic[T]):
    """Yields events, and last the Run. The run begins with the first read and keeps the reader's pace.

    Closing it early, or dropping it, stops the run but lets started writes finish.
    """

    def __init__(self, run: Callable[[EventQueue], Coroutine[Any, Any, T]]) -> None:
        self._run = run
        self._queue = EventQueue()
        self._cancels_writes = True

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event | T:
        queue = self._queue
        while not queue.events:
            if queue.closed:
                raise StopAsyncIteration
            task = self._task()
            if task.done():
                queue.closed = True
                return task.result()
            try:
                await queue.wait_for_events()
            except asyncio.CancelledError:
                if self._cancels_writes:
                    task.cancel()
                    await asyncio.wait([task])
                    await self.aclose()
                raise
        return queue.events.popleft()

    async def start(self) -> Self:
        """Take the conversation and the prompt or decisions now, so that a refusal is raised here."""
        task = self._task()
        opened = asyncio.ensure_future(self._queue.opened.wait())
        try:
            await asyncio.wait([task, opened], return_when=asyncio.FIRST_COMPLETED)
        finally:
            opened.cancel()
        if task.done():
            task.result()
        return self

    async def json_lines(self) -> AsyncIterator[bytes]:
        """The events as JSON Lines, for an HTTP response. A client that goes away closes the stream."""
        self._cancels_writes = False  # web frameworks report a lost client with a cancel
        try:
            async for event in self:
                yield to_json(event_as_json(event), inf_nan_mode="null") + b"\n"
        except FerruleError as error:
            # The text may name hosts and paths, which are not the client's business.
            logging.getLogger("ferrule").error("a streamed run failed: %s", error)
            yield to_json({"type": "error", "error": type(error).__name__}) + b"\n"
        finally:
            self._queue.close()

    def _task(self) -> "asyncio.Task[T]":
        queue = self._queue
        if queue.task is None:
            queue.task = asyncio.create_task(self._run(queue))
            queue.task.add_done_callback(queue.wake_reader)
        return queue.task

    async def aclose(self) -> None:
        """Stop the run, and wait for the writes that it has started."""
        self._queue.close()
        if task := self._queue.task:
            await asyncio.wait([task])
            if not task.cancelled():
                task.exception()  # the reader has left, so asyncio need not report it
        self._queue.events.clear()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __del__(self) -> None:
        self._queue.close()
