"""A workflow's activities and locks: all that one execution has under way."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import count
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from ferrule.core.calls import CallState
from ferrule.errors import FerruleError
from ferrule.temporal.wire import CallPath, Job, JobResult, Receipt, Report
from ferrule.temporal.workflow_locks import WorkflowLocks
from ferrule.temporal.workflow_log import WorkflowLog

LOST = "its worker was lost {times} times"
_UNBOUNDED = timedelta(days=3650)  # models and tools have timeouts, and heartbeats find lost workers


@dataclass
class CallJob:
    """A call that is with a worker, or waits for one. It may outlast its result, and its run."""

    state: CallState
    on_report: Callable[[Report], bool]  # returns whether the job may start what it has reported
    locking: list[CallPath] = field(default_factory=list)  # the calls whose locks it is using
    allowance: int = 0  # the bytes that it may add before its next receipt


class Jobs:
    """Starts activities, and routes what they report."""

    def __init__(self, log: WorkflowLog) -> None:
        self.log = log
        self.locks = WorkflowLocks(log.transcript)
        self.calls: dict[int, CallJob] = {}  # by the number of the current attempt
        self.numbers = count(1)
        self.latest = JobResult()
        self.traceparent = ""
        self._slots: dict[int, asyncio.Semaphore] = {}

    @property
    def slots(self) -> asyncio.Semaphore:
        """Caps the calls that run at once, at what the latest worker has said."""
        most = self.log.worker.max_parallel
        return self._slots.setdefault(most, asyncio.Semaphore(most))

    @property
    def is_quiet(self) -> bool:
        """Whether no call is running and every lock has gone back."""
        return not self.calls and self.locks.is_idle

    def start(self, kind: str, attempts: int, **fields: Any) -> "workflow.ActivityHandle[JobResult]":
        """Start an activity at the end of the transcript. `fields` are the `Job`'s."""
        log = self.log
        cancellation = workflow.ActivityCancellationType.TRY_CANCEL
        if kind == "call":  # its locks must stay until it has really stopped
            cancellation = workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED
        return workflow.start_activity(
            f"ferrule.{kind}",
            Job(len(log.transcript.records), log.room, traceparent=self.traceparent, **fields),
            result_type=JobResult,
            start_to_close_timeout=_UNBOUNDED,
            heartbeat_timeout=timedelta(seconds=log.worker.lost_after),
            retry_policy=RetryPolicy(timedelta(seconds=0.2), maximum_attempts=attempts),
            cancellation_type=cancellation,
        )

    async def attempt(self, kind: str, **fields: Any) -> JobResult:
        """Do a job that changes nothing in the world, and so may be repeated. The result may be a failure."""
        attempts = self.log.worker.most_losses
        handle = self.start(kind, attempts, **fields)
        try:
            result = await asyncio.shield(handle)  # or the handle would swallow a cancel
        except asyncio.CancelledError:
            handle.cancel()
            handle.add_done_callback(_ignore_failure)
            raise
        except ActivityError:
            raise FerruleError(f"the step {kind!r} was given up: {LOST.format(times=attempts)}") from None
        self.log.add_notes(result.report.notes)
        if not result.failure:
            self.latest = result
        return result

    async def do(self, kind: str, **fields: Any) -> JobResult:
        """As `attempt`, but a failure is raised."""
        result = await self.attempt(kind, **fields)
        if result.failure:
            raise result.failure.error()
        return result

    def take(self, report: Report) -> Receipt:
        """Take in what a running job has reported."""
        if not report.job:
            self.log.add_notes(report.notes)
            return Receipt(may_start=True)
        call = self.calls.get(report.job)
        if call is None:
            return Receipt(may_start=False)
        may_start = call.on_report(report) and not self.log.is_nearly_full
        return Receipt(may_start, self.renew_allowance(call), self.log.is_nearly_full)

    def renew_allowance(self, call: CallJob) -> int:
        """Give a call its share of the bytes that are free, and that no other call has been allowed.

        An inner agent can add any number of records, so a limit on each would not keep the history in bounds.
        """
        turn = self.log.transcript.turn
        call.allowance = 0
        allowed = [job.allowance for job in self.calls.values() if job.allowance and not job.state.result]
        open_calls = len(turn.open) if turn else 0
        sharers = max(1, open_calls - len(allowed))
        call.allowance = max(0, self.log.free_bytes - sum(allowed)) // sharers
        return call.allowance

    def release_unused_locks(self) -> None:
        """Give back the locks that no job is using."""
        by_call = {job.state.call.id: job for job in self.calls.values()}

        def is_in_use(path: CallPath, state: CallState) -> bool:
            job = by_call.get(path[0])
            return job is not None and (not state.result or path in job.locking)

        self.locks.release_all_but(is_in_use)


def _ignore_failure(task: "asyncio.Future[Any]") -> None:
    """Or asyncio would log it as never retrieved."""
    if not task.cancelled():
        task.exception()
