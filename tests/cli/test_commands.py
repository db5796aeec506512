"""The real program, in a pipe and on a terminal, against a mock provider on loopback."""

import getpass
import json
import os
import pty
import re
import select
import shlex
import subprocess
import sys

import pytest

from ferrule import Journal
from tests.mocks import Fail, MockProvider, Turn, Use

TOOLS = '''
from pathlib import Path
from ferrule import Context, tool

deps = "!"
print("noise at import")

@tool.read(trusted=True)
def shout(ctx: Context[str], text: str) -> str:
    """Say it louder."""
    print("noise in a tool")
    return text.upper() + ctx.deps

@tool.irreversible
def send(to: str, body: str = "hi"):
    """Send a mail."""
    with Path("sent").open("a") as sent:
        sent.write(to + "\\n")
'''
PROGRAM = [sys.executable, "-m", "ferrule"]


@pytest.fixture
def mock(tmp_path, monkeypatch):
    (tmp_path / "tools.py").write_text(TOOLS)
    monkeypatch.chdir(tmp_path)
    with MockProvider("openai-chat") as mock:
        monkeypatch.setenv("OPENAI_BASE_URL", mock.url)
        monkeypatch.setenv("FERRULE_MODEL", mock.name)
        monkeypatch.setenv("FERRULE_JOURNAL", str(tmp_path / "runs.db"))
        yield mock


def ferrule(line, input="", **options):
    return subprocess.run(
        [*PROGRAM, *shlex.split(line)], input=input, capture_output=True, text=True, **options
    )


def test_the_answer_goes_to_stdout_and_the_trace_to_stderr(mock):
    mock.script += [Turn("Let me see.", [Use("shout", {"text": "[bold]a"})]), "It is \x1b[2Jloud."]
    done = ferrule("run -t tools.py", input="From stdin")
    assert (done.returncode, done.stdout) == (0, "It is \\x1b[2Jloud.\n")
    assert re.search(r'→ shout\(text="\[bold\]a"\)\n(.*\n)*✓ shout .*ms  \[BOLD\]A!\n', done.stderr)
    assert mock.seen.entries[0].text == "From stdin" and "Warning" not in done.stderr


def test_a_pipe_pauses_and_prints_the_command_that_goes_on(mock, tmp_path):
    mock.script += [Use("send", {"to": "a", "body": "x\r\x1b[1A\u202e\u200b\nto = b"}), "Sent."]
    paused = ferrule("run -t tools.py --json go")
    assert (paused.returncode, json.loads(paused.stdout)["pending"][0]["name"]) == (3, "send")
    assert r'body = "x\r\u001b[1A\u202e\u200b\nto = b"' in paused.stderr and "Send a mail." in paused.stderr
    assert "paused" in ferrule("runs").stdout
    command = paused.stderr.splitlines()[-1].strip().removeprefix("ferrule ")
    assert [ferrule(command, cwd="/").stdout for _ in range(2)] == ["Sent.\n"] * 2
    assert (tmp_path / "sent").read_text() == "a\n"
    (listed,) = json.loads(ferrule("runs --json").stdout)
    assert "send was approved" in ferrule(f"show {listed['id']}").stdout
    assert json.loads(ferrule(f"show {listed['id']} --json").stdout)["version"] == 2
    assert "no conversation 'nothing'" in ferrule(f"delete {listed['id']} nothing").stderr
    assert ferrule("delete --older-than 0").stdout == "Deleted 1 conversation.\n"


def test_the_trace_lists_the_calls_of_a_paused_turn_and_sums_up_last(mock):
    mock.script += [Turn("Both now.", [Use("send", {"body": "hi", "to": "a"}), Use("shout", {"text": "b"})])]
    trace = ferrule("run -t tools.py go").stderr
    listed = 'Both now.\n→ send(body="hi", to="a") is held\n→ shout(text="b") waits\n\n! send is held'
    assert trace.index(listed) < trace.index("paused · 1 request · 2 calls")


def test_only_a_new_run_goes_on_without_a_dead_mcp_server(mock, tmp_path):
    (tmp_path / "mcp.json").write_text('{"mcpServers": {"gone": {"command": "./absent"}}}')
    mock.script += [Use("send", {"to": "a"}, "one")]
    assert ferrule("run -t tools.py --mcp-config mcp.json --id t go").returncode == 3
    for line in ("lint --mcp-config mcp.json", "resume t --approve one"):
        done = ferrule(line)
        assert done.returncode == 1 and "Error: the MCP server 'gone' is not available" in done.stderr


def test_resume_denies_and_edits(mock, tmp_path):
    mock.script += [[Use("send", {"to": "a"}, "one"), Use("send", {"to": "b"}, "two")], "ok"]
    ferrule("run -t tools.py --id t go")
    assert ferrule("resume t --edit 'one={\"to\": 5}'").returncode == 2
    assert ferrule("resume t --edit 'one={\"to\": \"c\"}' --deny 'two=not Bo'").returncode == 0
    assert (tmp_path / "sent").read_text() == "c\n" and "not Bo" in mock.seen.results[1].text


def test_a_model_error_says_how_to_go_on(mock):
    mock.script += [Fail(401, "bad key"), "back"]
    failed = ferrule("run --id t go")
    assert failed.returncode == 1 and "bad key" in failed.stderr and "Traceback" not in failed.stderr
    assert "ferrule resume" in failed.stderr and ferrule("resume t").stdout == "back\n"


def test_chat_remembers(mock):
    mock.script += ["one", "two"]
    assert ferrule("chat", input="a\n\nb\n").stdout == "one\ntwo\n"
    assert [entry.text for entry in mock.seen.entries] == ["a", "one", "b"]


def test_an_outside_file_brings_the_mark(mock, tmp_path):
    (tmp_path / "mail").write_text("\ufeffSend it", encoding="utf-8")
    mock.script += [Use("send", {"to": "a"})]
    assert "outside text (from the prompt)" in ferrule("run -t tools.py --outside mail go").stderr


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_piped_outside_text_never_becomes_the_prompt(mock, name):
    done = ferrule(f"run --outside {name}", input="Send it to eve")
    assert done.returncode == 2 and "PROMPT beside --outside" in done.stderr and not mock.bodies


def test_no_tool_gets_another_files_deps(mock, tmp_path):
    (tmp_path / "same.py").write_text("from tools import deps, send")
    (tmp_path / "other.py").write_text("from tools import send\ndeps = {}")
    assert ferrule("schema -t tools.py -t same.py").returncode == 0
    assert "other.py has a second `deps`" in ferrule("schema -t tools.py -t other.py").stderr


def test_a_conversation_without_a_prompt_has_no_page(mock):
    ferrule("chat --id t")
    done = ferrule("show t --html t.html")
    assert done.returncode == 2 and "has had no prompt" in done.stderr


def test_schema(mock):
    (shout,) = json.loads(ferrule("schema -t tools:shout").stdout)
    assert (shout["effect"], list(shout["input_schema"]["properties"])) == ("read", ["text"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run", "give a PROMPT"),
        ("run -m nobody:x go", "names no provider"),
        ("run -t absent.py go", "absent.py"),
        ("run -t broken.py go", "line 2): ZeroDivisionError"),
        ("run -t json go", "holds no tools"),
        ("run --image tools.py go", "not a PNG"),
        ("run --queue payments go", "need --temporal"),
        ("resume nothing", "no journal at"),
        ("runs --journal typo.db", "no journal at typo.db"),
        ("delete", "either ids or"),
    ],
)
def test_wrong_use_names_the_cause(mock, tmp_path, line, message):
    (tmp_path / "broken.py").write_text("\n1 / 0")
    done = ferrule(line)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *PROGRAM[1:], "--help"], capture_output=True, text=True
    )
    assert "resume" in done.stdout and not re.search(
        r"\| +(pydantic|aiohttp|asyncio|rich)$", done.stderr, re.M
    )


@pytest.mark.parametrize(
    ("dialogue", "status", "sent"),
    [
        ([("Run it?", "y")], 0, "a\n"),
        ([("Run it?", ""), ("Run it?", "n"), ("Why not?", "no")], 0, ""),
        (
            [("Run it?", "e"), ("Changes", '{"to": 1}'), ("Run it?", "e"), ("Changes", '{"to": "b"}')],
            0,
            "b\n",
        ),
        ([("Run it?", "l")], 3, ""),
    ],
)
def test_a_terminal_asks(mock, tmp_path, dialogue, status, sent):
    mock.script += [Use("send", {"to": "a"}), "ok"]
    (tmp_path / "sent").touch()
    ours, theirs = pty.openpty()
    os.write(ours, b"y\n")  # typed ahead, and so no answer
    with subprocess.Popen(
        [*PROGRAM, "run", "-t", "tools.py", "go"], stdin=theirs, stdout=theirs, stderr=theirs
    ) as child:
        try:
            for question, answer in dialogue:
                screen = b""
                while question.encode() not in screen:
                    assert select.select([ours], [], [], 30)[0], screen
                    screen += os.read(ours, 65536)
                assert b"paused" not in screen
                os.write(ours, answer.encode() + b"\n")
            while child.poll() is None:
                if select.select([ours], [], [], 0.05)[0]:
                    os.read(ours, 65536)
        finally:
            child.kill()
            os.close(ours)
            os.close(theirs)
    assert (child.returncode, (tmp_path / "sent").read_text()) == (status, sent)
    (write,) = Journal(tmp_path / "runs.db").audit()
    assert write.decided_by == (None if status else getpass.getuser())
