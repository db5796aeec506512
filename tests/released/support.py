"""What the recording scripts and the tests share."""

import asyncio
import json
import lzma
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.mocks import MockProvider
from tests.released.agents import agent_for

RELEASE = "eb58457"
ROOT = Path(__file__).parents[2]
DATA = Path(__file__).with_name("data")


def save(name, value):
    (DATA / f"{name}.json.xz").write_bytes(lzma.compress(json.dumps(value, sort_keys=True).encode()))


@cache
def stored(name):
    return json.loads(lzma.decompress((DATA / f"{name}.json.xz").read_bytes()))


def records_of(dump):
    return json.loads(dump)["records"]


def in_shape_of(old, new):
    """`new` without the fields that `old` lacks, since today's records may have more."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: in_shape_of(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(in_shape_of, old, new))
    return new


async def until(condition):
    async with asyncio.timeout(100):
        while not condition():
            await asyncio.sleep(0.05)


async def approve_all(run):
    while run.pending:
        run = await run.conversation.resume(approve=[call.id for call in run.pending])
    return run


async def next_request(name, journal):
    """Approve the held call, and give the messages that a provider then gets, without the last result."""
    with MockProvider("openai-chat", lambda seen: "Done.") as mock:
        chat = agent_for(name, mock.model(context_window=200_000), journal=journal).conversation(name)
        await chat.resume(approve=[call.id for call in chat.pending])
        return mock.requests[0]["messages"][:-1]


def kill_when_ready(*arguments, **environment):
    """Run a module until it prints a line of JSON, kill it, and return what it printed."""
    command = [sys.executable, "-m", *arguments]
    environment = os.environ | {"HANG": "1"} | environment
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE) as process:
        try:
            line = process.stdout.readline()
        finally:
            process.kill()
    assert line, "the process ended before it was ready"
    return json.loads(line)
