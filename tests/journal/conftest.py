"""Fixtures that run small programs against the journal `runs.db` in the test's folder."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

# Each program begins with this. `fork` runs a function in a child, and `join` says whether all went well.
PRELUDE = """
import os, sys, time, traceback
from pathlib import Path
from ferrule import Agent, BusyError, Journal, JournalError, tool
from ferrule.testing import Call, ScriptedModel, call

def effect(name):
    with open("effects", "a") as file:
        file.write(name + "\\n")

mail = tool.write(lambda: effect("mail"), name="mail")
pay = tool.irreversible(lambda: effect("pay") or time.sleep(0.05), name="pay")

def agent(*turns, tools=(mail, pay)):
    return Agent(ScriptedModel([*turns, "done"]), tools, journal="runs.db", max_steps=1000)

def fork(function, *arguments):
    if child := os.fork():
        return child
    try:
        function(*arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)

def join(children):
    assert not any([os.waitpid(child, 0)[1] for child in children])

def together(function, count):
    gate, opener = os.pipe()
    children = [fork(lambda n: os.read(gate, 1) and function(n), n) for n in range(count)]
    os.write(opener, b"x" * count)
    join(children)

def until(name):
    while not os.path.exists(name):
        time.sleep(0.005)
"""


@pytest.fixture
def start(tmp_path):
    started = []

    def start(code):
        command = [sys.executable, "-W", "ignore", "-c", PRELUDE + textwrap.dedent(code)]
        started.append(
            subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, start_new_session=True)
        )
        return started[-1]

    yield start
    for process in started:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.stdout.close()
        process.wait()


@pytest.fixture
def run(start):
    def run(code):
        process = start(code)
        output = process.communicate(timeout=60)[0]
        assert process.returncode == 0
        return output.strip()

    return run
