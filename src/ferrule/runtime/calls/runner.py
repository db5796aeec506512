"""Launches the calls that the core says are ready, puts held ones to a person, and waits for them all.

The loop uses a `CallRunner` for a model's calls. `CallRunner.call` takes one that no model made.
"""

import asyncio
import os
from collections.abc import Callable, Iterable
from typing import Any

from pydantic_core import to_json

from ferrule.core import messages
from ferrule.core.aborted_results import aborted_result, not_run_result
from ferrule.core.calls import CallState
from ferrule.core.events import Delta, ToolCall
from ferrule.core.records import Call, JsonObject, Opened, Record
from ferrule.core.recovery import waits_for_a_person
from ferrule.core.steps import Check, Launch, Refuse, Wait, next_call_step
from ferrule.runtime.calls.checker import Checker
from ferrule.runtime.calls.execution import Execution
from ferrule.runtime.config import CallConfig, Hook
from ferrule.runtime.decisions import Approver
from ferrule.runtime.logs import MemoryLog
from ferrule.runtime.model_requests import in_time
from ferrule.runtime.observers.logs import default_observers
from ferrule.runtime.ports import CallSteps, OnEnd, RunningCall, TimeLimit
from ferrule.runtime.recorder import Recorder
from ferrule.runtime.state import RunState
from ferrule.tools.tool import Tool
from ferrule.tools.toolbox import Toolbox

_UNWIND_SECONDS = 1  # how long a cancel waits for async tools to clean up


class LocalCallSteps:
    """`CallSteps` in this process."""

    def __init__(self, run: RunState) -> None:
        self.run = run
        self.checker = Checker(run)
        self.can_consult = run.config.approve is not None

    async def check(self, calls: list[CallState], time_limit: TimeLimit) -> None:
        """See `CallSteps.check`."""
        for state in calls:
            if time_limit.is_reached or state.result:
                continue
            pending = self.checker.check(state, state.call.arguments)  # which may ask for the plan
            verdict = await (pending if time_limit.last_answer_by is None else in_time(pending, time_limit))
            if verdict and state.result is None:  # its caller may have been cancelled while a rule ran
                self.run.recorder.record(verdict)

    async def consult(self, state: CallState) -> list[Record]:
        """See `CallSteps.consult`."""
        return await self.checker.consult(state)

    def launch(self, state: CallState, on_end: OnEnd) -> RunningCall:
        """See `CallSteps.launch`."""
        return Execution(self.run, self.checker, state, on_end)


class CallRunner:
    """Takes calls through validation, the guard, approval, locks and the log to their results."""

    def __init__(self, recorder: Recorder, steps: CallSteps) -> None:
        self.transcript = recorder.transcript
        self.launched: set[str] = set()  # running, or put to a person, so not to be launched again
        self._recorder = recorder
        self._steps = steps
        self._running: dict[str, RunningCall] = {}
        self._to_consult: list[CallState] = []
        self._consulted: CallState | None = None  # the call that `_consultation` asks about
        self._consultation: asyncio.Task[None] | None = None
        self._waiters: list[asyncio.Future[None]] = []
        self._crashes: dict[str, BaseException] = {}  # by call id
        self._checking: asyncio.Lock | None = None

    @staticmethod
    def for_tools(
        tools: Iterable[Tool],
        *,
        deps: Any = None,
        approve: Approver | None = None,
        hook: Hook | None = None,
        guard: bool = True,
        max_result_chars: int = 30_000,
        emit: Callable[[Delta], None] | None = None,
    ) -> "CallRunner":
        """A runner for `call`, with records in memory. `emit` hears progress; the rest is as for Agent."""
        config = CallConfig.of(Toolbox(tools), approve, hook, guard, max_result_chars)
        recorder = Recorder(MemoryLog(), os.urandom(8).hex(), default_observers(), config.toolbox)
        return CallRunner(recorder, LocalCallSteps(RunState(config, recorder, deps=deps, emit=emit)))

    async def call(self, name: str, arguments: JsonObject, *, call_id: str | None = None) -> ToolCall:
        """Make one call, and return it with its result. Calls made at once give the outcome of their order.

        A held call that the `approve` function does not settle is denied. If this is cancelled, a write that
        has started finishes first. `call_id` is made up unless you give one.
        """
        call = Call(call_id or f"call_{os.urandom(8).hex()}", name, to_json(arguments).decode())
        self._recorder.record(Opened(call))
        state = self.transcript.calls[call.id]
        try:
            while state.result is None:
                await self._advance(state)
        except BaseException:
            await self._stop_one(state)
            raise
        return self._recorder.describe(state)

    async def _advance(self, state: CallState) -> None:
        if crash := self._crashes.pop(state.call.id, None):
            raise crash
        match next_call_step(self.transcript, self.launched):
            case Check():
                await self._check_opened_calls()
            case Launch(calls):
                self.launch(calls)
            case Refuse(results):
                self._recorder.record_all(results)
                self.wake()
            case Wait() if self._is_left_undecided(state):
                self._recorder.record(not_run_result(self.transcript, state, messages.UNAPPROVED, "denied"))
                self.wake()
            case Wait():
                await self.wait()

    def _is_left_undecided(self, state: CallState) -> bool:
        """Whether the call has had its turn to be put to a person, and is still held."""
        call_id = state.call.id
        if call_id not in self.launched or call_id in self._running:
            return False
        is_being_asked = state is self._consulted or state in self._to_consult
        return waits_for_a_person(self.transcript, state) and not is_being_asked

    async def _check_opened_calls(self) -> None:
        """Each caller of `call` may come here, and no call must be checked twice."""
        self._checking = self._checking or asyncio.Lock()
        async with self._checking:
            turn = self.transcript.turn
            await self._steps.check(list(turn.unchecked.values()) if turn else [], TimeLimit())
        self.wake()

    async def _stop_one(self, state: CallState) -> None:
        running = self._running.get(state.call.id)
        try:
            if running and state.is_running and state.writes:
                running.drain()
                while state.call.id in self._running:
                    await self.wait()
        finally:
            if running := self._running.get(state.call.id):
                running.abort(messages.STOPPED, messages.CANCELLED)
            elif state.result is None:
                result = aborted_result(self.transcript, state, messages.STOPPED, messages.CANCELLED)
                self._recorder.record(result)
            if self._consultation and state is self._consulted:
                self._consultation.cancel()
            self.wake()

    @property
    def is_idle(self) -> bool:
        """Whether no call is running and no person is being asked."""
        return not self._running and not self._consultation

    def launch(self, calls: list[CallState]) -> None:
        """Run each call, or if it is held put it to the `approve` function, if there is one."""
        for state in calls:
            self.launched.add(state.call.id)
            if not state.is_held:
                self._running[state.call.id] = self._steps.launch(state, self._on_end)
            elif self._steps.can_consult:
                self._to_consult.append(state)
                self._start_consulting()

    async def wait(self) -> None:
        """Wait until a call ends, a person decides, or somebody calls `wake`."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        await waiter

    def wake(self) -> None:
        """End every `wait`."""
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    def raise_any_crash(self) -> None:
        """Raise what a call or the `approve` function raised that is no failure of the call's own."""
        for crash in self._crashes.values():
            raise crash

    def drain(self, cause: str, reason: str) -> None:
        """Abort every call but the writes that have started."""
        for running in list(self._running.values()):
            if running.state.is_running and running.state.writes:
                running.drain()
            else:
                running.abort(cause, reason)

    def abort(self) -> None:
        """Abort every launched call, and stop asking about held ones, which stay held."""
        self._stop_consulting()
        for running in list(self._running.values()):
            running.abort(messages.STOPPED, messages.CANCELLED)

    async def stop(self, let_writes_finish: bool, close_the_rest: bool) -> None:
        """After a cancel or a failure, give each launched call its result, and if asked every open one."""
        tasks = [running.task for running in self._running.values()]
        self._stop_consulting()
        try:
            if let_writes_finish:
                self.drain(messages.STOPPED, messages.CANCELLED)
                while self._running:
                    await self.wait()
        finally:
            self.abort()
            if close_the_rest:
                self._recorder.abort_open_calls(messages.STOPPED, messages.CANCELLED)
        if tasks:
            await asyncio.wait(tasks, timeout=_UNWIND_SECONDS)

    def _on_end(self, running: RunningCall, crash: BaseException | None) -> None:
        state = running.state
        if self._running.get(state.call.id) is running:
            del self._running[state.call.id]
            has_paused_inside = (
                state.inner and not state.is_held and waits_for_a_person(self.transcript, state)
            )
            if not has_paused_inside:
                self.launched.discard(state.call.id)  # if it has no result, the core will offer it again
        if crash:
            self._crashes[state.call.id] = crash
        self.wake()

    def _start_consulting(self) -> None:
        if self._to_consult and not self._consultation:
            self._consultation = asyncio.create_task(self._consult())

    def _stop_consulting(self) -> None:
        self._to_consult.clear()
        if self._consultation:
            self._consultation.cancel()

    async def _consult(self) -> None:
        """A person gets one question at a time, while other calls go on."""
        try:
            while self._to_consult:
                state = self._consulted = self._to_consult.pop(0)
                records = await self._steps.consult(state) if state.is_held else []
                if records and state.is_held:
                    self._recorder.record_all(records)
                    self.launched.discard(state.call.id)
                self.wake()
        except asyncio.CancelledError:
            raise
        except BaseException as crash:
            self._crashes[state.call.id] = crash
            self._to_consult.clear()
        finally:
            self._consultation = self._consulted = None
            self._start_consulting()  # if only one question was withdrawn, the others are still to be asked
            self.wake()
