"""The one loop, inside a workflow. Whatever needs user code, a clock or chance is an activity."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from itertools import count
from typing import Any, cast

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from ferrule.core import messages
from ferrule.core.closing import close_all, cut_off, unrun
from ferrule.core.records import Interrupted, Nested, Record, Reply, Result, Started
from ferrule.core.request import Request
from ferrule.core.turn import CallState
from ferrule.errors import FerruleError
from ferrule.runtime.driver import Driver
from ferrule.runtime.session import Session, Settings
from ferrule.temporal.claims import Claims
from ferrule.temporal.ledger import Ledger
from ferrule.temporal.wire import Done, Job, Path, Report, Stretch
from ferrule.tools.toolbox import Toolbox

MOST_LOSSES = 5  # so that code which brings its worker down does not do so for ever
_MOST_CALLS_AT_ONCE = 200
_UNBOUNDED = timedelta(days=3650)  # models and tools have timeouts, and heartbeats find lost workers
_LOST = f"its worker was lost {MOST_LOSSES} times"


class NewHistory(BaseException):
    """Nothing is running, and the workflow should continue as new."""


class Full(BaseException):
    """The conversation can take no more."""


class Quiet(Session):
    """For records that a worker has already logged."""

    def _log(self, record: Record) -> None:
        pass


def bare_session(transcript: Any, conversation_id: str, **settings: Any) -> Session:
    """A session with no tools and no user code."""
    blank: dict[str, Any] = dict.fromkeys(Settings.__slots__)
    return Quiet(Settings(**blank | settings), Toolbox(()), transcript, conversation_id)


class Jobs:
    """The activities and locks of one workflow execution."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.claims = Claims(ledger)
        self.calls: dict[int, Dispatch] = {}  # by number; one may outlast its result, and its run
        self.numbers = count(1)
        self.latest = Done(Report())
        self.traceparent = ""
        self.slots = asyncio.Semaphore(_MOST_CALLS_AT_ONCE)

    @property
    def is_quiet(self) -> bool:
        return not self.calls and self.claims.is_empty

    def start(self, kind: str, attempts: int, **fields: Any) -> "workflow.ActivityHandle[Done]":
        ledger, cancels = self.ledger, workflow.ActivityCancellationType
        return workflow.start_activity(
            f"ferrule.{kind}",
            Job(len(ledger.records), ledger.plan.limits, ledger.room, traceparent=self.traceparent, **fields),
            result_type=Done,
            start_to_close_timeout=_UNBOUNDED,
            heartbeat_timeout=timedelta(seconds=ledger.plan.lost_after),
            retry_policy=RetryPolicy(timedelta(seconds=0.2), maximum_attempts=attempts),
            cancellation_type=cancels.WAIT_CANCELLATION_COMPLETED if kind == "call" else cancels.TRY_CANCEL,
        )

    async def do(self, kind: str, **fields: Any) -> Done:
        """A job that changes nothing in the world, and so may be done again."""
        handle = self.start(kind, MOST_LOSSES, **fields)
        try:
            done = await asyncio.shield(handle)  # or the handle would swallow a cancel
        except asyncio.CancelledError:
            handle.cancel()
            raise
        except ActivityError:
            raise FerruleError(f"the step {kind!r} was given up: {_LOST}") from None
        self.ledger.add_notes(done.report.notes)
        if done.failure:
            raise done.failure.error()
        self.latest = done
        return done

    def take(self, report: Report) -> bool:
        """Whether the job may go on to start what it has reported."""
        if not report.job:
            self.ledger.add_notes(report.notes)
            return True
        call = self.calls.get(report.job)
        return call is not None and call.take_early(report) and not self.ledger.is_strained

    def settle_locks(self) -> None:
        calls = {each.state.call.id: each for each in self.calls.values()}

        def in_use(path: Path, state: CallState) -> bool:
            return path[0] in calls and (not state.result or path in calls[path[0]].locking)

        self.claims.settle(in_use)


class WorkflowDriver(Driver):
    """It also stands in for the model and the gate. A reply comes with its calls checked, or judged."""

    def __init__(self, jobs: Jobs, stretch: Stretch) -> None:
        plan = jobs.ledger.plan
        super().__init__(bare_session(jobs.ledger, "", model=self, limits=plan.limits, approve=plan.consults))
        self.gate = cast(Any, self)
        self.spent = min(workflow.time() - stretch.since, plan.limits.seconds or 0)
        self._jobs = jobs
        self._streams = stretch.streams

    async def respond(self, request: Request, on_text: object) -> Reply:
        """The worker's own core arrives at the same request, so none is sent."""
        self._jobs.settle_locks()
        if reason := self._jobs.ledger.why_full:
            raise Full(reason)
        if self._jobs.ledger.wants_new_history and not self._jobs.calls:
            raise NewHistory
        return cast(Reply, (await self._jobs.do("ask", streams=self._streams)).report.records[0])

    async def consult(self, state: CallState, approver: object) -> list[Record]:
        return (await self._jobs.do("consult", call_id=state.call.id)).report.records

    async def _check(self, calls: list[CallState]) -> None:
        for record in self._jobs.latest.report.records[1:]:
            self._session.record(record)

    async def _problem_with(self, answer: str) -> str | None:
        return self._jobs.latest.problem

    def _launch(self, state: CallState) -> None:
        self._launched.add(state.call.id)
        if state.hold:
            self._put_to_a_person(state)
        else:
            dispatch = Dispatch(self._jobs, self._session, state, self._streams, self._on_end)
            self._executions[state.call.id] = dispatch

    async def _stop(self, let_writes_finish: bool) -> None:
        # The collector may close the loop of a worker that has stopped, from within another workflow.
        if not isinstance(sys.exception(), GeneratorExit):
            await super()._stop(True)  # no caller is kept waiting, and a known outcome is worth the time


class Dispatch:
    """Stands for one call's `Execution`, which runs on a worker.

    Temporal never retries it. A write is entered only after its `Started` has been taken here, so after a
    lost worker the transcript says whether it may have run, and the gate says what follows from that.
    """

    def __init__(
        self, jobs: Jobs, session: Session, state: CallState, streams: bool, on_end: Callable[..., None]
    ) -> None:
        self.state = state
        self.locking: list[Path] = []
        self._jobs = jobs
        self._session = session
        self._streams = streams
        self._on_end = on_end
        self._number = next(jobs.numbers)
        self._taken = 0  # of the current attempt's records
        self._void = False  # what it reports no longer counts
        jobs.calls[self._number] = self
        self.task = asyncio.create_task(self._run())
        self.task.add_done_callback(self._ended)

    def give_up(self, cause: str, not_run: str) -> None:
        state = self.state
        if state.result is None:
            for record in close_all(state.inner, cause, not_run) if state.inner else ():
                self._session.record(Nested(state.call.id, record))
            self._session.record(cut_off(state, cause, not_run))
        self.task.cancel()
        self._on_end(self)

    def take_early(self, report: Report) -> bool:
        """While the activity still runs. True if it may start what it has reported."""
        self._take(report)
        if self.state.result:
            self._on_end(self)
        return not (self._void or self.state.result or self._session.sparing)

    def _take(self, report: Report) -> None:
        state, ledger, notes = self.state, self._jobs.ledger, report.notes
        for record in report.records[self._taken - report.offset :]:
            self._void |= bool(state.result) or (isinstance(record, Started) and not self._may_start())
            if isinstance(record, Result) and not self._void:  # progress comes between start and end
                ledger.add_notes(notes)
            if not self._void:
                self._session.record(record)
            self._taken += 1
        self.locking = report.locking
        if not (self._void or state.result):
            ledger.add_notes(notes)
            for path in report.locking:
                self._jobs.claims.ask(path, ledger.plan.lost_after)
        self._jobs.settle_locks()

    def _may_start(self) -> bool:
        turn = self._jobs.ledger.turn
        return turn is not None and self.state.call.id in turn.ready and not self.state.hold

    def _ended(self, task: "asyncio.Task[None]") -> None:
        del self._jobs.calls[self._number]
        self._jobs.settle_locks()
        self._on_end(self, None if task.cancelled() else task.exception())

    async def _run(self) -> None:
        state, began = self.state, workflow.time()
        async with self._jobs.slots:
            for _ in range(MOST_LOSSES):
                if state.locks and not await self._lock():
                    return
                if await self._attempt(workflow.time() - began if state.locks else 0) or state.result:
                    return
                if state.started and state.inner:  # an inner agent recovers its own calls
                    self._session.record(Interrupted(state.call.id))
                elif state.started:
                    recovery = await self._jobs.do("recover", call_id=state.call.id)
                    self._session.record(recovery.report.records[0])
                if self._session.sparing or not self._may_start():
                    return
                began = workflow.time()
            self._session.record(unrun(state, messages.LIMIT.format(reason=_LOST), "error"))

    async def _lock(self) -> bool:
        """The wait is the workflow's, and holds no worker."""
        state, claims, plan = self.state, self._jobs.claims, self._jobs.ledger.plan
        path, seconds = (state.call.id,), plan.timeouts.get(state.call.name)
        claims.ask(path, plan.lost_after)
        with suppress(TimeoutError):
            await workflow.wait_condition(lambda: claims.holds(path) or bool(state.result), timeout=seconds)
        if not (state.result or claims.holds(path)):
            self._session.record(unrun(state, messages.BUSY.format(seconds=seconds)))
        return state.result is None

    async def _attempt(self, waited: float) -> bool:
        """False if the worker was lost."""
        jobs, call_id = self._jobs, self.state.call.id
        # A number of its own shuts out an earlier worker that was only slow.
        del jobs.calls[self._number]
        self._number, self._taken, self._void = next(jobs.numbers), 0, False
        jobs.calls[self._number] = self
        self.locking = [(call_id,)] if self.state.locks else []
        handle = jobs.start(
            "call", 1, number=self._number, call_id=call_id, waited=waited, streams=self._streams
        )
        try:
            try:
                done = await asyncio.shield(handle)
            except asyncio.CancelledError:
                handle.cancel()
                done = await self._unwound(handle)
        except ActivityError:
            self._void = True
            return False
        self._take(done.report)
        if done.failure:
            raise done.failure.error()
        return True

    async def _unwound(self, handle: "workflow.ActivityHandle[Done]") -> Done:
        """The locks stay until the worker has stopped, however often the call is cancelled."""
        while not handle.done():
            with suppress(asyncio.CancelledError):
                await workflow.wait_condition(handle.done)
        return handle.result()
