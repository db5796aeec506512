"""Ctrl-C and SIGTERM during a write, in real processes."""

import asyncio
import json
import re
import signal
import subprocess
import sys
import textwrap
import time

import pytest
from mcp import Client

from ferrule import Journal
from tests.mocks import MockProvider, Use

# A write begins, and goes on until the test makes the file "go".
TOOLS = """
import asyncio, signal, sys, time
from pathlib import Path
from ferrule import Agent, tool
from ferrule.testing import ScriptedModel, call

@tool.write
def save() -> None:
    Path("begun").touch()
    while not Path("go").exists():
        time.sleep(0.005)
    Path("saved").touch()

@tool.write
async def save_async() -> None:
    Path("begun").touch()
    while not Path("go").exists():
        await asyncio.sleep(0.005)
    Path("saved").touch()

@tool.write
def later() -> None:
    Path("later").touch()
"""
PRELUDE = (
    TOOLS
    + """
def agent(first, journal="runs.db", **arguments):
    turns = [call(first.name, **arguments), call("later"), "done"]
    return Agent(ScriptedModel(turns), [first, later], journal=journal)

def chat(first, **arguments):
    return agent(first, **arguments).conversation("c")

async def read(stream):
    async for _ in stream:
        pass

@tool.write
def delegate() -> None:
    Agent(ScriptedModel([call("save"), "done"]), [save]).run_sync("go")

@tool.write
async def delegate_async() -> None:
    await Agent(ScriptedModel([call("save_async"), "done"]), [save_async]).run("go")

clerk = agent(save, journal=None).as_tool(description="Saves.")
"""
)
PROGRAMS = {
    "run_sync": "chat(save).run_sync('go')",
    "run_sync, async write": "chat(save_async).run_sync('go')",
    "asyncio.run": "asyncio.run(chat(save).run('go'))",
    "asyncio.run, async write": "asyncio.run(chat(save_async).run('go'))",
    "run_until_complete": "asyncio.new_event_loop().run_until_complete(chat(save).run('go'))",
    "stream": "asyncio.run(read(chat(save).stream('go')))",
    "inner agent": "chat(clerk, request='go').run_sync('go')",
    "agent in a tool": "chat(delegate).run_sync('go')",
    "agent in an async tool": "asyncio.run(chat(delegate_async).run('go'))",
}
# The test runner may have been started with SIGINT ignored, which its children would inherit.
HANDLER = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
COMMAND = "from ferrule.cli import main; main()"
both_signals = pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["INT", "TERM"])


class Child:
    def __init__(self, folder, code, arguments):
        self.folder = folder
        with (folder / "stderr").open("w") as stderr:
            self.process = subprocess.Popen(
                [sys.executable, "-c", HANDLER + code, *arguments],
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
            )

    @property
    def said(self):
        return (self.folder / "stderr").read_text()

    def made(self, name):
        return (self.folder / name).exists()

    def until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert self.process.poll() is None or condition(), self.said
            assert time.monotonic() < deadline, self.said
            time.sleep(0.005)

    def send(self, line):
        print(line, file=self.process.stdin, flush=True)

    def interrupt_the_write(self, number):
        self.until(lambda: self.made("begun"))
        self.process.send_signal(number)
        self.until(lambda: "Stopping once these have finished" in self.said)

    def let_it_go(self):
        (self.folder / "go").touch()

    def status(self):
        return self.process.wait(30)

    def outcomes(self):
        transcript = Journal(self.folder / "runs.db").transcript("c")
        if transcript.inner:
            (transcript,) = transcript.inner.values()
        return [state.result and state.result.outcome for state in transcript.calls.values()]


@pytest.fixture
def start(tmp_path):
    children = []

    def start(code, *arguments):
        (tmp_path / "tools.py").write_text(TOOLS)
        children.append(Child(tmp_path, code, arguments))
        return children[-1]

    yield start
    for child in children:
        child.process.kill()
        child.process.communicate()


@pytest.fixture
def model(monkeypatch):
    with MockProvider("openai-chat", [Use("save"), "done"]) as mock:
        monkeypatch.setenv("OPENAI_BASE_URL", mock.url)
        monkeypatch.setenv("FERRULE_MODEL", mock.name)
        monkeypatch.setenv("FERRULE_JOURNAL", "runs.db")
        yield mock


@both_signals
@pytest.mark.parametrize("program", PROGRAMS)
def test_the_first_signal_lets_the_write_end_and_starts_no_other(start, program, number):
    child = start(PRELUDE + PROGRAMS[program])
    child.interrupt_the_write(number)
    child.let_it_go()
    assert child.status() == -number
    assert child.made("saved") and not child.made("later")
    assert child.outcomes() == ["ok"]


@both_signals
@pytest.mark.parametrize(
    "program", ["run_sync", "asyncio.run", "asyncio.run, async write", "agent in a tool"]
)
def test_a_second_signal_quits_and_names_what_is_unknown(start, program, number):
    child = start(PRELUDE + PROGRAMS[program])
    child.interrupt_the_write(number)
    child.process.send_signal(number)
    assert child.status() == -number
    assert "save" in child.said.partition("The outcome of these is unknown")[2].splitlines()[0]
    assert child.outcomes() in (["unknown"], [None])


@both_signals
def test_a_read_is_not_waited_for(start, number):
    child = start(PRELUDE + "chat(save.replace(effect='read')).run_sync('go')")
    child.until(lambda: child.made("begun"))
    child.process.send_signal(number)
    assert child.status() == -number and "Stopping" not in child.said


def test_a_write_that_has_timed_out_does_not_delay_the_exit(start):
    child = start(PRELUDE + "chat(save.replace(timeout=0.2)).run_sync('go')")
    assert child.status() == 0 and "Stopping" not in child.said


def test_a_write_that_hangs_is_waited_for_only_until_its_timeout(start):
    child = start(PRELUDE + "chat(save.replace(timeout=1.5)).run_sync('go')")
    child.interrupt_the_write(signal.SIGINT)
    assert child.status() == -signal.SIGINT
    assert child.outcomes()[0] == "unknown" and not child.made("later")


def test_a_programs_own_handler_is_called_and_the_exit_waits_for_the_write(start):
    child = start(PRELUDE + "signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))\n" + PROGRAMS["run_sync"])
    child.interrupt_the_write(signal.SIGTERM)
    child.let_it_go()
    assert child.status() == 7 and child.made("saved")


@both_signals
def test_a_run_on_another_thread_gets_to_end_its_write(start, number):
    code = """
        import threading
        threading.Thread(target=chat(save).run_sync, args=["go"], daemon=True).start()
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
        time.sleep(60)
    """
    child = start(PRELUDE + textwrap.dedent(code))
    child.interrupt_the_write(number)
    child.let_it_go()
    child.status()
    assert child.made("saved") and not child.made("later")
    assert child.outcomes()[0] == "ok"


def test_a_program_that_catches_the_interrupt_can_go_on(start):
    code = """
        conversation = chat(save)
        try:
            conversation.run_sync("go")
        except KeyboardInterrupt:
            print(conversation.resume_sync().output)
    """
    child = start(PRELUDE + textwrap.dedent(code))
    child.interrupt_the_write(signal.SIGINT)
    child.let_it_go()
    assert child.status() == 0 and child.outcomes() == ["ok", "ok"]


def test_the_handlers_are_put_back(start):
    code = """
        def check():
            assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
            assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL

        async def leave_a_run_behind():
            run = asyncio.create_task(agent(save_async, journal=None).run("go"))
            while not Path("begun").exists():
                await asyncio.sleep(0.005)

        asyncio.run(leave_a_run_behind())
        check()
        Path("go").touch()
        agent(save).run_sync("go")
        check()
        asyncio.run(agent(delegate).run("go"))
        check()
    """
    child = start(PRELUDE + textwrap.dedent(code))
    assert child.status() == 0, child.said


@both_signals
def test_the_run_command(start, model, number):
    child = start(COMMAND, "run", "go", "-t", "tools.py", "--id", "c")
    child.interrupt_the_write(number)
    child.let_it_go()
    assert child.status() != 0 and child.outcomes() == ["ok"]
    assert len(model.bodies) == 1 and "Traceback" not in child.said


def test_the_chat_command_goes_on_after_ctrl_c(start, model):
    child = start(COMMAND, "chat", "-t", "tools.py", "--id", "c")
    child.send("Save it")
    child.interrupt_the_write(signal.SIGINT)
    child.let_it_go()
    child.until(lambda: "Stopped." in child.said)
    child.send("Did that work?\nexit")
    assert child.status() == 0 and child.outcomes() == ["ok"]
    assert model.seen.entries[-1].text == "Did that work?"


def request(number, method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params})


@both_signals
def test_the_serve_command(start, number):
    child = start(COMMAND, "serve", "-t", "tools.py")
    client = {"name": "test", "version": "1"}
    child.send(request(1, "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client))
    child.process.stdout.readline()
    child.send(json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}))
    child.send(request(2, "tools/call", name="save", arguments={}))
    child.interrupt_the_write(number)
    child.let_it_go()
    assert child.status() == -number and child.made("saved")


@both_signals
async def test_the_serve_command_over_http(start, number):
    child = start(COMMAND, "serve", "-t", "tools.py", "--port", "0")
    child.until(lambda: "/mcp" in child.said)

    async def call_save():
        async with Client(re.search(r"http://\S+", child.said)[0]) as mcp:
            await mcp.call_tool("save")

    calling = asyncio.create_task(call_save())
    await asyncio.to_thread(child.until, lambda: child.made("begun"))
    child.process.send_signal(number)
    await asyncio.sleep(0.5)
    calling.cancel()  # with no client left, only the write keeps the server
    await asyncio.gather(calling, return_exceptions=True)
    await asyncio.sleep(0.5)
    child.let_it_go()
    child.status()
    assert child.made("saved")
