"""Short ways to write a program, and to put it through the whole loop."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

from ferrule import Agent
from ferrule.core.request import UserMessage
from ferrule.testing import ScriptedModel, call
from tests.helpers import scripted

CATCHING = """\
import asyncio
async def attempt(awaitable):
    try:
        return await awaitable
    except RuntimeError as error:
        return str(error)
"""


def program(code):
    return call("run_code", code=dedent(code))


def as_program(*turns):
    """One program that makes these turns of calls, and goes on after any that fail."""
    lines = [CATCHING]
    for turn in turns:
        calls = (f"attempt({each.name}(**untyped({each.arguments!r})))" for each in turn)
        lines.append(f"await asyncio.gather({', '.join(calls)})")
    return program("\n".join(["from json import loads as untyped", *lines]))


def run_code(code, *tools, programs=True, **options):
    """The record of one program."""
    return scripted(tools, program(code), programs=programs, **options).run_sync("go").calls[0]


def value_of(code, *tools, **options):
    record = run_code(code, *tools, **options)
    assert record.outcome == "ok", record.result
    return json.loads(record.result)


def tool_calls(run):
    """The run's calls to tools, whether the model or a program made them."""
    return [inner for each in run.calls for inner in (each.calls if each.name == "run_code" else [each])]


def obedient(tools, **options):
    """An agent that runs each prompt as a program. It keeps no state, so any process can take any step."""

    def turn(request):
        last = request.messages[-1]
        return program(last.parts[0]) if isinstance(last, UserMessage) and not last.notice else "done"

    return Agent(ScriptedModel(turn), tools, **{"programs": True, "embeddings": False, **options})


def python(code, *arguments, succeeds=True, **env):
    """What this prints, in a process of its own."""
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", dedent(code), *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.returncode, done.stderr) == (0, "") if succeeds else done.returncode
    return done.stdout.strip()


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)
