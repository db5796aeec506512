"""A lock lasts exactly as long as the function that it protects."""

import asyncio
import subprocess
import sys
import threading

import pytest

from ferrule import tool
from ferrule.testing import call
from tests.helpers import scripted

REFUSING = """
import threading
from contextlib import suppress
from unittest.mock import patch
from ferrule import Agent, tool
from ferrule.testing import ScriptedModel, call

def pay():
    act = tool.write(lambda: "paid", name="pay", locks=["ledger"], timeout=2)
    agent = Agent(ScriptedModel([call("pay"), "ok"]), [act], journal={journal})
    return agent.run_sync("go").calls[0].outcome

start = threading.Thread.start
started = []

def start_or_refuse(thread):
    started.append(thread)
    if len(started) == {refused}:
        raise RuntimeError("can't start new thread")
    start(thread)

with patch.object(threading.Thread, "start", start_or_refuse), suppress(Exception):
    pay()
print(len(started) >= {refused}, pay())
"""


async def is_free():
    look = tool.write(lambda: None, name="look", locks=["ledger"], timeout=0.3)
    return (await scripted([look], call("look")).run("go")).calls[0].outcome == "ok"


@pytest.mark.parametrize("ended_by", ["a cancel", "the caller's timeout", "its own timeout"])
@pytest.mark.parametrize("caller", ["inner agent", "two inner agents", "async tool"])
async def test_a_borrowed_lock_lasts_until_the_borrowers_thread_ends(caller, ended_by):
    begun, go_on = threading.Event(), threading.Event()

    @tool.write(locks=["ledger"], timeout=0.2 if ended_by == "its own timeout" else None)
    def deposit() -> None:
        begun.set()
        go_on.wait(20)

    inner = scripted([deposit], call("deposit"))
    options = {"description": "Pays in.", "name": "agent", "locks": ["ledger"]}
    if caller == "two inner agents":
        inner = scripted([inner.as_tool(**options)], call("agent", request="go"))
    options["timeout"] = 0.2 if ended_by == "the caller's timeout" else None

    async def run_inner(request: str) -> str:
        return (await inner.run(request)).text

    lender = tool.write(run_inner, **options) if caller == "async tool" else inner.as_tool(**options)
    task = asyncio.create_task(scripted([lender], call("agent", request="go")).run("go"))
    try:
        await asyncio.to_thread(begun.wait, 20)
        if ended_by == "a cancel":
            task.cancel()
        await asyncio.wait([task])
        assert not await is_free()
    finally:
        go_on.set()
    assert await is_free() or await is_free()


@pytest.mark.parametrize(("journal", "refused"), [(None, 1), (None, 2), *(("runs.db", n) for n in (1, 2, 3))])
def test_a_thread_that_the_system_refuses_leaves_nothing_stuck(tmp_path, journal, refused):
    code = REFUSING.format(journal=repr(journal), refused=refused)
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=15
    )
    assert done.stdout == "True ok\n", done.stderr
