"""`ferrule serve` as a process, against the official client and against ferrule's own."""

import json
import subprocess
import sys
from urllib.parse import urlsplit

import httpx2
import pytest
from mcp import Client, StdioServerParameters

from ferrule.mcp import connect_sync
from ferrule.testing import Call, call
from tests.helpers import scripted
from tests.mcp.support import SERVE, config, serving, use

TOKEN = "correct-horse-battery"
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}


def message(method, id=None, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params} | ({"id": id} if id else {})


@pytest.fixture(scope="module")
def url():
    with serving() as url:
        yield url


@pytest.fixture(scope="module")
def guarded():
    with serving("--client-approves", "--allow-host", "Tools.test", FERRULE_MCP_TOKEN=TOKEN) as url:
        yield url


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_the_official_client_works(url, transport, mode, version):
    heard = []

    async def on_progress(progress, total, message):
        heard.append(message)

    target = url if transport == "http" else StdioServerParameters(command=sys.executable, args=SERVE)
    async with Client(target, mode=mode) as client:
        assert client.protocol_version == version
        hints = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
        greeting = await client.call_tool("greet", {"name": "Zoë"}, progress_callback=on_progress)
        refusal = await client.call_tool("launch")
    assert (greeting.content[0].text, heard) == ("Hello, Zoë", ["halfway"])
    assert refusal.is_error and "cannot be undone" in refusal.content[0].text
    assert [
        (each.read_only_hint, each.destructive_hint, each.idempotent_hint, each.open_world_hint)
        for each in (hints["greet"], hints["save"], hints["launch"])
    ] == [(True, False, True, False), (False, False, False, True), (False, True, False, True)]


def test_stdout_holds_only_the_protocol_and_a_write_outlives_stdin(tmp_path):
    saved, pipe = tmp_path / "saved", subprocess.PIPE
    saving = {"name": "save", "arguments": {"path": str(saved)}, "_meta": {"progressToken": 1}}
    with subprocess.Popen([sys.executable, *SERVE], stdin=pipe, stdout=pipe, stderr=pipe, text=True) as child:

        def ask(*messages):
            print(*map(json.dumps, messages), sep="\n", file=child.stdin, flush=True)
            return json.loads(child.stdout.readline())

        assert ask(message("initialize", 1, **HELLO))["id"] == 1
        greet = message("tools/call", 2, name="greet", arguments={"name": "A"})
        assert ask(message("notifications/initialized"), greet)["id"] == 2
        assert ask(message("tools/call", 3, **saving))["params"]["message"] == "begun"
        rest, errors = child.communicate()
    assert (child.returncode, saved.read_text()) == (0, "saved")
    assert "printed" not in rest and errors.count("printed") == 3


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:6274"}, 200),
        ({"Host": "tools.test", "Origin": "https://tools.test"}, 200),
        ({"Host": "localhost.other.test"}, 421),
        ({"Host": "[broken"}, 421),
        ({"Origin": "https://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Authorization": ""}, 401),
        ({"Authorization": f"Bearer {TOKEN[:-1]}"}, 401),
        ({"Authorization": b"Bearer caf\xe9"}, 401),
    ],
)
def test_host_origin_and_token_are_checked(guarded, headers, status):
    usual = {"Authorization": f"Bearer {TOKEN}", "Accept": "application/json, text/event-stream"}
    reply = httpx2.post(guarded, json=message("initialize", 1, **HELLO), headers=usual | headers)
    assert reply.status_code == status


def test_an_address_beyond_loopback_needs_a_token():
    done = subprocess.run([sys.executable, *SERVE, "--host", "0.0.0.0"], capture_output=True, text=True)
    assert done.returncode == 2 and "FERRULE_MCP_TOKEN" in done.stderr


def test_our_client_sends_its_headers_and_keeps_images_and_unknown_outcomes(guarded, monkeypatch, caplog):
    monkeypatch.setenv("SERVER_TOKEN", TOKEN)
    with_key = {"url": guarded, "headers": {"Authorization": "Bearer ${SERVER_TOKEN}"}}
    with connect_sync(config(s=with_key, keyless={"url": guarded})) as tools:
        assert use(tools, "s__launch").result == "launched"
        assert len(use(tools, "s__picture").images[0].data) > 2_000_000
        assert use(tools, "s__stall").outcome == "unknown"
    assert "'keyless' is not available: HTTP 401" in caplog.text


def test_our_client_reads_on_with_its_own_tool():
    server = {"command": sys.executable, "args": [*SERVE, "--max-result-chars", "200"]}
    with connect_sync(config(s=server)) as tools:
        turns = (
            Call("a", "s__greet", json.dumps({"name": "x" * 600 + "!"})),
            call("read_result", call_id="a", offset=400),
        )
        cut, rest = scripted(tools, *turns, max_result_chars=500).run_sync("go").calls
    assert 'read_result with call_id="a"' in cut.result and rest.result == "x" * 207 + "!"
    assert "s__read_result" not in [each.name for each in tools]


def test_r19_over_http_a_crash_is_unknown_and_the_server_may_come_back():
    with serving() as url, connect_sync(config(s={"url": url})) as tools:
        call = use(tools, "s__crash")
        assert call.outcome == "unknown" and "went away" in call.result
        call = use(tools, "s__launch")
        assert call.outcome == "error" and call.result.startswith("Not run")
        with serving(port=urlsplit(url).port):
            assert use(tools, "s__greet", name="again").result == "Hello, again"
