import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrule.mcp.config import read_config
from tests.mcp.support import config

PLAIN = config(a={"command": "café", "args": ["x"]})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "mcp.json"
    path.write_text(json.dumps(PLAIN, ensure_ascii=False, indent=2), encoding, newline="\r\n")
    [server] = read_config(path)
    assert (server.name, server.command, server.args) == ("a", "café", ["x"])


def test_both_lists_of_dropped_tools_count():
    [server] = read_config(config(a={"command": "x", "excludeTools": ["move"], "disabledTools": ["wipe"]}))
    assert server.exclude == ["move", "wipe"]


def test_other_programs_keys_pass_and_switched_off_servers_are_not_read():
    servers = {
        "on": {
            "command": "x",
            "args": [8080],
            "env": None,
            "timeout": 60000,
            "tools": ["*"],
            "type": "stdio",
        },
        "off": {"command": "${NOT_SET}", "disabled": True},
        "also off": {"enabled": False},
    }
    [server] = read_config({"servers": servers, "inputs": []})
    assert (server.name, server.args, server.ferrule.options) == ("on", ["8080"], {})


def test_variables_are_expanded_once(monkeypatch):
    monkeypatch.setenv("ONE", "${TWO}")
    monkeypatch.setenv("EMPTY", "")
    arguments = ["a${ONE}b", "${env:ONE}", "${NOT_SET:-else}", "${EMPTY:-else}", "${EMPTY}", "$ONE"]
    [server] = read_config(config(a={"command": "x", "args": arguments}))
    assert server.args == ["a${TWO}b", "${TWO}", "else", "else", "", "$ONE"]


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("npx", "a: a server is an object"),
        ({}, "a: a server needs either"),
        ({"command": "x", "url": "http://localhost"}, "a: a server needs either"),
        ({"url": "localhost:1"}, "a: the `url` must begin"),
        ({"command": "x", "args": "hunter2"}, "a.args: Input should be a valid list"),
        ({"command": "x", "env": {"K": "${NOT_SET}"}}, "a.env.K: the variable NOT_SET is not set"),
        ({"command": "x", "env": {"K": "${input:key}"}}, "cannot prompt"),
        ({"url": "http://localhost", "headers": {"K": "hunter2\nX: y"}}, "a.headers.K: a header must be"),
        ({"command": "x", "disabled": "perhaps"}, "a.disabled"),
        ({"command": "x", "approval": True}, '`approval` belongs in the server\'s "ferrule"'),
        ({"command": "x", "ferrule": {"aproval": True}}, "a.ferrule: there is no option 'aproval'"),
        ({"command": "x", "ferrule": {"tools": {"t": {"effect": "safe"}}}}, "a.ferrule.tools.t: the effect"),
    ],
)
def test_a_bad_entry_is_named_with_its_file_place_and_cause(tmp_path, entry, said):
    path = tmp_path / "mcp.json"
    path.write_text(json.dumps(config(a=entry)))
    with pytest.raises(ValueError) as caught:
        read_config(path)
    assert str(caught.value).startswith(f"{path}: mcpServers.a")
    assert said in str(caught.value) and "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "No such file"),
        (b'{\n"mcpServers": {},\n}', "line [23], column"),
        (b'{"mcpServers": {"a": {}, "a": {}}}', "'a' twice"),
        (b'{"mcpServers": "caf\xe9"}', "not UTF-8"),
        (rb'{"mcpServers": {"a": {"command": "C:\Users"}}}', "a backslash is written twice"),
        ('{"mcpServers": {“a”: {}}}'.encode(), "straight double quotes"),
        (b"[]", "expected one object of servers"),
        pytest.param(b"[" * 100_000, "nested more than", id="deep"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, said):
    path = tmp_path / "mcp.json"
    if content:
        path.write_bytes(content)
    with pytest.raises(ValueError, match=f"mcp.json[:,].*{said}"):
        read_config(path)


KEYS = st.sampled_from(["command", "args", "env", "url", "headers", "ferrule", "tools", "name", "effect"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("a${}:-"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_entry_is_read_or_refused_by_name(entry):
    try:
        [server] = read_config(config(a={"command": "x"} | entry))
    except ValueError as error:
        assert str(error).startswith("the MCP config: mcpServers.a")
    else:
        assert server.name == "a"


@pytest.mark.parametrize(
    "code",
    [
        "ferrule.mcp.connect_sync({'mcpServers': {}}).__enter__()",
        "sys.argv[1:] = ['serve', '-t', 'x.py']; from ferrule.cli import main; main()",
    ],
)
def test_a_missing_extra_is_named(code):
    script = f"import sys, ferrule; sys.modules['mcp'] = None; {code}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 1 and "Error: MCP needs the extra [mcp]" in done.stderr
