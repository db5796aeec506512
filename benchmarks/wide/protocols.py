"""Cases that go over HTTP, each after the script that the mock provider follows for it."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps

from benchmarks.figures import ROOT
from benchmarks.overhead.work import Script
from benchmarks.wide.clock import timed
from ferrule import Agent, Run, Tool, tool
from ferrule.providers import HttpModel
from tests.mocks import KEY, Seen, Use

SCRIPT = Script(steps=5)
CALLS_IN_A_RUN = SCRIPT.calls * (SCRIPT.steps - 1)


@contextmanager
def served(prefix: str, script, size: int, tools: list[Tool]) -> Iterator[Agent]:
    command = [sys.executable, "-m", "benchmarks.wide.mock", prefix, script.__name__, str(size)]
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as mock:
        name, url = mock.stdout.readline().split()
        yield Agent(HttpModel(name, base_url=url, api_key=KEY), tools, context_tokens=10**8)


async def finish(agent: Agent, stream: bool) -> Run:
    return [event async for event in agent.stream("go")][-1] if stream else await agent.run("go")


def check(run: Run, calls: int) -> None:
    assert (run.output, [call.outcome for call in run.calls]) == ("done", ["ok"] * calls)


def forecasts(_size: int, seen: Seen):
    step = len(seen.results) // SCRIPT.calls
    return [Use(*call) for call in SCRIPT.turn(step)] if step < SCRIPT.steps - 1 else "done"


async def steps(size: int, prefix: str, stream: bool) -> None:
    with served(prefix, forecasts, size, list(map(tool.read, SCRIPT.functions()))) as agent:
        await finish(agent, stream)
        with timed():
            for _ in range(size // SCRIPT.steps):
                check(await finish(agent, stream), CALLS_IN_A_RUN)


def steps_from_sync_code(size: int, sync_tools: bool) -> None:
    functions = map(_made_sync, SCRIPT.functions()) if sync_tools else SCRIPT.functions()
    with served("openai-chat", forecasts, size, list(map(tool.read, functions))) as agent:
        agent.run_sync("go")
        with timed():
            for _ in range(size // SCRIPT.steps):
                check(agent.run_sync("go"), CALLS_IN_A_RUN)


def _made_sync(function):
    @wraps(function)
    def forecast(**arguments):
        return SCRIPT.result(function.__name__, **arguments)

    return forecast


@tool.write
async def save(text: str) -> int:
    """Store a text, and give its length."""
    return len(text)


def one_large_call(megabytes: int, seen: Seen):
    line = 'if shape == {"a": 1}: return 1'.ljust(49) + "\n"
    return "done" if seen.results else Use("save", {"text": line * (megabytes * 20_000)})


async def large_argument(megabytes: int, prefix: str) -> None:
    with served(prefix, one_large_call, megabytes, [save]) as agent, timed():
        run = await finish(agent, stream=True)
    check(run, 1)
    assert run.calls[0].result == str(megabytes * 10**6)


def many_calls(size: int, seen: Seen):
    return "done" if seen.results else [Use("save", {"text": f"note {n}"}) for n in range(size)]


async def calls_in_one_turn(size: int, effect: str, locks: list[str]) -> None:
    tools = [save.replace(effect=effect, locks=locks)]
    with served("openai-chat", many_calls, size, tools) as agent, timed():
        run = await agent.run("go")
    check(run, size)
