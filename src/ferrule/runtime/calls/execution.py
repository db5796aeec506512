"""Runs one call in this process, to exactly one result.

The steps, from the outside in:

1. The call waits for its turn under `concurrency` and `max_parallel`. Then the timeout starts, and covers
   all that follows.
2. The hook is entered, if there is one, and calls `proceed`.
3. The checker gives the values to run with. It may find that the call must now be held or refused.
4. The call takes its locks. If that is slow, it lets other calls have its turn meanwhile.
5. `Started` is recorded. For a write it is also flushed, so that a crash cannot hide it.
6. The function is entered, and again after a passing failure if it is idempotent.

A call can leave without a result: when it is held again, when a changed lock puts it behind another call,
or when its inner agent pauses. The runner then launches it anew later.
"""

import asyncio
import inspect
import math
import random
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ferrule.core import messages
from ferrule.core.aborted_results import aborted_result, not_run_result
from ferrule.core.calls import CallState
from ferrule.core.content import encodable
from ferrule.core.events import CallProgress, copy_of_json
from ferrule.core.records import Interrupted, JsonObject, Nested, Result, Started
from ferrule.errors import JournalError, ToolError
from ferrule.runtime import shutdown
from ferrule.runtime.calls.caps import CallSlots
from ferrule.runtime.calls.checker import Checker
from ferrule.runtime.calls.claims import Claim
from ferrule.runtime.calls.results import ResultWriter
from ferrule.runtime.calls.values import Values, recorded_values
from ferrule.runtime.config import NestingFunction
from ferrule.runtime.ports import LogClosed, OnEnd
from ferrule.runtime.recorder import logger
from ferrule.runtime.state import RunState
from ferrule.threads import in_thread, running_loop
from ferrule.tools.failures import is_retryable, may_have_taken_effect
from ferrule.tools.injection import Callback
from ferrule.tools.lazy import read_lazy_parts, read_lazy_parts_async

RETRY_WAITS = (0.2, 0.8)  # seconds before the second and the third attempt
_LOCK_PATIENCE_SECONDS = 0.1


class StartAborted(BaseException):
    """The call may not start after all. Not an Exception, so that a hook does not swallow it."""


class InnerAgentPaused(BaseException):
    """The agent or program that the call runs waits for a person, or for a journal that has failed."""


def is_outage(error: BaseException) -> bool:
    """Whether the journal has failed, so that what was running must stay open for a `resume`."""
    return isinstance(error, JournalError) and not isinstance(error, LogClosed)


@dataclass(slots=True)
class Caller:
    """What an inner agent finds in `Context.caller`."""

    run: RunState
    state: CallState
    is_draining: bool = False  # the run is stopping, but lets started writes finish


class Execution:
    """A `RunningCall` in this process, which starts at once. `waited` seconds of its timeout are gone."""

    def __init__(
        self, run: RunState, checker: Checker, state: CallState, on_end: OnEnd, waited: float = 0.0
    ) -> None:
        assert state.checked is not None
        self.state = state
        self._run = run
        self._recorder = run.recorder
        self._checker = checker
        self._on_end = on_end
        self._loop = asyncio.get_running_loop()
        self._context = run.context(state, state.checked.key)
        self._claim: Claim | None = None
        self._write: shutdown.RunningWrite | None = None
        self._began = time.perf_counter()
        self._deadline = math.inf
        self._is_entered = False
        self._slots: CallSlots | None = None
        self._timer: asyncio.TimerHandle | None = None
        if run.emit:
            self._context.on_progress = self._on_progress
        self.task = self._loop.create_task(self._run_to_end(waited))

    def abort(self, cause: str, reason: str) -> None:
        """See `RunningCall.abort`. Code that ignores the cancel goes on unheard, and keeps its locks."""
        self._context.cancelled = True
        if self.state.result is None:
            self._recorder.record(self._aborted_result(cause, reason))
        self.task.cancel()
        self._give_back_slots()
        self._on_end(self, None)

    def drain(self) -> None:
        """See `RunningCall.drain`."""
        if self._context.caller:
            self._context.caller.is_draining = True
            self.task.cancel()  # the inner agent's loop stops in the same way, and then gives its result

    async def _run_to_end(self, waited: float) -> None:
        crash = None
        try:
            result = await self._produce_result(waited)
            if self.state.result is None:
                self._recorder.record(result)
        except StartAborted as aborted:
            crash = aborted.__cause__
        except InnerAgentPaused as paused:
            crash = paused.__cause__
            if self.state.result is None:
                self._recorder.record(Interrupted(self.state.call.id))
        except GeneratorExit:  # the event loop has gone, and this task with it
            raise
        except BaseException as error:
            crash = error
        finally:
            self._give_back_slots()
        if self._write:
            await self._write.finish(self._recorder.log)
        self._on_end(self, crash)

    async def _produce_result(self, waited: float) -> Result:
        state, config = self.state, self._run.config
        tool = config.toolbox.by_name.get(state.call.name)
        if tool is None:  # it was removed during a pause, which the checker tells the model
            await self._checker.values_to_run(state)
            raise StartAborted
        self._tool = tool
        self._results = ResultWriter(self._run, state, tool)
        is_nesting = isinstance(tool.function, NestingFunction)
        if is_nesting:
            self._context.caller = Caller(self._run, state)
        elif state.interruptions and state.writes:
            self._results.may_have_taken_effect = True
        try:
            if tool.slots or self._run.may_reach_max_parallel:
                self._slots = CallSlots((tool.slots, *self._run.slots(is_nesting)))
                await self._slots.take()
            if tool.timeout is not None:
                self._start_timer(tool.timeout - waited)
            if config.hook is None or tool.name in config.toolbox.builtins:  # it is for the user's tools
                value = await self._call()
            else:
                value = await self._call_through(config.hook)
            return self._results.success(value, self._seconds)
        except asyncio.CancelledError:
            return self._aborted_result("the call was cancelled", messages.CANCELLED)
        except (Exception, SystemExit, GeneratorExit) as error:
            if isinstance(error, GeneratorExit) and asyncio.current_task(self._loop) is not self.task:
                raise  # not the tool's own: Python is closing this coroutine
            if is_nesting and is_outage(error):
                raise InnerAgentPaused from error
            return self._results.failure(error, self._seconds)
        finally:
            if self._timer:
                self._timer.cancel()

    def _give_back_slots(self) -> None:
        if self._slots:
            self._slots.give_back()

    def _start_timer(self, seconds_left: float) -> None:
        self._deadline = time.monotonic() + seconds_left
        self._timer = self._loop.call_later(seconds_left, self._time_out)

    def _time_out(self) -> None:
        seconds = self._tool.timeout
        self.abort(f"the call timed out after {seconds:g} s", messages.BUSY.format(seconds=seconds))

    @property
    def _seconds(self) -> float:
        return time.perf_counter() - self._began

    @property
    def _is_own_write(self) -> bool:
        """An inner agent's writes are calls of their own, with their own outcomes."""
        return self.state.writes and self._context.caller is None

    def _aborted_result(self, cause: str, reason: str) -> Result:
        transcript = self._recorder.transcript
        if not self._is_entered:  # `Started` is recorded a moment before the function is entered
            return not_run_result(transcript, self.state, reason)
        return aborted_result(transcript, self.state, cause, reason, self._seconds)

    async def _call_through(self, hook: Callback) -> Any:
        checked = self.state.checked
        assert checked is not None
        given = copy_of_json(checked.arguments if checked.proposed is None else checked.proposed)
        proceeding: asyncio.Task[Any] | None = None
        has_ended = False

        async def proceed(arguments: JsonObject | None = None) -> Any:
            nonlocal proceeding, has_ended
            if proceeding:
                raise RuntimeError("the hook may proceed only once")
            proceeding = asyncio.current_task()
            try:
                value = await self._call(given if arguments is None else arguments)
            except (Exception, SystemExit, GeneratorExit):
                has_ended = True
                raise
            has_ended = True
            return value

        try:
            call = replace(self._recorder.describe(self.state), arguments=given)
            value = await hook.bind(self._run.for_callback(self._context), call, proceed)()
            return _unless_exception(await read_lazy_parts_async(value, self._context))
        except ToolError as error:
            if error.unknown and self._is_own_write:
                self._results.may_have_taken_effect = True
            raise
        finally:
            if proceeding and not has_ended:
                self._abandon(proceeding)

    def _abandon(self, proceeding: "asyncio.Task[Any]") -> None:
        """The hook has stopped waiting for `proceed`, as with a timeout of its own."""
        if self._is_entered:
            self._context.cancelled = True
            if self._is_own_write:
                self._results.may_have_taken_effect = True
        # After the call's result, its function must not start, and its inner agent must make no more calls.
        if proceeding is not self.task and (self._context.caller or not self._is_entered):
            proceeding.cancel()

    async def _call(self, from_hook: JsonObject | None = None) -> Any:
        values = await self._checker.values_to_run(self.state, from_hook)
        if values is None:
            raise StartAborted
        try:
            await self._start()
            self._is_entered = True
            self._began = time.perf_counter()
            return await self._attempt_with_retries(values)
        finally:
            if self._claim:
                self._claim.release()

    async def _start(self) -> None:
        state, log = self.state, self._recorder.log
        self._require_ready()
        try:
            if state.locks:
                await self._take_locks()
            if self._is_own_write:
                label = f"{state.call.name} (call {state.call.id} of {self._recorder.conversation_id})"
                self._write = await shutdown.begin_write(label, self._context, self._deadline)
            self._require_ready()
            self._recorder.record(Started(state.call.id))
            if self._context.caller:
                self._begin_nested_records()
            if state.writes and not log.is_flushed:
                await log.flush()
        except JournalError as error:
            if state.result is None:
                self._recorder.record(not_run_result(self._recorder.transcript, state, messages.UNRECORDED))
            raise StartAborted from error
        if state.result:  # it was aborted during the flush, and a hook kept the cancel from reaching here
            raise StartAborted

    async def _take_locks(self) -> None:
        """Whoever has the locks may need this call's slots before it can give them back."""
        state, slots = self.state, self._slots
        self._claim = Claim(state.locks, exclusive=state.writes)
        patience = self._loop.call_later(_LOCK_PATIENCE_SECONDS, self._give_back_slots)
        try:
            await self._claim.acquire(self._run.locks, (*self._run.callers, state.call.id))
        finally:
            patience.cancel()
        if slots is None or slots.are_taken:
            return
        seconds_left = self._deadline - time.monotonic()
        if self._timer:
            self._timer.cancel()
        await slots.take()
        if self._timer:
            self._start_timer(seconds_left)

    def _begin_nested_records(self) -> None:
        """They are saved with `Started`, or a crash in between would look like a write of unknown outcome."""
        function, state = self._tool.function, self.state
        if state.inner is None and isinstance(function, NestingFunction) and (first := function.opening()):
            self._recorder.record(Nested(state.call.id, first))

    def _require_ready(self) -> None:
        turn = self._recorder.transcript.turn
        if turn is None or self.state.call.id not in turn.ready:
            raise StartAborted

    async def _attempt_with_retries(self, values: Values) -> Any:
        waits = list(RETRY_WAITS) if self._tool.idempotent else []
        while True:
            try:
                value = await self._attempt(values)
            except Exception as error:
                if self._is_own_write and may_have_taken_effect(error):
                    self._results.may_have_taken_effect = True
                if not (waits and is_retryable(error)) or self._context.cancelled:
                    raise
                wait = waits.pop(0)
                again = self._values_for_retry()
                if again is None or time.monotonic() + wait >= self._deadline:
                    raise
                logger.info("call %r failed with %s; trying again", self.state.call.id, type(error).__name__)
            else:
                self._results.took_effect = self.state.writes
                self._results.may_have_taken_effect = False
                return value
            await asyncio.sleep(wait * random.uniform(0.75, 1))
            values = again

    def _values_for_retry(self) -> Values | None:
        """Fresh ones, since the attempt may have changed its own. None if they would not be the same."""
        checked = self.state.checked
        assert checked is not None
        try:
            return recorded_values(self._tool, checked, self._tool.convert(checked.arguments))
        except Exception:
            return None

    async def _attempt(self, values: Values) -> Any:
        if self._tool.is_async:
            value = self._tool.invoke(values, self._context)
        else:
            value = await self._invoke_on_thread(values)
        if inspect.isawaitable(value):  # also from a sync decorator around an async function
            value = await value
        return _unless_exception(await read_lazy_parts_async(value, self._context))

    def _invoke_on_thread(self, values: Values) -> "asyncio.Future[Any]":
        """A thread cannot be stopped, so that of a write keeps its locks until it ends."""
        claim = self._claim if self.state.writes else None
        write = self._write

        def work() -> Any:
            return read_lazy_parts(self._tool.invoke(values, self._context), self._context)

        def let_go() -> None:
            if claim:
                claim.release()
            if write:
                write.end_thread()

        if claim:
            claim.retain()
        if write:
            write.has_thread = True
        return in_thread(work, afterwards=let_go)

    def _on_progress(self, text: str) -> None:
        event = CallProgress(self.state.call.id, encodable(str(text)))

        def deliver() -> None:
            if self._run.emit and self.state.result is None:
                self._run.emit(event)

        if running_loop() is self._loop:
            deliver()
        else:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(deliver)


def _unless_exception(value: Any) -> Any:
    if isinstance(value, Exception):
        raise value
    return value
