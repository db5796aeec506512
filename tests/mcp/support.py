import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from ferrule.testing import Call
from tests.helpers import run_turn

HERE = Path(__file__).parent
SERVE = ["-m", "ferrule", "serve", "-t", str(HERE / "served.py")]
READ = {"readOnlyHint": True}
WRITE = {"destructiveHint": False}


def listed(name, hints=None, **properties):
    schema = {"type": "object", "properties": properties} if properties else {"type": "object"}
    return {"name": name, "inputSchema": schema} | ({"annotations": hints} if hints else {})


def raw(*tools, entry=None, **plan):
    arguments = [str(HERE / "raw_server.py"), json.dumps({"tools": tools, **plan}, default=str)]
    return {"command": sys.executable, "args": ["-S", *arguments], **(entry or {})}


def config(**servers):
    return {"mcpServers": servers}


def use(tools, name, /, **arguments):
    """The record of one approved call."""
    return run_turn(tools, Call("a", name, json.dumps(arguments)), approve=lambda call: True)[0]


def noted(log, key):
    return [facts[key] for facts in map(json.loads, log.read_text().splitlines()) if key in facts]


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def program(name):
    folders = [HERE.parents[1] / ".tools/mcp/node_modules/.bin", Path(sys.executable).parent]
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    if found is None:
        give_up = pytest.fail if os.environ.get("FERRULE_REQUIRE_SERVICES") == "1" else pytest.skip
        give_up(f"{name} is not installed")
    return found


@contextmanager
def serving(*options, port=0, **env):
    """The URL of `ferrule serve` over HTTP."""
    command = [sys.executable, *SERVE, "--port", str(port), *options]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=os.environ | env, **pipes) as process:
        try:
            yield next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))
        finally:
            process.kill()
