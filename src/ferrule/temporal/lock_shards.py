"""Named locks for a whole namespace. Names are spread over a few small workflows, the shards.

A shard grants all of a request's names together, first come first served. A call visits its shards in
ascending order, so no two calls can wait for each other.

Every worker of the namespace serves the shards, whatever its payload codec. So their messages go past the
codec, and hold nothing private: only hashes of names, and the ids of workflows.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from hashlib import blake2b
from typing import Annotated, Any

from pydantic import Field
from temporalio import activity, workflow
from temporalio.client import WorkflowExecutionStatus
from temporalio.common import RetryPolicy
from temporalio.exceptions import FailureError
from temporalio.service import RPCError, RPCStatusCode

from ferrule.temporal import wire

QUEUE = "ferrule-locks"
_WORKFLOW = "ferrule.locks"
_MESSAGE = "hear"
_ACTIVITY_OPTIONS: dict[str, Any] = {
    "task_queue": QUEUE,
    "start_to_close_timeout": timedelta(seconds=5),
    "retry_policy": RetryPolicy(maximum_interval=timedelta(seconds=5)),
}
_SHARDS = 16  # every worker of a namespace must agree on this
_CHECK_SECONDS = 3
_IDLE_SECONDS = 600
# The replay of a running shard depends on these two, and on `_CHECK_SECONDS`.
_MOST_EVENTS = 500
_MOST_AT_ONCE = 100

_Shard = Annotated[int, Field(alias="desk")]


@dataclass
class LockRequest:
    """One call's request to one shard."""

    id: str
    shard: _Shard
    workflow_id: str
    run_id: str
    keys: list[str]
    exclusive: bool
    grace: float  # how long it outlives a terminated workflow
    granted: bool = False
    seen: float = 0.0  # when it was granted, or its workflow last found running
    expires: float | None = None


@dataclass
class LockRequests:
    """A shard's input: the requests that its last execution left."""

    all: list[LockRequest] = field(default_factory=list)


@dataclass
class LockMessage:
    """A signal to a shard."""

    shard: _Shard
    take: LockRequest | None = None
    give_back: str | None = None  # a request's id
    still_running: str | None = None  # a run's id, from a worker whose call has outlived that workflow


def keys_by_shard(names: tuple[str, ...]) -> dict[int, list[str]]:
    """In ascending order of shards. Hashes stand in for the names, which may be long or private."""
    shards: dict[int, list[str]] = {}
    for key in sorted(blake2b(name.encode(errors="replace"), digest_size=8).hexdigest() for name in names):
        shards.setdefault(int(key[:2], 16) * _SHARDS // 256, []).append(key)
    return shards


async def tell(message: LockMessage) -> None:
    """From a workflow, which can signal a shard but cannot start one with a signal."""
    try:
        await workflow.get_external_workflow_handle(_workflow_id(message)).signal(_MESSAGE, message)
    except FailureError:
        await workflow.execute_activity(start_and_tell, message, **_ACTIVITY_OPTIONS)


@activity.defn(name="ferrule.tell_desk")
async def start_and_tell(message: LockMessage) -> None:
    """From an activity. The shard is started if it is not running."""
    await activity.client().start_workflow(
        _WORKFLOW,
        LockRequests(),
        id=_workflow_id(message),
        task_queue=QUEUE,
        start_signal=_MESSAGE,
        start_signal_args=[message],
    )


def _workflow_id(message: LockMessage) -> str:
    return f"ferrule-locks/{message.shard}"


@activity.defn(name="ferrule.is_running")
async def is_running(workflow_id: str, run_id: str) -> bool:
    """Whether this execution of a workflow is still running."""
    try:
        description = await activity.client().get_workflow_handle(workflow_id, run_id=run_id).describe()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return False
    return description.status == WorkflowExecutionStatus.RUNNING


@workflow.defn(name=_WORKFLOW, sandboxed=False)
class LockShard:
    """The requests for a share of all names, in order of arrival."""

    @workflow.init
    def __init__(self, requests: LockRequests) -> None:
        self._requests = {request.id: request for request in requests.all}
        self._has_changed = True

    @workflow.signal(name=_MESSAGE)
    def on_message(self, message: LockMessage) -> None:
        """A message may come twice."""
        if message.take:
            self._requests.setdefault(message.take.id, message.take)
            self._has_changed = True
        if message.give_back:
            self._drop(message.give_back)
        if message.still_running:
            for request in self._requests.values():
                if request.run_id == message.still_running:
                    request.expires = None

    @workflow.run
    async def run(self, _: LockRequests) -> None:
        """Grant what can be granted after each change, and end when there has long been no request."""
        checking = asyncio.create_task(self._check_holders())
        while True:
            await workflow.wait_condition(lambda: self._has_changed or checking.done() or _is_long())
            if _is_long() or (checking.done() and self._requests):
                workflow.continue_as_new(LockRequests(list(self._requests.values())))
            if checking.done():
                return
            due = self._due()
            self._has_changed = len(due) > _MOST_AT_ONCE
            await asyncio.gather(*map(self._grant, due[:_MOST_AT_ONCE]))

    def _drop(self, request_id: str) -> None:
        self._requests.pop(request_id, None)
        self._has_changed = True

    def _due(self) -> list[LockRequest]:
        """The waiting requests that conflict with none before them."""
        due: list[LockRequest] = []
        wanted: set[str] = set()
        wanted_alone: set[str] = set()
        for request in self._requests.values():
            in_its_way = wanted if request.exclusive else wanted_alone
            if not request.granted and in_its_way.isdisjoint(request.keys):
                due.append(request)
            wanted.update(request.keys)
            if request.exclusive:
                wanted_alone.update(request.keys)
        return due

    async def _grant(self, request: LockRequest) -> None:
        holder = workflow.get_external_workflow_handle(request.workflow_id, run_id=request.run_id)
        try:
            await holder.signal(wire.LOCKS_GRANTED, replace(request, keys=[]))
        except FailureError:  # it has closed
            self._drop(request.id)
        else:
            request.granted = True
            request.seen = workflow.time()

    async def _check_holders(self) -> None:
        """Look for holders that were terminated: often if they are in a call's way. Ends when idle."""
        while True:
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: not all(request.granted for request in self._requests.values()),
                    timeout=_IDLE_SECONDS,
                )
            requests = list(self._requests.values())
            if not requests:
                return
            awaited = {key for request in requests if not request.granted for key in request.keys}
            for request in requests:
                is_due = request.granted and request.seen + _CHECK_SECONDS <= workflow.time()
                is_in_nobodys_way = awaited and awaited.isdisjoint(request.keys)
                if is_due and not is_in_nobodys_way:
                    await self._check_holder(request)
            await workflow.sleep(_CHECK_SECONDS)

    async def _check_holder(self, request: LockRequest) -> None:
        if request.expires is None:
            holder = [request.workflow_id, request.run_id]
            if await workflow.execute_activity(is_running, args=holder, **_ACTIVITY_OPTIONS):
                request.seen = workflow.time()
            else:
                request.expires = workflow.time() + request.grace
        elif request.expires < workflow.time():
            self._drop(request.id)


def _is_long() -> bool:
    return workflow.info().get_current_history_length() > _MOST_EVENTS
