"""A worker: it serves one agent on one task queue, and helps with the namespace's locks.

It is two of Temporal's workers. One runs the conversations of the agent's queue and their jobs. The other
runs the lock shards, on a queue that the whole namespace shares.
"""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from datetime import timedelta
from typing import Any, Self

import temporalio.worker
from temporalio.client import Client

from ferrule.runtime.agent import Agent
from ferrule.runtime.shutdown import DeferredSignals
from ferrule.temporal import lock_shards
from ferrule.temporal.activities import MOST_CONVERSATIONS, Activities
from ferrule.temporal.call_job import HEARTBEATS
from ferrule.temporal.connection import Store, connect, for_lock_shards
from ferrule.temporal.wire import QUEUE
from ferrule.temporal.workflow import ConversationWorkflow

_STICKY_TIMEOUT = timedelta(seconds=2)  # a workflow's wait for the worker that had it last, which may be dead


class Worker:
    """Use it in `async with`, or await `run()`.

    Args:
        server: "host:port", or a `temporalio` client, for TLS or another namespace.
        queue: Every worker of a queue must have the same agent.
        deps: Makes `Context.deps`, sync or async: once, or with a parameter, for each conversation's id.
        store: For large payloads: a folder that every worker and client shares, or a `StorageDriver`.
        lost_after: Seconds without a heartbeat after which a worker counts as lost.
        max_jobs: The most model requests and tool calls that it works on at once.
        drain: Seconds that running jobs get at shutdown, before they are left to other workers.
    """

    def __init__(
        self,
        agent: Agent[Any],
        server: str | Client,
        *,
        queue: str = QUEUE,
        deps: Callable[..., Any] | None = None,
        store: Store | None = None,
        lost_after: float = 30,
        max_jobs: int = 200,
        drain: float = 30,
    ) -> None:
        if not isinstance(agent, Agent):
            raise TypeError(f"a Worker takes an Agent, not {type(agent).__name__}")
        if deps is not None and not callable(deps):
            raise TypeError("deps must be a function that makes them, such as `lambda: bank`")
        if not (lost_after >= 1 and max_jobs >= 1 and drain >= 0):
            raise ValueError("lost_after and max_jobs must be at least 1, and drain at least 0")
        if not queue or queue == lock_shards.QUEUE:
            raise ValueError(f"{queue!r} cannot be an agent's queue")
        self._activities = Activities(agent.config, deps, lost_after)
        self._server = server
        self._store = store
        self._queue = queue
        self._lost_after = lost_after
        self._max_jobs = max_jobs
        self._drain = drain
        self._stack = AsyncExitStack()

    async def run(self) -> None:
        """Serve until cancelled."""
        async with self:
            await asyncio.Event().wait()

    async def __aenter__(self) -> Self:
        client = await connect(self._server, self._store)
        conversations = await self._conversation_worker(client)
        shards = _lock_shard_worker(client)
        async with AsyncExitStack() as stack:
            stack.enter_context(DeferredSignals())
            await stack.enter_async_context(shards)  # it stops last, since draining jobs give back locks
            await stack.enter_async_context(conversations)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *details: Any) -> None:
        await self._stack.__aexit__(*details)

    async def _conversation_worker(self, client: Client) -> temporalio.worker.Worker:
        return temporalio.worker.Worker(
            client,
            task_queue=self._queue,
            workflows=[ConversationWorkflow],
            activities=await self._activities.prepare(),
            max_concurrent_activities=self._max_jobs,
            max_heartbeat_throttle_interval=timedelta(seconds=self._lost_after / HEARTBEATS),
            graceful_shutdown_timeout=timedelta(seconds=self._drain),
            max_cached_workflows=MOST_CONVERSATIONS,
            sticky_queue_schedule_to_start_timeout=_STICKY_TIMEOUT,
        )


def _lock_shard_worker(client: Client) -> temporalio.worker.Worker:
    return temporalio.worker.Worker(
        for_lock_shards(client),
        task_queue=lock_shards.QUEUE,
        workflows=[lock_shards.LockShard],
        activities=[lock_shards.start_and_tell, lock_shards.is_running],
        max_cached_workflows=MOST_CONVERSATIONS,
        sticky_queue_schedule_to_start_timeout=_STICKY_TIMEOUT,
    )
