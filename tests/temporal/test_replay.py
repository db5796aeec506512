"""A change that breaks these recordings would strand runs that are under way.

To record them again: python -m tests.temporal.test_replay
"""

import asyncio
import gzip
import json
from pathlib import Path

import pytest
from temporalio.client import Client, WorkflowHistory
from temporalio.converter import DataConverter
from temporalio.worker import Replayer

from ferrule import Context, tool
from ferrule.runtime.calls.runner import CallRunner
from ferrule.temporal import RemoteAgent, Worker, lock_shards
from ferrule.temporal.lock_shards import LockShard
from ferrule.temporal.payloads import Messages
from ferrule.temporal.workflow import ConversationWorkflow
from tests.services import temporal_server
from tests.temporal.support import obedient, script

CONVERTER = DataConverter(payload_converter_class=Messages)
RECORDINGS = Path(__file__).with_name("histories.json.gz")


async def replay(kind):
    history = WorkflowHistory.from_json(*json.loads(gzip.decompress(RECORDINGS.read_bytes()))[kind])
    await Replayer(workflows=[ConversationWorkflow, LockShard], data_converter=CONVERTER).replay_workflow(
        history
    )


@pytest.mark.parametrize("kind", ["conversation", "desk"])
async def test_a_recorded_history_replays(kind):
    await replay(kind)


async def test_a_workflow_that_behaves_differently_does_not(monkeypatch):
    monkeypatch.setattr(
        CallRunner, "launch", lambda self, calls: self.launched.update(s.call.id for s in calls)
    )
    with pytest.raises(Exception, match="Nondeterminism"):
        await replay("conversation")


@tool.irreversible(locks=["till"], trusted=True)
def pay(ctx: Context, cents: int) -> int:
    """Pay."""
    return cents


@tool.read
def look() -> str:
    """Look."""
    return "text"


async def record(address):
    client = await Client.connect(address, identity="recorder")
    clerk = obedient([pay], name="clerk").as_tool(description="Pays.")
    paying = [["pay", {"cents": 1}]]
    async with Worker(obedient([pay, look, clerk], max_seconds=600), client):
        chat = RemoteAgent(client).conversation("recorded")
        run = await chat.run(script([["look", {}]] * 2, paying, [["clerk", {"request": script(paying)}]]))
        while run.pending:
            run = await chat.resume(approve=[run.pending[0].id])
        await chat.run(script(paying))
        await chat.cancel()
        names = {
            "conversation": "ferrule/recorded",
            "desk": f"ferrule-locks/{min(lock_shards.keys_by_shard(('till',)))}",
        }
        found = {
            kind: [name, (await client.get_workflow_handle(name).fetch_history()).to_json_dict()]
            for kind, name in names.items()
        }
    RECORDINGS.write_bytes(gzip.compress(json.dumps(found).encode(), mtime=0))


if __name__ == "__main__":
    with temporal_server() as address:
        asyncio.run(record(address))
