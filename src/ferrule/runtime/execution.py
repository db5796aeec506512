"""Runs one call: its hook, its locks, its retries and its timeout, to exactly one result."""

import asyncio
import inspect
import math
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ferrule.core import messages
from ferrule.core.closing import cut_off, in_doubt, unrun
from ferrule.core.content import Image, encodable
from ferrule.core.events import CallProgress, copied
from ferrule.core.paging import page
from ferrule.core.records import Interrupted, JsonObject, Outcome, Result, Started
from ferrule.core.turn import CallState
from ferrule.errors import JournalError, ToolError
from ferrule.runtime.gate import Gate
from ferrule.runtime.locks import Claim
from ferrule.runtime.session import Hook, Session, log
from ferrule.threads import in_thread
from ferrule.tools.builtins import Passage
from ferrule.tools.failures import describe, is_retryable, may_have_taken_effect
from ferrule.tools.lazy import read_lazy_parts, read_lazy_parts_async
from ferrule.tools.provenance import holds_free_text
from ferrule.tools.results import encode_result

RETRY_WAITS = (0.2, 0.8)  # seconds before the second and the third attempt


class _StoodDown(BaseException):
    """The call may not start after all. Not an Exception, so that a hook does not swallow it."""


class Paused(BaseException):
    """Raised by an inner agent that waits for a person."""


class Execution:
    """Starts at once. `on_end` hears when it has a result or stood down, with any crash to pass on."""

    def __init__(self, session: Session, gate: Gate, state: CallState, on_end: Callable[..., None]) -> None:
        self.state = state
        self._session = session
        self._gate = gate
        self._tool = session.toolbox.by_name[state.call.name]
        self._on_end = on_end
        self._context = session.context(state)
        self._loop = asyncio.get_running_loop()
        self._claim: Claim | None = None
        self._began = time.perf_counter()
        self._entered = self._took_effect = False
        self._may_have_taken_effect = state.interrupted and state.writes and not state.inner
        if session.outbox:
            self._context.on_progress = self._on_progress
        self.task = self._loop.create_task(self._run())

    def give_up(self, cause: str, not_run: str) -> None:
        """Close the call now. Code that ignores the cancel goes on unheard, and keeps its locks."""
        self._context.cancelled = True
        if self.state.result is None:
            self._session.record(self._cut_off(cause, not_run))
        self.task.cancel()
        self._on_end(self)

    def _cut_off(self, cause: str, not_run: str) -> Result:
        if not self._entered:  # the intent to start is recorded a moment before the function is entered
            return unrun(self.state, not_run)
        return cut_off(self.state, cause, not_run, self._seconds)

    @property
    def _seconds(self) -> float:
        return time.perf_counter() - self._began

    async def _run(self) -> None:
        timeout, hook = self._tool.timeout, self._session.settings.hook
        timer = None if timeout is None else self._loop.call_later(timeout, self._time_out, timeout)
        try:
            value = await (self._call() if hook is None else self._call_through(hook))
            result = self._failure(value) if isinstance(value, Exception) else self._success(value)
        except _StoodDown as stood_down:
            return self._on_end(self, stood_down.__cause__)
        except Paused:
            if self.state.result is None:
                self._session.record(Interrupted(self.state.call.id))
            return self._on_end(self)
        except (Exception, SystemExit) as error:
            result = self._failure(error)
        except asyncio.CancelledError:
            result = self._cut_off("the call was cancelled", messages.CANCELLED)
        except GeneratorExit:
            raise
        except BaseException as crash:
            return self._on_end(self, crash)
        finally:
            if timer:
                timer.cancel()
        if self.state.result is None:
            self._session.record(self._with_inner_marks(result) if self.state.inner else result)
        return self._on_end(self)

    def _with_inner_marks(self, result: Result) -> Result:
        """An agent's answer is outside text if it has read any, and as a model's words clears nothing."""
        inner = self.state.inner
        assert inner is not None
        outcome = "unknown" if in_doubt(inner) else result.outcome
        return replace(result, outcome=outcome, outside=bool(inner.evidence.sources), trusted=False)

    def _time_out(self, seconds: float) -> None:
        self.give_up(f"the call timed out after {seconds:g} s", messages.BUSY.format(seconds=seconds))

    async def _call_through(self, hook: Hook) -> Any:
        checked = self.state.checked
        assert checked is not None
        if self._tool.name in self._session.toolbox.builtins:
            return await self._call()  # it shows only what the hook has already passed
        given = copied(checked.arguments if checked.proposed is None else checked.proposed)
        call = replace(self._session.report(self.state), arguments=given)
        entered = ended = False

        async def proceed(arguments: JsonObject | None = None) -> Any:
            nonlocal entered, ended
            if entered:
                raise RuntimeError("the hook may proceed only once")
            entered = True
            try:
                value = await self._call(given if arguments is None else arguments)
            except (Exception, SystemExit):
                ended = True
                raise
            ended = True
            return value

        try:
            return await read_lazy_parts_async(await hook(call, proceed), self._context)
        finally:
            if self._entered and not ended:  # the hook stopped waiting, as with a timeout of its own
                self._context.cancelled = True
                self._may_have_taken_effect |= self.state.writes and not self.state.inner

    async def _call(self, arguments: JsonObject | None = None) -> Any:
        state = self.state
        values = await self._gate.values(state, arguments)
        if values is None or not self._is_ready():
            raise _StoodDown
        try:
            await self._start()
            self._entered, self._began = True, time.perf_counter()
            return await self._retry(values)
        finally:
            if self._claim:
                self._claim.release()

    async def _start(self) -> None:
        state, keeper = self.state, self._session.keeper
        try:
            if state.locks:
                self._claim = self._session.claim(state)
                await self._claim.acquire()
                self._claim.hand_down()
                if not self._is_ready():
                    raise _StoodDown
            self._session.record(Started(state.call.id))
            if keeper and state.writes:
                await keeper.save()
        except JournalError as error:
            if state.result is None:
                self._session.record(unrun(state, messages.UNRECORDED))
            raise _StoodDown from error

    def _is_ready(self) -> bool:
        turn = self._session.transcript.turn
        return turn is not None and self.state.call.id in turn.ready

    async def _retry(self, values: dict[str, Any]) -> Any:
        waits = iter(RETRY_WAITS if self._tool.idempotent else ())
        while True:
            try:
                value = await self._attempt(values)
            except Exception as error:
                self._may_have_taken_effect |= self.state.writes and may_have_taken_effect(error)
                wait = next(waits, None) if is_retryable(error) else None
                left = (self._tool.timeout or math.inf) - self._seconds
                if wait is None or wait >= left or self._context.cancelled:
                    raise
                log.info("call %r failed with %s; trying again", self.state.call.id, type(error).__name__)
            else:
                self._took_effect, self._may_have_taken_effect = self.state.writes, False
                return value
            await asyncio.sleep(wait * random.uniform(0.75, 1))
            assert self.state.checked is not None
            values = self._tool.convert(self.state.checked.arguments)  # the attempt may have changed them

    async def _attempt(self, values: dict[str, Any]) -> Any:
        if self._tool.is_async:
            value = self._tool.invoke(values, self._context)
        else:
            value = await self._on_thread(values)
        if inspect.isawaitable(value):  # also a sync decorator around an async function
            value = await value
        value = await read_lazy_parts_async(value, self._context)
        if isinstance(value, Exception):
            raise value
        return value

    def _on_thread(self, values: dict[str, Any]) -> "asyncio.Future[Any]":
        claim = self._claim if self.state.writes else None
        if claim:
            claim.retain()

        def work() -> Any:
            try:
                value = self._tool.invoke(values, self._context)
                # Generators and database cursors do their work as they are read.
                return read_lazy_parts(value, self._context)
            finally:
                if claim:
                    claim.release()

        return in_thread(work)

    def _success(self, value: Any) -> Result:
        call_id, tool = self.state.call.id, self._tool
        if isinstance(value, Passage):
            text = page(value.whole, value.source, value.offset, self._session.settings.max_result_chars)
            whole = value.whole if value.source == call_id and text != value.whole else None
            return Result(call_id, text, "ok", value.images, whole, value.outside, found=value.found)
        try:
            text, images = encode_result(value, tool.fields)
            outside = not tool.trusted and (bool(images) or holds_free_text(value, text))
        except Exception as error:
            self._session.note_exception(self.state, "encoding the result", error)
            text = f"The tool ran, but its value (a {type(value).__name__}) cannot be shown as JSON."
            return Result(call_id, text, seconds=self._seconds)
        return self._capped(text, "ok", outside, images)

    def _failure(self, error: BaseException) -> Result:
        if isinstance(error, ToolError):
            self._session.exceptions[self.state.call.id] = error
        else:
            self._session.note_exception(self.state, "the tool", error)
        text = describe(error, self._tool.secrets)
        outside = not self._tool.trusted and text != type(error).__name__
        if self._may_have_taken_effect:
            text = messages.UNKNOWN.format(cause=text)
        elif self._took_effect:
            text = f"The call ran and took effect, so do not repeat it. Handling its result failed: {text}"
        return self._capped(text, "error", outside)

    def _capped(self, whole: str, outcome: Outcome, outside: bool, images: tuple[Image, ...] = ()) -> Result:
        # A hook may have swallowed a failure, but it cannot make the outcome known.
        outcome = "unknown" if self._may_have_taken_effect else outcome
        call_id, most = self.state.call.id, self._session.settings.max_result_chars
        text, rest = (whole, None) if len(whole) <= most else (page(whole, call_id, 0, most), whole)
        return Result(call_id, text, outcome, images, rest, outside, self._tool.trusted, self._seconds)

    def _on_progress(self, text: str) -> None:
        event = CallProgress(self.state.call.id, encodable(str(text)))

        def deliver() -> None:
            if self._session.outbox and self.state.result is None:
                self._session.outbox.put(event)

        with suppress(RuntimeError):  # no loop runs in this thread
            if asyncio.get_running_loop() is self._loop:
                return deliver()
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(deliver)
        return None
