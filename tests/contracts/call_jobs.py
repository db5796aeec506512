"""Hands a test the log and the locks of real jobs, in the place of running their calls."""

import asyncio
import os
from dataclasses import dataclass, field

from temporalio.client import Client
from temporalio.service import RPCError

from ferrule import Agent, tool
from ferrule.extend import Result
from ferrule.temporal import RemoteAgent, RemoteConversation, Worker, activities, lock_shards
from ferrule.temporal.activity_log import ActivityLocks, ActivityLog
from ferrule.testing import Call, ScriptedModel
from tests.temporal.support import as_bytes


@dataclass
class CallJob:
    """The job of the call "a", a write that is cleared to start."""

    chat: RemoteConversation
    log: ActivityLog
    locks: ActivityLocks
    is_over: asyncio.Event = field(default_factory=asyncio.Event)


class CallJobs:
    def __init__(self, address, stack):
        self._address = address
        self._stack = stack
        self._agent = RemoteAgent(address, queue=os.urandom(8).hex())
        self._begun = asyncio.Queue()

    async def serve(self, monkeypatch):
        monkeypatch.setattr(activities, "run_call", self._hand_over)
        model = ScriptedModel(lambda request: "done" if request.messages[1:] else Call("a", "work", "{}"))
        agent = Agent(model, [tool.write(lambda: None, name="work", description="Work.")])
        await self._stack.enter_async_context(Worker(agent, self._address, queue=self._agent.queue))

    async def begin(self):
        await self._agent.start("Go.")
        job = await self._begun.get()
        self._stack.push_async_callback(self._finish, job)
        return job

    async def until_a_shard_has_heard(self, job, names):
        shard = min(lock_shards.keys_by_shard(names))
        client = await Client.connect(self._address)
        while True:
            await asyncio.sleep(0.1)
            try:
                history = await client.get_workflow_handle(f"ferrule-locks/{shard}").fetch_history()
            except RPCError:  # it has not begun
                continue
            if job.chat.id.encode() in as_bytes([history]):
                return

    async def _hand_over(self, run, log, locks):
        job = CallJob(self._agent.conversation(run.recorder.conversation_id), log, locks)
        self._begun.put_nowait(job)
        await job.is_over.wait()
        if not log.transcript.calls["a"].result:
            run.recorder.record(Result("a", ""))

    async def _finish(self, job):
        job.is_over.set()
        await job.chat.result()
