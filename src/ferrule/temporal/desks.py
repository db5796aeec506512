"""Named locks for a whole namespace. Names are spread over a few small workflows, the desks.

A desk grants all of a ticket's names together, first come first served. A call visits its desks in
ascending order, so no two calls can wait for each other.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from hashlib import blake2b
from typing import Any

from temporalio import activity, workflow
from temporalio.client import WorkflowExecutionStatus
from temporalio.common import RetryPolicy
from temporalio.exceptions import FailureError
from temporalio.service import RPCError, RPCStatusCode

QUEUE = "ferrule-locks"
_ERRAND: dict[str, Any] = {
    "task_queue": QUEUE,
    "start_to_close_timeout": timedelta(seconds=5),
    "retry_policy": RetryPolicy(maximum_interval=timedelta(seconds=5)),
}
_DESK = "ferrule.locks"
_DESKS = 16  # every worker of a namespace must agree on this
_PATROL_SECONDS = 3
_IDLE_SECONDS = 600
_MOST_EVENTS = 500
_MOST_AT_ONCE = 100


@dataclass
class Ticket:
    id: str
    desk: int
    workflow_id: str
    run_id: str
    keys: list[str]
    exclusive: bool
    grace: float  # how long it outlives a terminated workflow
    granted: bool = False
    seen: float = 0.0  # when it was granted, or its holder last found running
    expires: float | None = None


@dataclass
class Tickets:
    all: list[Ticket] = field(default_factory=list)


def by_desk(names: tuple[str, ...]) -> dict[int, list[str]]:
    """Hashes stand in for the names, which may be long or private."""
    desks: dict[int, list[str]] = {}
    for key in sorted(blake2b(name.encode(errors="replace"), digest_size=8).hexdigest() for name in names):
        desks.setdefault(int(key[:2], 16) * _DESKS // 256, []).append(key)
    return desks


@dataclass
class Message:
    desk: int
    take: Ticket | None = None
    give_back: str | None = None  # a ticket's id
    still_running: str | None = None  # a run's id, from a worker whose call has outlived that workflow


async def tell(message: Message) -> None:
    """From a workflow, which can signal a desk but cannot start one with a signal."""
    try:
        await workflow.get_external_workflow_handle(_id_of(message)).signal("hear", message)
    except FailureError:
        await workflow.execute_activity(open_and_tell, message, **_ERRAND)


@activity.defn(name="ferrule.tell_desk")
async def open_and_tell(message: Message) -> None:
    await activity.client().start_workflow(
        _DESK,
        Tickets(),
        id=_id_of(message),
        task_queue=QUEUE,
        start_signal="hear",
        start_signal_args=[message],
    )


def _id_of(message: Message) -> str:
    return f"ferrule-locks/{message.desk}"


@activity.defn(name="ferrule.is_running")
async def is_running(workflow_id: str, run_id: str) -> bool:
    try:
        description = await activity.client().get_workflow_handle(workflow_id, run_id=run_id).describe()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return False
    return description.status == WorkflowExecutionStatus.RUNNING


@workflow.defn(name=_DESK, sandboxed=False)
class Desk:
    @workflow.init
    def __init__(self, tickets: Tickets) -> None:
        self._tickets = {ticket.id: ticket for ticket in tickets.all}
        self._changed = True

    @workflow.signal
    def hear(self, message: Message) -> None:
        if message.take:
            self._tickets.setdefault(message.take.id, message.take)
            self._changed = True
        if message.give_back:
            self._drop(message.give_back)
        for ticket in self._tickets.values() if message.still_running else ():
            if ticket.run_id == message.still_running:
                ticket.expires = None

    def _drop(self, ticket_id: str) -> None:
        self._tickets.pop(ticket_id, None)
        self._changed = True

    @workflow.run
    async def run(self, _: Tickets) -> None:
        patrol = asyncio.create_task(self._patrol())
        while True:
            await workflow.wait_condition(lambda: self._changed or patrol.done() or _is_long())
            if _is_long() or (patrol.done() and self._tickets):
                workflow.continue_as_new(Tickets(list(self._tickets.values())))
            if patrol.done():
                return
            self._changed = False
            await asyncio.gather(*map(self._grant, self._due()))

    def _due(self) -> list[Ticket]:
        due: list[Ticket] = []
        wanted: set[str] = set()
        wanted_alone: set[str] = set()
        for ticket in self._tickets.values():
            if not ticket.granted and (wanted if ticket.exclusive else wanted_alone).isdisjoint(ticket.keys):
                due.append(ticket)
            wanted.update(ticket.keys)
            wanted_alone.update(ticket.keys if ticket.exclusive else ())
        self._changed = len(due) > _MOST_AT_ONCE
        return due[:_MOST_AT_ONCE]

    async def _grant(self, ticket: Ticket) -> None:
        holder = workflow.get_external_workflow_handle(ticket.workflow_id, run_id=ticket.run_id)
        try:
            await holder.signal("granted", replace(ticket, keys=[]))
            ticket.granted, ticket.seen = True, workflow.time()
        except FailureError:  # it has closed
            self._drop(ticket.id)

    async def _patrol(self) -> None:
        """Look for holders that were terminated: often if they are in a call's way. Ends when idle."""
        while True:
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: not all(ticket.granted for ticket in self._tickets.values()),
                    timeout=_IDLE_SECONDS,
                )
            if not (tickets := list(self._tickets.values())):
                return
            awaited = {key for ticket in tickets if not ticket.granted for key in ticket.keys}
            for ticket in tickets:
                is_due = ticket.granted and ticket.seen + _PATROL_SECONDS <= workflow.time()
                if is_due and not (awaited and awaited.isdisjoint(ticket.keys)):
                    await self._look_in_on(ticket)
            await workflow.sleep(_PATROL_SECONDS)

    async def _look_in_on(self, ticket: Ticket) -> None:
        if ticket.expires is None:
            holder = [ticket.workflow_id, ticket.run_id]
            if await workflow.execute_activity(is_running, args=holder, **_ERRAND):
                ticket.seen = workflow.time()
            else:
                ticket.expires = workflow.time() + ticket.grace
        elif ticket.expires < workflow.time():
            self._drop(ticket.id)


def _is_long() -> bool:
    return workflow.info().get_current_history_length() > _MOST_EVENTS
