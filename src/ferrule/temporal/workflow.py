"""The workflow: one conversation, which takes orders one at a time."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from ferrule.core import messages
from ferrule.core.closing import close_all
from ferrule.core.records import Ended
from ferrule.temporal.desks import Ticket
from ferrule.temporal.driver import Full, Jobs, NewHistory, WorkflowDriver
from ferrule.temporal.ledger import Ledger
from ferrule.temporal.sizes import PAGE
from ferrule.temporal.wire import CONVERSATION, Cursor, Failure, News, Order, Report, Start, Stretch

_UNFINISHED_SECONDS = 30 * 86400  # the least that a run which failed or was cancelled can be resumed for
_CLIENT_SECONDS = 600
_CANCELLED = Failure("the run was cancelled; resume() goes on with it")


@workflow.defn(name=CONVERSATION, sandboxed=False)  # it runs no user code, and the core has no I/O
class ConversationWorkflow:
    @workflow.init
    def __init__(self, start: Start) -> None:
        self._ledger = Ledger(start)
        self._jobs = Jobs(self._ledger)
        self._stretch = start.stretch
        self._task: asyncio.Task[None] | None = None
        self._orders = 0
        self._cancelling = self._closing = False

    @workflow.run
    async def run(self, start: Start) -> None:
        if self._stretch.running and not self._task:
            self._begin(None)
        try:
            await self._serve(start.keep)
        except asyncio.CancelledError:
            self._closing = True
            self.cancel()
            await workflow.wait_condition(self._is_at_rest)
            raise

    async def _serve(self, keep: float) -> None:
        ledger = self._ledger
        while True:
            await workflow.wait_condition(self._is_at_rest)
            if not self._is_at_rest():  # an order came in the same instant
                continue
            seconds = self._patience(keep)
            if seconds != 0 and (self._stretch.running or ledger.wants_new_history):
                workflow.continue_as_new(
                    Start(keep, ledger.records, ledger.plan, self._stretch, ledger.forget_notes())
                )
            if seconds == 0 or not await self._next_order(seconds):
                return

    def _patience(self, keep: float) -> float | None:
        """How long to wait for another order. Held calls wait for ever."""
        if self._ledger.turn:
            return None
        if not self._ledger.run.ended:
            return max(keep, _UNFINISHED_SECONDS)
        # Once it has closed, each page that its client has yet to read would cost a replay.
        is_awaited = not self._stretch.order_id or self._ledger.size > PAGE
        return max(keep, _CLIENT_SECONDS) if is_awaited else keep

    async def _next_order(self, seconds: float | None) -> bool:
        orders = self._orders
        with suppress(TimeoutError):
            await workflow.wait_condition(lambda: self._orders > orders, timeout=seconds)
        return self._orders > orders

    def _is_at_rest(self) -> bool:
        return not self._task and self._jobs.is_quiet and workflow.all_handlers_finished()

    @workflow.update
    async def order(self, order: Order) -> News:
        self._ledger.updates += 1
        if order.id != self._stretch.order_id:
            self._begin(order)
        stretch, task = self._stretch, self._task
        await workflow.wait_condition(
            lambda: not task or task.done() or bool(stretch.opened and not order.waits)
        )
        return self._ledger.news(order.cursor, stretch)

    @order.validator
    def may_order(self, order: Order) -> None:
        name, queue = workflow.info().workflow_id.partition("/")[2], workflow.info().task_queue
        if order.id == self._stretch.order_id:  # the client is asking again
            return
        if self._stretch.running or self._closing:
            raise ApplicationError(f"conversation {name!r} is already running", type="BusyError")
        if order.prompt and order.queue != queue:
            raise ApplicationError(f"conversation {name!r} belongs to the queue {queue!r}", type="ValueError")
        if order.prompt and (reason := self._ledger.why_full):
            raise ApplicationError(reason, type="ValueError")

    @workflow.update
    def report(self, report: Report) -> bool:
        self._ledger.updates += 1
        return self._jobs.take(report)

    @workflow.signal
    def granted(self, ticket: Ticket) -> None:
        self._jobs.claims.granted(ticket)

    @workflow.signal
    def cancel(self) -> None:
        if self._task:
            if not self._cancelling:  # a second cancel would abandon the writes that the first lets finish
                self._cancelling = self._task.cancel()
        elif self._stretch.running or self._ledger.turn:
            self._orders += 1
            self._end(self._stretch, _CANCELLED)

    @workflow.query
    def news(self, cursor: Cursor) -> News:
        return self._ledger.news(cursor, self._stretch)

    @workflow.query
    def holds_locks(self, path: list[str]) -> bool:
        return self._jobs.claims.holds(tuple(path))

    def _begin(self, order: Order | None) -> None:
        before = self._stretch
        if order:
            self._stretch = Stretch(
                order.id, len(self._ledger.records), 0, True, order.streams, workflow.time()
            )
        stretch = self._stretch

        def ended(task: "asyncio.Task[None]") -> None:
            cancelled, self._task, self._cancelling = self._cancelling, None, False
            error = None if task.cancelled() else task.exception()
            if error and not isinstance(error, NewHistory) and not stretch.opened:
                stretch.failure, self._stretch = Failure.of(error), before  # a refused order changes nothing
            elif cancelled:
                self._end(stretch, None if stretch.opened and self._ledger.run.ended else _CANCELLED)
            elif not isinstance(error, NewHistory):
                self._end(stretch, Failure.of(error) if error else None)

        self._orders += 1
        self._task = asyncio.create_task(self._carry_out(order, stretch))
        self._task.add_done_callback(ended)

    async def _carry_out(self, order: Order | None, stretch: Stretch) -> None:
        ledger = self._ledger
        if order:
            done = await self._jobs.do("open", order=replace(order, cursor=Cursor()))
            ledger.plan = done.plan or ledger.plan
            ledger.forget_notes()
            for record in done.report.records:
                ledger.append(record)
            stretch.opened, stretch.since = len(ledger.records), workflow.time()
            stretch.traceparent = done.traceparent
            self._jobs.settle_locks()
        self._jobs.traceparent = stretch.traceparent
        try:
            await WorkflowDriver(self._jobs, stretch).drive()
        except Full as full:
            ledger.append(Ended("limit", answered=False, reason=str(full)))

    def _end(self, stretch: Stretch, failure: Failure | None) -> None:
        if failure is _CANCELLED:
            for record in close_all(self._ledger, messages.CRASH, messages.CANCELLED):
                self._ledger.append(record)
        stretch.running, stretch.failure = False, failure
        self._jobs.settle_locks()
