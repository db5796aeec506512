"""The workflow's side of one call, whose `Execution` runs on a worker.

Temporal never retries the activity. A write is entered only after its `Started` has been taken here, so after
a lost worker the transcript says whether it may have run, and the core says what follows from that.
"""

import asyncio
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import ActivityError

from ferrule.core import messages
from ferrule.core.aborted_results import abort_inner_calls, aborted_result, not_run_result
from ferrule.core.calls import CallState
from ferrule.core.records import Result, Started
from ferrule.core.recovery import after_crash
from ferrule.runtime.ports import OnEnd
from ferrule.runtime.recorder import Recorder
from ferrule.temporal.jobs import LOST, CallJob, Jobs
from ferrule.temporal.wire import JobResult, Report


class RemoteCall:
    """A `RunningCall` on Temporal."""

    def __init__(
        self, jobs: Jobs, recorder: Recorder, state: CallState, streams: bool, on_end: OnEnd
    ) -> None:
        self.state = state
        self._jobs = jobs
        self._recorder = recorder
        self._transcript = recorder.transcript
        self._streams = streams
        self._on_end = on_end
        self._job = CallJob(state, self._on_report)
        self._number = next(jobs.numbers)
        self._taken = 0  # of the current attempt's records
        self._is_void = False  # what the attempt reports no longer counts
        self._is_draining = False
        jobs.calls[self._number] = self._job
        self.task = asyncio.create_task(self._run())
        self.task.add_done_callback(self._on_task_done)

    def abort(self, cause: str, reason: str) -> None:
        """See `RunningCall.abort`."""
        state, transcript = self.state, self._transcript
        if state.result is None:
            self._recorder.record_all(abort_inner_calls(transcript, state.call.id, cause, reason))
            self._recorder.record(aborted_result(transcript, state, cause, reason))
        self.task.cancel()
        self._on_end(self, None)

    def drain(self) -> None:
        """See `RunningCall.drain`."""
        self._is_draining = True
        if self.state.inner:
            self.task.cancel()  # the worker drains the inner agent, which then gives its result

    @property
    def _may_start(self) -> bool:
        turn = self._transcript.turn
        return turn is not None and self.state.call.id in turn.ready and not self.state.is_held

    def _on_report(self, report: Report) -> bool:
        self._take(report)
        if self.state.result:
            self._on_end(self, None)
        return not (self._is_void or self.state.result or self._is_draining)

    def _take(self, report: Report) -> None:
        state, log = self.state, self._jobs.log
        for record in report.records[self._taken - report.offset :]:  # a report may come twice
            self._taken += 1
            if state.result or (isinstance(record, Started) and not self._may_start):
                self._is_void = True
            if self._is_void:
                continue
            if isinstance(record, Result):  # progress comes between a call's start and its end
                log.add_notes(report.notes)
            log.append_reported(record)
        self._job.locking = report.locking
        if not (self._is_void or state.result):
            log.add_notes(report.notes)
            for path in report.locking:
                self._jobs.locks.request(path, log.worker.lost_after)
        self._jobs.release_unused_locks()

    def _on_task_done(self, task: "asyncio.Task[None]") -> None:
        del self._jobs.calls[self._number]
        self._jobs.release_unused_locks()
        self._on_end(self, None if task.cancelled() else task.exception())

    async def _run(self) -> None:
        state = self.state
        attempts = self._jobs.log.worker.most_losses
        async with self._jobs.slots:
            for _ in range(attempts):
                began, waited = workflow.time(), 0.0
                if state.locks:
                    await self._wait_for_locks()
                    waited = workflow.time() - began
                    if state.result:
                        return
                if await self._attempt(waited) or state.result:
                    return
                if state.is_running:
                    await self._recover()
                if self._is_draining or not self._may_start:
                    return
            reason = f"{LOST.format(times=attempts)}."
            self._recorder.record(not_run_result(self._transcript, state, reason, "error"))

    async def _recover(self) -> None:
        if self.state.inner:  # what follows does not depend on its tool, so no worker need be asked
            self._recorder.record(after_crash(self.state, is_idempotent=False))
        else:
            result = await self._jobs.do("recover", call_id=self.state.call.id)
            self._recorder.record_all(result.report.records)

    async def _wait_for_locks(self) -> None:
        """The wait is the workflow's, and takes up no worker. If it times out, the call ends as busy."""
        state, locks, worker = self.state, self._jobs.locks, self._jobs.log.worker
        path, seconds = (state.call.id,), worker.timeouts.get(state.call.name)
        locks.request(path, worker.lost_after)
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: locks.are_granted(path) or bool(state.result), timeout=seconds
            )
        if not (state.result or locks.are_granted(path)):
            self._recorder.record(
                not_run_result(self._transcript, state, messages.BUSY.format(seconds=seconds))
            )

    async def _attempt(self, waited: float) -> bool:
        """Have a worker run the call. Returns False if the worker was lost."""
        jobs, call_id = self._jobs, self.state.call.id
        # A number of its own shuts out an earlier worker that was only slow.
        del jobs.calls[self._number]
        self._number = next(jobs.numbers)
        jobs.calls[self._number] = self._job
        self._taken = 0
        self._is_void = False
        self._job.locking = [(call_id,)] if self.state.locks else []
        handle = jobs.start(
            "call",
            attempts=1,
            number=self._number,
            call_id=call_id,
            waited=waited,
            streams=self._streams,
            allowance=jobs.renew_allowance(self._job),
        )
        try:
            result = await _outcome_of(handle)
        except ActivityError:
            self._is_void = True
            return False
        self._take(result.report)
        if result.failure:
            raise result.failure.error()
        return True


async def _outcome_of(handle: "workflow.ActivityHandle[JobResult]") -> JobResult:
    """A cancel is passed on to the worker, and then waits for it to stop, however often it is repeated."""
    try:
        return await asyncio.shield(handle)
    except asyncio.CancelledError:
        handle.cancel()
    while not handle.done():
        with suppress(asyncio.CancelledError):
            await workflow.wait_condition(handle.done)
    return handle.result()
