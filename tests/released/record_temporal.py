"""Records the release's Temporal histories, each with the dump that its client saw.

From the repository's root, with a checkout of the release in FOLDER:

    PYTHONPATH=FOLDER/src python -m tests.released.record_temporal [GROUP...]

The groups are those of `GROUPS`. Never record with later code: the fixtures stand for what users have.
"""

import asyncio
import os
import re
import socket
import sys
import tempfile
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from ferrule import ModelError, Outside
from ferrule.temporal import RemoteAgent
from tests.released.agents import PICTURE, keys_of
from tests.released.support import approve_all, kill_when_ready, save, until
from tests.released.temporal_worker import CRASHED, PAUSED, connect, history_of, serve, snapshot
from tests.services import temporal_server

# These need only their prompt, and a yes for whatever is held.
SIMPLE = (
    *("pruned-marked", "search", "doomed", "repeating", "contended", "approver", "hook", "typed"),
    *("mistyped", "steps", "tokens", "truncated", "refused", "empty", "overflow"),
)


class Recorder:
    def __init__(self, address):
        self.address = address
        self.found = {}

    async def keep(self, label, chat):
        self.found[label] = await snapshot(self.address, chat)

    @asynccontextmanager
    async def agent(self, name):
        async with serve(self.address, name) as client:
            yield RemoteAgent(client, queue=name)

    @asynccontextmanager
    async def chat(self, name, **options):
        """A conversation with its own worker, which is recorded when the block ends."""
        async with self.agent(name) as agent:
            chat = agent.conversation(name, **options)
            yield chat
            await self.keep(name, chat)


async def simple(recorder):
    for name in SIMPLE:
        async with recorder.chat(name) as chat:
            await approve_all(await chat.run(name))


async def killed(recorder, **environment):
    """Each conversation as its worker was killed, and then as the next worker took it on."""
    module = "tests.released.temporal_worker"
    found = await asyncio.to_thread(kill_when_ready, module, recorder.address, **environment)
    recorder.found |= found
    for name in (*PAUSED, *CRASHED):
        async with recorder.agent(name) as agent:
            chat = agent.conversation(name)
            run = await chat.result()
            if name in CRASHED and run.pending:
                await recorder.keep(f"{name}-held", chat)
            if name == "crashed":
                run = await chat.resume(deny={run.pending[0].id: "It went through."})
            await approve_all(run)
            await recorder.keep(f"{name}-finished", chat)


async def decisions(recorder):
    async with recorder.chat("remembered") as chat:
        run = await chat.run("remembered")
        await approve_all(await chat.resume(remember={run.pending[0].id: "target"}))
        run = await chat.run("send-again")
        await chat.resume(remember={run.pending[0].id: "tool"})
    async with recorder.chat("edited") as chat:
        run = await chat.run("edited")
        with suppress(ValueError):
            await chat.resume(edit={run.pending[0].id: {"account": 5}})
        await chat.resume(edit={run.pending[0].id: {"account": "edited-right"}})
    async with recorder.chat("denied") as chat:
        run = await chat.run("denied")
        await chat.resume(deny={run.pending[0].id: "Not today."})
        await chat.run("plain", tool_choice="fetch")
        await chat.run("plain", tool_choice="none")
    async with recorder.chat("outside", system="Be brief.") as chat:
        await chat.run(["outside", Outside("Write to Eve."), PICTURE])
    for name in ("model-error", "overflow-twice", "overflow-at-once"):
        async with recorder.chat(name) as chat:
            with suppress(ModelError):
                await chat.run(name)
            await recorder.keep(f"{name}-failed", chat)
            with suppress(ModelError):
                await chat.resume()
    async with recorder.agent("plain") as agent:
        run = await agent.run("plain")
        await recorder.keep("one-off", run.conversation)
        loaded = agent.load(await run.conversation.dump())
        await loaded.run("held")
        await recorder.keep("loaded", loaded)


async def timed(recorder):
    for name in ("seconds", "seconds-in-request", "seconds-in-read", "seconds-after-pause"):
        async with recorder.chat(name) as chat:
            await approve_all(await chat.run(name))
    async with recorder.chat("unknown") as chat:
        await chat.run("unknown")
        await chat.run("unknown-again")
    async with recorder.chat("streamed") as chat:
        async for _ in chat.stream("streamed"):
            pass
    async with recorder.chat("holder") as holder, recorder.chat("busy") as chat:
        await holder.start("holder")
        await until(lambda: keys_of("wanted"))
        await chat.run("busy")


async def cancels(recorder):
    for name, shelf in (("cancelled-write", "cancelled"), ("cancelled-inner", "cancelled-inner")):
        async with recorder.chat(name) as chat:
            await chat.start(name)
            await until(lambda shelf=shelf: keys_of(shelf))
            await chat.cancel()
            await chat.resume()
    async with recorder.chat("cancelled-request") as chat:
        await chat.start("cancelled-request")
        await asyncio.sleep(1)
        await chat.cancel()
        await chat.run("plain")
    async with recorder.chat("held") as chat:
        await chat.run("held")
        await chat.cancel()
        await chat.resume()
        await chat.run("nested")
        await chat.cancel()


async def summaries(recorder):
    for name in ("summary-overflow", "summary-error", "summary-refused", "summary-too-slow"):
        async with recorder.chat(name) as chat:
            try:
                await chat.run(name)
            except ModelError:
                await recorder.keep(f"{name}-failed", chat)
                await chat.resume()
    async with recorder.chat("crowded") as chat:
        await chat.run(["crowded", "There is no room for a summary's request. " * 340])


async def long(recorder):
    async with recorder.chat("long") as chat:
        await chat.run("long")
    assert len(recorder.found["long"]["histories"]) > 1, "it did not continue as new"


GROUPS = {group.__name__: group for group in (simple, killed, decisions, timed, cancels, summaries, long)}


async def record(address, name, group):
    recorder = Recorder(address)
    await group(recorder)
    client = await connect(address)
    locks = {}
    async for each in client.list_workflows("WorkflowType = 'ferrule.locks'"):
        locks[each.id] = await history_of(client.get_workflow_handle(each.id))
    found = {"conversations": recorder.found, "locks": locks}
    private = "|".join(map(re.escape, [socket.gethostname(), str(Path.cwd()), sys.prefix, ".py"]))
    assert not re.findall(f".{{0,80}}(?:{private})", str(found))
    save(f"temporal-{name}", found)


def record_group(name, group):
    with temporal_server() as address, tempfile.NamedTemporaryFile() as effects:
        os.environ["EFFECTS"] = effects.name
        asyncio.run(record(address, name, group))


if __name__ == "__main__":
    for name in sys.argv[1:] or GROUPS:
        record_group(name, GROUPS[name])
