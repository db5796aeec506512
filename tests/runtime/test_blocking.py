import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from ferrule import Agent, tool
from ferrule.testing import ScriptedModel, call
from tests.helpers import run_turn

PRELUDE = "import os, sys, threading\nfrom ferrule import *\nfrom ferrule.testing import *\n"


def program(code):
    return [sys.executable, "-W", "error::ResourceWarning", "-c", PRELUDE + textwrap.dedent(code)]


def echo_agent():
    def respond(request):
        last = request.messages[-1]
        return last.results[0].text if hasattr(last, "results") else call("echo", text=last.parts[0])

    return Agent(ScriptedModel(respond), [tool.read(lambda text: text, name="echo")])


async def test_r17_inside_a_running_loop_twice():
    assert [echo_agent().run_sync(word).output for word in "ab"] == ["a", "b"]


def test_r17_one_agent_from_many_threads():
    agent, words = echo_agent(), [str(n) for n in range(100)]
    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(lambda word: agent.run_sync(word).output, words)) == words


def test_r17_from_inside_a_tool():
    def inner():
        return echo_agent().run_sync("deep").output

    async def inner_async():
        return inner()

    calls = run_turn([tool.read(inner), tool.read(inner_async)], call("inner"), call("inner_async"))
    assert [each.result for each in calls] == ["deep", "deep"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_r17_after_a_fork():
    code = """
        import warnings
        warnings.filterwarnings("ignore", ".*use of fork")  # Python 3.12 says so of any thread
        def go():
            pid = tool.write(os.getpid, locks=["pid"])
            return Agent(ScriptedModel([call("getpid"), "ok"]), [pid]).run_sync("go").calls[0].result
        go()
        if child := os.fork():
            sys.exit(os.waitpid(child, 0)[1] or go() != str(os.getpid()))
        sys.exit(go() != str(os.getpid()))
    """
    done = subprocess.run(program(code), capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


def test_s7_a_sync_tool_that_never_returns_lets_the_process_exit():
    code = """
        hang = tool.read(lambda: threading.Event().wait(), name="hang", timeout=0.1)
        run = Agent(ScriptedModel([call("hang"), "ok"]), [hang]).run_sync("go")
        print(run.status, run.calls[0].result)
    """
    done = subprocess.run(program(code), capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("done No result: the call timed out after 0.1 s.\n", "")
