"""The one loop. It asks the core for the next step, and carries it out."""

import asyncio
import os
import re
import sys
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from ferrule.core import messages
from ferrule.core.closing import close_all
from ferrule.core.content import encodable
from ferrule.core.pruning import Summarise, next_pruning, summarised
from ferrule.core.records import Call, Ended, Overflowed, Reply
from ferrule.core.request import Request
from ferrule.core.steps import OUT_OF_TIME, Ask, Check, Judge, Launch, Wait, conclude, next_step
from ferrule.core.turn import CallState
from ferrule.errors import JournalError, ModelError
from ferrule.runtime.decisions import Approver
from ferrule.runtime.execution import Execution
from ferrule.runtime.gate import Gate
from ferrule.runtime.session import Session
from ferrule.tools.validation import Invalid

if TYPE_CHECKING:
    from ferrule.runtime.telemetry import Telemetry

_UNWIND_SECONDS = 1  # how long a cancel waits for async tools to clean up
_PLAIN_ID = re.compile(r"[\w.:|+@-]{1,256}", re.ASCII)  # ids are quoted to people and to the model
_STOPPED = "the run was stopped while the call was running"


class Running(Protocol):
    """An `Execution`, or what stands for one that runs in another process."""

    state: CallState
    task: "asyncio.Task[None]"

    def give_up(self, cause: str, not_run: str) -> None: ...


class Driver:
    """User code is reached only through the model, the gate, `_check`, `_problem_with` and `_launch`."""

    spent = 0.0  # seconds of `max_seconds` that were gone before it began

    def __init__(self, session: Session) -> None:
        self.gate = Gate(session)
        self._session = session
        self._launched: set[str] = set()
        self._executions: dict[str, Running] = {}
        self._ended: list[object] = []
        self._consultation: asyncio.Task[None] | None = None
        self._to_consult: list[CallState] = []
        self._changed: asyncio.Future[None] | None = None
        self._deadline: float | None = None
        self._out_of_time = False
        self._overflowed = False  # the latest request was too large, and gets one more try
        self._crash: BaseException | None = None

    def recover(self) -> None:
        """Settle what becomes of the calls that were running when an earlier process ended."""
        for state in self._session.transcript.open_calls:
            if state.started:
                self._session.record(self.gate.recover(state))

    def drive(self) -> Awaitable[None]:
        """Go on until the run ends or pauses. However this returns, nothing that it began is left open."""
        telemetry = self._session.telemetry = telemetry_of(self._session)
        return telemetry.run(self._bounded()) if telemetry else self._bounded()

    async def _bounded(self) -> None:
        seconds, loop = self._session.settings.limits.seconds, asyncio.get_running_loop()
        timer = None if seconds is None else loop.call_later(seconds - self.spent, self._run_out_of_time)
        # The model gets as long again for its last answer.
        self._deadline = None if seconds is None else loop.time() + 2 * seconds - self.spent
        try:
            await self._loop()
        except BaseException as error:
            outbox, caller = self._session.outbox, self._session.caller
            gently = (outbox and outbox.closed) or (caller and caller[0].sparing)
            await self._stop(let_writes_finish=bool(gently) or isinstance(error, JournalError))
            raise
        finally:
            if timer:
                timer.cancel()
            if self._consultation:
                self._consultation.cancel()
            self._give_up(_STOPPED, messages.CANCELLED, spare_writes=False)  # closed while they waited
            self._ended.clear()

    async def _loop(self) -> None:
        session = self._session
        transcript, limits, keeper = session.transcript, session.settings.limits, session.keeper
        while True:
            if session.outbox:
                await session.outbox.drained()  # so a reader who stops at an event stops what follows it
            if self._crash:
                raise self._crash
            step = next_step(transcript, limits, self._launched, self._out_of_time)
            if keeper and keeper.is_behind and isinstance(step, Ask | Summarise | Launch | Wait):
                await keeper.save()
                continue
            match step:
                case Wait():
                    if not self._executions and not self._consultation:
                        return  # paused: only a person can go on
                    await self._wait()
                case Ask():
                    await self._ask(step.request)
                case Check():
                    await self._check(step.calls)
                case Launch():
                    for state in step.calls:
                        self._launch(state)
                case Judge(text):
                    session.record(conclude(transcript.run, await self._problem_with(text)))
                case list():
                    for record in step:
                        session.record(record)
                case Summarise():
                    await self._summarise(step)
                case None:
                    return

    async def _ask(self, request: Request) -> None:
        session = self._session
        try:
            reply = await self._respond(request, session.outbox.put_text if session.outbox else None)
        except ModelError as error:
            if not error.overflow or self._overflowed:
                raise
            self._overflowed = True
            session.record(Overflowed())
            if next_pruning(session.transcript, session.settings.limits.context) is None:
                raise
        else:
            self._overflowed = False
            session.record(self._tidied(reply) if reply else Ended("limit", False, OUT_OF_TIME))

    async def _summarise(self, step: Summarise) -> None:
        try:
            reply = await self._respond(step.request, None) if step.request else None
        except ModelError as error:
            if not error.overflow:
                raise
            reply = None
        self._session.record(summarised(self._session.transcript, step, reply and self._tidied(reply)))

    def _respond(self, request: Request, on_text: Callable[[str], None] | None) -> Awaitable[Reply | None]:
        """None if the run's time ran out first."""
        reply: Awaitable[Reply] = self._session.settings.model.respond(request, on_text)
        if self._session.telemetry:
            reply = self._session.telemetry.request(reply)
        return reply if self._deadline is None else self._in_time(reply)

    async def _in_time(self, reply: Awaitable[Reply]) -> Reply | None:
        try:
            async with asyncio.timeout_at(self._deadline) as timeout:
                return await reply
        except TimeoutError:
            if timeout.expired():
                return None
            raise

    def _tidied(self, reply: Reply) -> Reply:
        """Servers repeat or omit ids, and some leak a template marker into the name."""
        known = self._session.transcript.calls
        calls: dict[str, Call] = {}
        for call in reply.calls:
            name = encodable(call.name.partition("<|")[0])
            if call.id in known or call.id in calls or not _PLAIN_ID.fullmatch(call.id):
                call = replace(call, id=f"call_{os.urandom(8).hex()}")
            arguments = encodable(call.arguments)
            intact = name == call.name and arguments is call.arguments
            calls[call.id] = call if intact else Call(call.id, name, arguments)
        own, text = tuple(calls.values()), encodable(reply.text)
        return reply if (own, text) == (reply.calls, reply.text) else replace(reply, calls=own, text=text)

    async def _check(self, calls: list[CallState]) -> None:
        for state in calls:
            if not self._out_of_time:
                self._session.record(await self.gate.check(state, state.call.arguments))

    async def _problem_with(self, answer: str) -> str | None:
        try:
            if output := self._session.settings.output:
                output.read(answer)
        except Invalid as problem:
            return str(problem)
        return None

    def _launch(self, state: CallState) -> None:
        session, call_id = self._session, state.call.id
        self._launched.add(call_id)
        if state.call.name not in session.toolbox.by_name:  # it was removed during a pause
            session.record(self.gate.unknown_tool(state))
        elif not state.hold:
            self._executions[call_id] = Execution(session, self.gate, state, self._on_end)
        else:
            self._put_to_a_person(state)

    def _put_to_a_person(self, state: CallState) -> None:
        if approver := self._session.settings.approve:
            self._to_consult.append(state)
            self._consultation = self._consultation or asyncio.create_task(self._consult(approver))

    def _on_end(self, execution: Running, crash: BaseException | None = None) -> None:
        call_id = execution.state.call.id
        if self._executions.get(call_id) is execution:
            self._ended.append(self._executions.pop(call_id))
            if not (execution.state.inner and execution.state.waits):
                self._launched.discard(call_id)  # if it has no result, it stood down and is the core's again
        self._crash = self._crash or crash
        self._wake()

    async def _wait(self) -> None:
        """What ends meanwhile is freed only on waking, where that offsets what the next request allocates.

        Many runs move in waves, and a wave that only allocates sets the cycle collector off again and again.
        """
        self._ended.append(self._session.transcript.turn)
        self._changed = asyncio.get_running_loop().create_future()
        await self._changed
        self._ended.clear()

    def _wake(self) -> None:
        if self._changed and not self._changed.done():
            self._changed.set_result(None)

    async def _consult(self, approver: Approver) -> None:
        """A person gets one question at a time, while other calls go on."""
        try:
            while self._to_consult:
                state = self._to_consult.pop(0)
                records = await self.gate.consult(state, approver) if state.hold else []
                if records and state.hold:
                    for record in records:
                        self._session.record(record)
                    self._launched.discard(state.call.id)
                    self._wake()
        except asyncio.CancelledError:
            raise
        except BaseException as crash:
            self._crash = crash
        finally:
            self._consultation = None
            self._wake()

    def _run_out_of_time(self) -> None:
        self._out_of_time = True
        self._give_up(OUT_OF_TIME, messages.LIMIT.format(reason=OUT_OF_TIME), spare_writes=True)
        self._wake()

    def _give_up(self, cause: str, not_run: str, spare_writes: bool) -> None:
        self._session.sparing = spare_writes
        for execution in list(self._executions.values()):
            if not (spare_writes and execution.state.started and execution.state.writes):
                execution.give_up(cause, not_run)
            elif execution.state.inner:
                execution.task.cancel()  # it stops in the same way, and then gives its result

    async def _stop(self, let_writes_finish: bool) -> None:
        """After a cancel or a failure, give every call its result."""
        session = self._session
        tasks = [execution.task for execution in self._executions.values()]
        if self._consultation:
            self._consultation.cancel()
        try:
            if let_writes_finish:
                self._give_up(_STOPPED, messages.CANCELLED, spare_writes=True)
                while self._executions:
                    await self._wait()
        finally:
            self._give_up(_STOPPED, messages.CANCELLED, spare_writes=False)
            for record in close_all(session.transcript, _STOPPED, messages.CANCELLED):
                session.record(record)
        if tasks:
            await asyncio.wait(tasks, timeout=_UNWIND_SECONDS)


def telemetry_of(session: Session) -> "Telemetry | None":
    """A program that has not imported OpenTelemetry has not set it up, and pays only for this look."""
    if not session.settings.telemetry or "opentelemetry.trace" not in sys.modules:
        return None
    from ferrule.runtime.telemetry import Telemetry, is_set_up

    return Telemetry(session) if is_set_up() else None
