"""The workflow: one conversation, which takes its clients' commands one at a time.

A command is a prompt or a set of decisions. A worker opens the run with it, and the loop then runs as a task
until the run ends, pauses or fails: that is one `RunSegment`. Between segments the workflow waits for the
next command, and continues as new if its history has grown long.

A change to the order of activities, timers or signals here, or in anything that this runs, breaks the replay
of conversations that are under way. The recorded histories in the tests show that.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from ferrule.core import messages
from ferrule.core.records import Ended
from ferrule.runtime.loop import Loop
from ferrule.runtime.ports import Steps
from ferrule.runtime.recorder import Recorder
from ferrule.temporal import sizes, wire
from ferrule.temporal.first_decisions import FirstDecisions
from ferrule.temporal.first_steps import FirstSteps
from ferrule.temporal.jobs import Jobs
from ferrule.temporal.lock_shards import LockRequest
from ferrule.temporal.steps import ConversationIsFull, HistoryIsLong, WorkflowSteps
from ferrule.temporal.wire import Command, Cursor, Failure, Receipt, Report, RunSegment, Start, TranscriptPage
from ferrule.temporal.workflow_log import WorkflowLog

_UNFINISHED_SECONDS = 30 * 86400  # the least that a run which failed or was cancelled can be resumed for
_CLIENT_SECONDS = 600
_CANCELLED = Failure("the run was cancelled; resume() goes on with it")


@workflow.defn(name=wire.CONVERSATION, sandboxed=False)  # it runs no user code, and the core has no I/O
class ConversationWorkflow:
    """Its id is "ferrule/" and the conversation's."""

    @workflow.init
    def __init__(self, start: Start) -> None:
        self._log = WorkflowLog(start)
        self._transcript = self._log.transcript
        self._recorder = Recorder(self._log, wire.conversation_id(workflow.info().workflow_id))
        self._jobs = Jobs(self._log)
        self._first_decisions = FirstDecisions()
        self._segment = start.segment
        self._task: asyncio.Task[None] | None = None
        self._opening: Command | None = None
        self._commands = 0
        self._is_cancelling = False
        self._is_closing = False

    @workflow.run
    async def run(self, start: Start) -> None:
        """Serve commands until none has come for long enough."""
        if self._segment.running and not self._task:  # the last execution continued as new in mid-run
            self._begin(None)
        try:
            await self._serve(start.keep)
        except asyncio.CancelledError:
            self._is_closing = True
            self.cancel()
            await workflow.wait_condition(self._is_at_rest)
            raise

    @workflow.update(name=wire.COMMAND)
    async def command(self, command: Command) -> TranscriptPage:
        """Answers once the command has been taken or refused, or if it `waits` once its segment is over."""
        self._log.updates += 1
        if command.id != self._segment.command_id:
            self._begin(command)
        segment, task = self._segment, self._task

        def can_answer() -> bool:
            return task is None or task.done() or (segment.opened > 0 and not command.waits)

        await workflow.wait_condition(can_answer)
        # A large record waits for a query, so that it shares no message with a new history's input.
        return self._log.page(command.cursor, segment, at_least=0)

    @command.validator
    def validate_command(self, command: Command) -> None:
        """A command that is refused here leaves no trace in the history."""
        name, queue = self._recorder.conversation_id, workflow.info().task_queue
        if command.id == self._segment.command_id:  # the client is asking again
            return
        if self._segment.running or self._is_closing:
            raise ApplicationError(f"conversation {name!r} is already running", type="BusyError")
        if command.prompt and command.queue != queue:
            raise ApplicationError(f"conversation {name!r} belongs to the queue {queue!r}", type="ValueError")
        if command.prompt and (reason := self._log.why_full):
            raise ApplicationError(reason, type="ValueError")

    @workflow.update(name=wire.REPORT)
    def report(self, report: Report) -> Receipt:
        """From a running job."""
        self._log.updates += 1
        return self._jobs.take(report)

    @workflow.signal(name=wire.LARGE_REPORT)
    def large_report(self, report: Report) -> None:
        """A signal, as a worker sends every update back whole, and a few large ones exceed gRPC's 4 MB."""
        self._jobs.take(report)

    @workflow.signal(name=wire.LOCKS_GRANTED)
    def locks_granted(self, request: LockRequest) -> None:
        """From a lock shard."""
        self._jobs.locks.on_granted(request)

    @workflow.signal(name=wire.CANCEL)
    def cancel(self) -> None:
        """Stop the run, or drop its held calls."""
        if self._task:
            if not self._is_cancelling:  # a second cancel would abandon the writes that the first lets finish
                self._is_cancelling = self._task.cancel()
        elif self._segment.running or self._transcript.turn:
            self._commands += 1
            self._end(self._segment, _CANCELLED)

    @workflow.query(name=wire.PAGE)
    def page(self, cursor: Cursor) -> TranscriptPage:
        """What came after the cursor."""
        return self._log.page(cursor, self._segment)

    @workflow.query(name=wire.OPENING_COMMAND)
    def opening_command(self) -> Command | None:
        """The command that a worker is opening a run with, if one is."""
        return self._opening

    @workflow.query(name=wire.HAS_LOCKS)
    def has_locks(self, path: list[str]) -> bool:
        """Whether this call's locks have been granted."""
        return self._jobs.locks.are_granted(tuple(path))

    async def _serve(self, keep: float) -> None:
        log = self._log
        while True:
            await workflow.wait_condition(self._is_at_rest)
            if not self._is_at_rest():  # a command came in the same instant
                continue
            seconds = self._seconds_to_stay(keep)
            if seconds == 0:
                return
            if self._segment.running or log.wants_new_history:
                records, notes = self._transcript.records, log.forget_notes()
                workflow.continue_as_new(Start(keep, records, log.worker, self._segment, notes))
            if not await self._wait_for_command(seconds):
                return

    def _seconds_to_stay(self, keep: float) -> float | None:
        """How long to wait for another command. Held calls wait for ever."""
        if self._transcript.turn:
            return None
        if not self._transcript.run.ended:
            return max(keep, _UNFINISHED_SECONDS)
        # Once it has closed, each page that its client has yet to read would cost a replay.
        if not self._segment.command_id or self._log.size > self._log.worker.page:
            return max(keep, _CLIENT_SECONDS)
        return keep

    async def _wait_for_command(self, seconds: float | None) -> bool:
        before = self._commands
        with suppress(TimeoutError):
            await workflow.wait_condition(lambda: self._commands > before, timeout=seconds)
        return self._commands > before

    def _is_at_rest(self) -> bool:
        return not self._task and self._jobs.is_quiet and workflow.all_handlers_finished()

    def _begin(self, command: Command | None) -> None:
        previous = self._segment
        if command:
            self._segment = RunSegment(
                command_id=command.id,
                began=len(self._transcript.records),
                running=True,
                streams=command.streams,
                since=workflow.time(),
            )
        segment = self._segment
        self._commands += 1
        self._task = asyncio.create_task(self._carry_out(command, segment))
        self._task.add_done_callback(lambda task: self._on_segment_done(task, segment, previous))

    async def _carry_out(self, command: Command | None, segment: RunSegment) -> None:
        if command:
            await self._open(command, segment)
        self._jobs.traceparent = segment.traceparent
        seconds = self._log.worker.limits.seconds
        loop = Loop(
            self._recorder,
            self._steps(segment),
            max_seconds=seconds,
            seconds_spent=min(workflow.time() - segment.since, seconds or 0),
            drains_on_cancel=lambda: True,  # no caller is kept waiting, and a known outcome is worth the time
        )
        try:
            await loop.run()
        except ConversationIsFull as full:
            self._log.append(Ended("limit", answered=False, reason=str(full)))

    async def _open(self, command: Command, segment: RunSegment) -> None:
        log = self._log
        self._opening = replace(command, cursor=Cursor())
        # The message that accepts a command holds all of it, and has no room for a large one twice.
        is_large = workflow.payload_converter().to_payload(command).ByteSize() > sizes.LARGEST_UPDATE
        try:
            result = await self._jobs.do("open", command=None if is_large else self._opening)
        finally:
            self._opening = None
        log.worker = result.worker or log.worker
        log.forget_notes()
        for record in result.report.records:
            log.append_reported(record)
        segment.opened = len(self._transcript.records)
        segment.since = workflow.time()
        segment.traceparent = result.traceparent
        self._jobs.release_unused_locks()

    def _steps(self, segment: RunSegment) -> Steps:
        steps = WorkflowSteps(self._jobs, self._recorder, segment.streams)
        if self._log.worker.version == 1:
            return FirstSteps(steps, self._first_decisions)
        return steps

    def _on_segment_done(self, task: "asyncio.Task[None]", segment: RunSegment, previous: RunSegment) -> None:
        was_cancelled = self._is_cancelling
        self._task = None
        self._is_cancelling = False
        error = None if task.cancelled() else task.exception()
        goes_on_anew = isinstance(error, HistoryIsLong)
        failure = Failure.of(error) if error and not goes_on_anew else None
        if failure and not segment.opened:  # a refused command changes nothing
            segment.failure = failure
            self._segment = previous
        elif was_cancelled:
            has_ended_anyway = segment.opened and self._transcript.run.ended
            self._end(segment, None if has_ended_anyway else _CANCELLED)
        elif not goes_on_anew:
            self._end(segment, failure)

    def _end(self, segment: RunSegment, failure: Failure | None) -> None:
        if failure is _CANCELLED:
            self._recorder.abort_open_calls(messages.CRASH, messages.CANCELLED)
        segment.running = False
        segment.failure = failure
        self._jobs.release_unused_locks()
