"""The servers of the protocol's makers, through the client."""

import json
import os
import socket
import subprocess
from contextlib import contextmanager

import pytest

from ferrule import CallProgress
from ferrule.mcp import connect, connect_sync
from ferrule.testing import Call
from tests.helpers import scripted
from tests.mcp.support import config, program, until, use

# The server takes a port but no host, and would listen on every address.
ON_LOOPBACK = """
const {Server} = require("net"), {listen} = Server.prototype;
Server.prototype.listen = function (port, ...rest) { return listen.call(this, port, "127.0.0.1", ...rest) };
import(process.argv[1]);
"""


@contextmanager
def everything(transport, port):
    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    script = os.path.realpath(program("mcp-server-everything"))
    command, env = ["node", "-e", ON_LOOPBACK, script, transport], os.environ | {"PORT": str(port)}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            until(is_up)
            yield
        finally:
            process.kill()


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def test_filesystem(tmp_path):
    note, picture = tmp_path / "note.txt", tmp_path / "picture.png"
    picture.write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(100))
    server = {"command": program("mcp-server-filesystem"), "args": [str(tmp_path)]}
    with connect_sync(config(fs=server)) as tools:
        effects = {tool.name: tool.effect for tool in tools}
        assert use(tools, "fs__write_file", path=str(note), content='é "x"\n').outcome == "ok"
        assert use(tools, "fs__read_text_file", path=str(note)).result == note.read_text() == 'é "x"\n'
        shown = use(tools, "fs__read_media_file", path=str(picture))
        assert use(tools, "fs__read_text_file", path=str(tmp_path / "missing")).outcome == "error"
    assert (shown.result, shown.images[0].data) == ("[image 1]", picture.read_bytes())
    some = ("fs__read_text_file", "fs__create_directory", "fs__write_file")
    assert [effects[name] for name in some] == ["read", "write", "irreversible"]


async def test_everything_over_stdio(monkeypatch):
    monkeypatch.setenv("PRIVATE", "kept from servers")
    async with connect(
        config(e={"command": program("mcp-server-everything"), "env": {"GIVEN": "1"}})
    ) as tools:
        assert use(tools, "e__get-tiny-image").images[0].media_type == "image/png"
        weather = json.loads(use(tools, "e__get-structured-content", location="Chicago").result)
        assert weather.keys() == {"temperature", "conditions", "humidity"}
        assert json.loads(use(tools, "e__get-env").result).keys() & {"GIVEN", "PRIVATE"} == {"GIVEN"}
        slow = Call("a", "e__trigger-long-running-operation", '{"duration": 0.3, "steps": 3}')
        events = [event async for event in scripted(tools, [slow]).stream("go")]
    assert [event.text for event in events if isinstance(event, CallProgress)][:2] == ["1 of 3", "2 of 3"]


def test_everything_over_http_gets_a_new_session_after_a_restart(port):
    server = {"url": f"http://127.0.0.1:{port}/mcp"}
    connection = connect_sync(config(e=server))
    with everything("streamableHttp", port):
        tools = connection.__enter__()
        first = use(tools, "e__echo", message="one")
    with everything("streamableHttp", port):
        second = use(tools, "e__echo", message="two")
        connection.__exit__(None, None, None)
    assert (first.result, second.result) == ("Echo: one", "Echo: two")


def test_everything_over_the_older_sse(port):
    server = {"type": "sse", "url": f"http://127.0.0.1:{port}/sse"}
    with everything("sse", port), connect_sync(config(e=server)) as tools:
        assert use(tools, "e__echo", message="hi").result == "Echo: hi"


def test_the_python_time_server():
    with connect_sync(config(time={"command": program("mcp-server-time")})) as tools:
        zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
        converted = use(tools, "time__convert_time", time="12:00", **zones)
        failed = use(tools, "time__get_current_time", timezone="Nowhere")
    assert "T21:00:00+09:00" in json.loads(converted.result)["target"]["datetime"]
    assert failed.outcome == "error" and "Nowhere" in failed.result
