"""A worker process that leaves conversations paused or in mid-step, prints them, and waits to be killed."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack, asynccontextmanager

from temporalio.client import Client

from ferrule.temporal import RemoteAgent, Worker
from tests.released.agents import agent_for, hanging
from tests.released.support import until

PAUSED = ("paused", "nested", "pruned", "marked", "upgraded")
CRASHED = ("crashed", "crashed-inner", "crashed-idempotent", "crashed-request", "crashed-summary")


async def connect(address):
    return await Client.connect(address, identity="recorder")  # the default holds the host's name


@asynccontextmanager
async def serve(address, name):
    """Serve the agent of this conversation on a queue of the same name."""
    client = await connect(address)
    async with Worker(agent_for(name), client, queue=name, lost_after=6, drain=0):
        yield client


async def history_of(handle):
    """Without stack traces, which hold paths and play no part in a replay."""
    text = (await handle.fetch_history()).to_json()
    return json.loads(text, object_hook=lambda found: {k: v for k, v in found.items() if k != "stackTrace"})


async def snapshot(address, chat):
    """The conversation's dump, and the histories of its executions, oldest first."""
    client, workflow_id = await connect(address), f"ferrule/{chat.id}"
    dump = await chat.dump()
    histories, run_id = [], None
    while not histories or run_id:
        histories.insert(0, await history_of(client.get_workflow_handle(workflow_id, run_id=run_id)))
        started = histories[0]["events"][0]["workflowExecutionStartedEventAttributes"]
        run_id = started.get("continuedExecutionRunId")
    assert dump == await chat.dump(), "the conversation is not at rest"
    return {"workflow_id": workflow_id, "histories": histories, "dump": dump}


async def main(address):
    async with AsyncExitStack() as workers:
        chats = {}
        for name in (*PAUSED, *CRASHED):
            client = await workers.enter_async_context(serve(address, name))
            chats[name] = RemoteAgent(client, queue=name).conversation(name)
        await asyncio.gather(*(chats[name].run(name) for name in PAUSED))
        await asyncio.gather(*(chats[name].start(name) for name in CRASHED))
        await until(lambda: len(hanging) == len(CRASHED))
        await asyncio.sleep(1.5)  # a running call reports its records once a second
        print(json.dumps({name: await snapshot(address, chat) for name, chat in chats.items()}), flush=True)
        await asyncio.sleep(60)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
