import asyncio
import json
import logging
import os
import signal
import subprocess
import sys
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest

from ferrule import ToolError
from ferrule.mcp import connect, connect_sync
from ferrule.testing import Call
from tests.helpers import scripted
from tests.mcp.support import READ, WRITE, config, is_alive, listed, noted, raw, until, use

PNG = b64encode(b"\x89PNG\r\n\x1a\n0123").decode()
IMAGE = {"type": "image", "data": PNG, "mimeType": "image/png"}


def text(*texts):
    return [{"type": "text", "text": each} for each in texts]


def names(tools):
    return [tool.name for tool in tools]


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture(scope="module")
def tools():
    with connect_sync(config(s=raw(listed("read", READ), listed("write", WRITE)))) as tools:
        yield tools


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
def test_every_older_version_lists_all_pages_and_calls(version):
    server = raw(*(listed(f"t{n}", READ) for n in range(7)), page=3, version=version)
    with connect_sync(config(s=server)) as tools:
        assert names(tools) == [f"s__t{n}" for n in range(7)]
        assert json.loads(use(tools, "s__t6").result)["name"] == "t6"


@pytest.mark.parametrize("quirk", ["strict", "circle"])
def test_a_server_may_insist_on_the_handshake_or_page_in_a_circle(quirk, caplog):
    with connect_sync(config(s=raw(listed("a"), listed("b"), page=1, **{quirk: True}))) as tools:
        assert names(tools) == ["s__a", "s__b"]
    assert not [record for record in caplog.records if record.name == "ferrule.mcp"]


def test_effects_come_from_hints_with_cautious_defaults():
    hints = [None, {"idempotentHint": True}, WRITE, READ | {"destructiveHint": True, "openWorldHint": False}]
    with connect_sync(config(s=raw(*(listed(f"t{n}", each) for n, each in enumerate(hints))))) as tools:
        assert [(tool.effect, tool.idempotent, tool.approval.constant, tool.trusted) for tool in tools] == [
            ("irreversible", False, True, False),
            ("irreversible", True, True, False),
            ("write", False, False, False),
            ("read", True, False, False),
        ]


def test_a_warning_that_the_server_gave_is_not_repeated():
    said = "Pay.\n\nThis action cannot be undone."
    with connect_sync(config(s=raw(listed("pay") | {"description": said}))) as (pay,):
        assert pay.definition.description == said


def test_options_are_set_per_server_and_per_tool():
    settings = {
        "prefix": "my_",
        "timeout": 5,
        "targets": ["path"],
        "locks": ["file:{path}"],
        "tools": {"b": {"effect": "read", "name": "bee", "timeout": None}},
    }
    entry = {"ferrule": settings, "includeTools": ["a", "b", "c"], "disabledTools": ["c"]}
    server = raw(listed("a", path={}), listed("b"), listed("c"), listed("d"), entry=entry)
    with connect_sync(config(s=server)) as (a, b):
        assert (a.name, a.timeout, a.targets) == ("my_a", 5, [["path"]])
        assert a.lock_names({"path": "x"}) == ("file:x",)
        assert (b.name, b.effect, b.timeout, b.idempotent, b.targets) == ("bee", "read", None, True, [])


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"tools": {"sned": {"approval": True}}}, "no tool 'sned'; did you mean 'send'"),
        ({"tools": {"send": {"targets": ["too"]}}}, "the target 'too'"),
        ({"targets": ["too"]}, "no tool has the parameter that 'too' names"),
    ],
)
def test_options_that_fit_no_tool_are_refused_and_the_server_is_stopped(log, settings, said):
    server = raw(listed("send", to={}), log=log, entry={"ferrule": settings})
    with pytest.raises(ValueError, match=f"mcpServers.s.ferrule.*{said}"), connect_sync(config(s=server)):
        pass
    assert not any(map(is_alive, noted(log, "pid")))


def test_a_broken_tool_does_not_lose_the_others(caplog):
    broken = [
        listed("type", x={"type": "strnig"}),
        listed("ref", x={"$ref": "#/$defs/missing"}),
        {"name": "list", "inputSchema": {"type": "array"}},
        {"name": "none\x1b[2J"},
        None,
    ]
    lax = {"name": "lax", "inputSchema": {}, "outputSchema": {"type": "array"}}
    with connect_sync(config(s=raw(*broken, lax, listed("fine")))) as tools:
        assert names(tools) == ["s__lax", "s__fine"]
    assert caplog.text.count("left out the tool") == len(broken)
    assert all(message.isprintable() for message in caplog.messages)


@pytest.mark.parametrize(
    ("content", "structured", "expected"),
    [
        (text("one", "two"), None, "one\ntwo"),
        (text("plain"), {"content": "plain"}, "plain"),
        (text("3"), {"result": 3}, "3"),
        (text('{\n "a": 1\n}'), {"a": 1}, '{"a":1}'),
        (text("1", "2"), {"result": [1, 2]}, "[1,2]"),
        ([], {"a": 1}, '{"a":1}'),
        (text("Found one."), {"a": 1}, '{"_content":"Found one.","a":1}'),
        ([IMAGE], {"content": [IMAGE]}, "[image 1]"),
        ([*text("See:"), IMAGE], None, '["See:","[image 1]"]'),
        ([{"type": "resource", "resource": {"uri": "a://b", "text": "held"}}], None, "[a://b]\nheld"),
        ([{"type": "resource_link", "uri": "a://b", "name": "b"}], None, "[b](a://b)"),
    ],
)
def test_a_result_says_everything_once(tools, content, structured, expected):
    result = {"content": content} | ({"structuredContent": structured} if structured else {})
    call = use(tools, "s__read", reply={"result": result})
    assert (call.outcome, call.result, len(call.images)) == ("ok", expected, content.count(IMAGE))


def test_media_that_no_model_takes_is_named_and_not_spelt_out(tools):
    sound = {"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"}
    call = use(tools, "s__read", reply={"result": {"content": [sound]}})
    assert call.outcome == "ok" and call.result.startswith("[audio/wav cannot be shown")


def test_fields_filter_a_structured_result_and_its_prose(tools):
    result = {"content": text("b is private"), "structuredContent": {"a": 1, "b": "private"}}
    assert use([tools[0].replace(fields=["a"])], "s__read", reply={"result": result}).result == '{"a":1}'


@pytest.mark.parametrize(
    ("reply", "outcome", "said"),
    [
        ({"result": {"content": text("no such city"), "isError": True}}, "error", "no such city"),
        ({"error": {"code": -32602, "message": "bad city"}}, "error", "bad city"),
        ({"error": {"code": -32000, "message": "proxy lost it"}}, "unknown", "proxy lost it"),
        ({"result": {"content": "not a list"}}, "unknown", "no usable answer"),
    ],
)
def test_failures_reach_the_model(tools, reply, outcome, said):
    call = use(tools, "s__write", reply=reply)
    assert call.outcome == outcome and said in call.result


def test_results_are_outside_text(tools):
    run = scripted(tools, [Call("a", "s__read", "{}")], [Call("b", "s__write", "{}")]).run_sync("go")
    assert run.status == "paused" and run.pending[0].holds == ("guard",)


def test_any_parameter_name_and_null_reach_the_server(tools):
    arguments = {"ctx": 1, "self": 2, "arguments": None, "name": "x"}
    assert json.loads(use(tools, "s__read", **arguments).result)["arguments"] == arguments


async def test_tools_work_from_any_loop_and_thread_until_closed():
    async with connect(config(s=raw(listed("t", READ)))) as [tool]:
        with ThreadPoolExecutor(8) as pool:  # this blocks the very loop that connected
            replies = list(pool.map(lambda n: asyncio.run(tool(n=n)), range(16)))
        replies += [use([tool], "s__t", n=16).result, await tool(n=17)]
    assert [json.loads(reply)["arguments"]["n"] for reply in replies] == list(range(18))
    with pytest.raises(ToolError, match="closed"):
        await tool()


def test_dead_and_slow_servers_do_not_stop_the_others(caplog):
    servers = config(
        missing={"command": "no-such-program"},
        dying={"command": sys.executable, "args": ["-c", "raise SystemExit('no licence')"]},
        slow={"command": "sh", "args": ["-c", "cat >/dev/null"], "ferrule": {"connect_timeout": 0.2}},
        fine=raw(listed("t")),
    )
    with connect_sync(servers) as tools:
        assert names(tools) == ["fine__t"]
    warnings = [record for record in caplog.records if record.name == "ferrule.mcp"]
    dying, missing, slow = sorted(record.getMessage() for record in warnings)
    assert {record.levelno for record in warnings} == {logging.WARNING}
    assert "no licence" in dying and "no-such-program" in missing and "within 0.2 s" in slow


def test_a_timeout_cancels_the_call_and_keeps_the_connection(log):
    with connect_sync(config(s=raw(listed("t", WRITE), log=log))) as tools:
        assert use([tools[0].replace(timeout=0.2)], "s__t", hang=True).outcome == "unknown"
        until(lambda: noted(log, "cancelled"))
        assert use(tools, "s__t").outcome == "ok" and len(noted(log, "pid")) == 1


async def test_r18_servers_close_out_of_order_and_from_another_task(log):
    first, second = (connect(config(s=raw(listed("t", READ), log=log))) for _ in range(2))
    [one], [other] = await first.__aenter__(), await second.__aenter__()
    hanging = asyncio.create_task(one(hang=True))
    await asyncio.to_thread(until, lambda: noted(log, "call"))
    await asyncio.create_task(first.__aexit__(None, None, None))
    with pytest.raises(ConnectionError):
        await hanging
    assert await other()
    await asyncio.create_task(second.__aexit__(None, None, None))
    assert list(map(is_alive, noted(log, "pid"))) == [False, False]


async def test_r18_a_cancel_while_connecting_leaves_no_child(log):
    deaf = {"command": "sh", "args": ["-c", f"echo $$ > {log}; exec sleep 60"]}
    connecting = asyncio.create_task(connect(config(s=deaf)).__aenter__())
    await asyncio.to_thread(until, lambda: log.exists() and log.read_text())
    connecting.cancel()
    await asyncio.wait([connecting])
    assert connecting.cancelled() and not is_alive(int(log.read_text()))


def test_r18_a_program_that_never_closes_exits_quietly_with_no_child(log):
    servers = config(s=raw(listed("t"), log=log))
    script = f"import ferrule; kept = ferrule.mcp.connect_sync({servers!r}).__enter__()"
    done = subprocess.run([sys.executable, "-W", "error", "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "") and not is_alive(*noted(log, "pid"))


@pytest.mark.parametrize(
    ("hints", "outcome"), [(WRITE, "unknown"), (WRITE | {"idempotentHint": True}, "unknown"), (READ, "error")]
)
def test_r19_a_server_that_exits_in_mid_call_gets_no_resend(log, hints, outcome, caplog, capfd):
    server = raw(listed("t", hints), log=log, entry={"env": {"API_KEY": "hunter2hunter2"}})
    with connect_sync(config(s=server)) as tools:
        call = use(tools, "s__t", exit=True)
        assert call.outcome == outcome and "went away in mid-call" in call.result
        assert noted(log, "call") == ["t"]
        assert use(tools, "s__t").outcome == "ok"
    assert r"\x1b[2Jdying with [secret]" in caplog.text
    assert "\x1b" not in capfd.readouterr().err


def test_a_server_that_died_while_idle_is_started_again(log):
    with connect_sync(config(s=raw(listed("t", WRITE), log=log), other=raw(listed("t", READ)))) as tools:
        [pid] = noted(log, "pid")
        os.kill(pid, signal.SIGKILL)
        until(lambda: not is_alive(pid))
        assert [use(tools, name).outcome for name in ("other__t", "s__t")] == ["ok", "ok"]


def test_r20_names_are_legal_and_stable_and_each_server_gets_its_own_back():
    originals = ["search", "x.y" * 23 + "1", "x.y" * 23 + "2", "a.b", "a_b"]
    one, two = (raw(*(listed(n, READ) for n in originals), entry={"env": {"TAG": tag}}) for tag in "12")
    with connect_sync(config(one=one, two=two)) as tools:
        heard = [json.loads(use(tools, tool.name).result) for tool in tools]
    assert [(each["tag"], each["name"]) for each in heard] == [(tag, n) for tag in "12" for n in originals]
    assert all(name.isidentifier() and len(name) <= 64 for name in names(tools))
    with connect_sync(config(two=two, one={"command": "no-such-program"})) as fewer:
        assert names(fewer) == names(tools)[len(originals) :]


def test_built_in_names_stay_free():
    with connect_sync(config(s=raw(listed("read_result", READ), entry={"ferrule": {"prefix": ""}}))) as tools:
        assert json.loads(use(tools, tools[0].name).result)["name"] == "read_result"
