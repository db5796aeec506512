"""Each command that ferrule prints for the user, pasted into a real shell in another folder."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule.cli.shell import quote
from ferrule.cli.terminal import visible
from tests.mocks import Fail, MockProvider, Use

PROGRAM = [sys.executable, "-m", "ferrule"]
TOOLS = '''
import time
from pathlib import Path
from ferrule import tool

@tool.irreversible
def send(to: str):
    """Send a mail."""
    with Path("sent").open("a") as sent:
        sent.write(to)

@tool.read
def wait():
    """Wait for the file `go`."""
    Path("waiting").touch()
    while not Path("go").exists():
        time.sleep(0.05)
'''
ODD = """-a b'c"d=e#f/$HOME `x` *;é"""


@pytest.fixture
def mock(tmp_path, monkeypatch):
    (tmp_path / "tools.py").write_text(TOOLS)
    monkeypatch.chdir(tmp_path)
    with MockProvider("openai-chat") as mock:
        monkeypatch.setenv("OPENAI_BASE_URL", mock.url)
        monkeypatch.setenv("FERRULE_MODEL", mock.name)
        monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
        monkeypatch.delenv("FERRULE_JOURNAL", raising=False)
        yield mock


def ferrule(*words):
    return subprocess.run([*PROGRAM, *words], input="", capture_output=True, text=True)


def paste(command):
    script = f'ferrule() {{ "$0" -m ferrule "$@"; }}\n{command}'
    shell = ["sh", "-c", script, sys.executable]
    return subprocess.run(shell, cwd="/", input="", capture_output=True, text=True)


def printed(name, done):
    return done.stderr[done.stderr.index(f"ferrule {name} ") :]


@pytest.mark.parametrize(
    ("conversation_id", "call_id", "journal"),
    [
        ("-x", "-y", "-runs.db"),
        ("--", "--help", "tab\t, escape\x1b and\r\nbreak.db"),
        (ODD, "a=b#2/c 'd'", """it's "a=b" #1.db"""),
        ("#1 = ~ ", "call_1", "runs.db"),
    ],
)
def test_the_command_after_a_pause(mock, conversation_id, call_id, journal):
    mock.script += [[Use("send", {"to": "a"}, call_id), Use("send", {"to": "b"})], "Sent."]
    paused = ferrule("run", "-t", "tools.py", f"--id={conversation_id}", f"--journal={journal}", "go")
    done = paste(printed("resume", paused))
    assert (done.stdout, Path("sent").read_text()) == ("Sent.\n", "ab"), done.stderr


def test_a_call_can_be_denied_by_its_printed_id_whatever_the_model_named_it(mock):
    mock.script += [Use("send", {"to": "a"}, "-a=b"), "Not sent."]
    (held,) = json.loads(ferrule("run", "-t", "tools.py", "--id=t", "--json", "go").stdout)["pending"]
    assert ferrule("resume", "t", "--deny", f"{held['id']}=x=y").stdout == "Not sent.\n"
    assert "x=y" in mock.seen.results[0].text


def test_the_command_after_a_model_error(mock):
    mock.script += [Fail(401, "bad key"), "Back."]
    assert paste(printed("resume", ferrule("run", f"--id={ODD}", "go"))).stdout == "Back.\n"


def test_the_command_after_an_unknown_id_lists_the_same_journal(mock):
    mock.script += ["Hello."]
    ferrule("run", "--id=known", "--journal=my runs.db", "go")
    command = re.search("see `(.*)`", ferrule("show", "typo", "--journal=my runs.db").stderr)[1]
    assert paste(command).stdout.startswith("known ")


def test_the_commands_for_a_run_on_temporal(mock, temporal):
    mock.script += [Use("wait"), Use("send", {"to": "a"}, "-y"), Use("send", {"to": "b"})]
    queue = os.urandom(8).hex()
    Path("-the store").mkdir()
    where = ["--temporal", temporal, "--queue", queue, "--store=-the store"]
    run = [*PROGRAM, "run", *where, f"--id={ODD}{queue}", "go"]
    with subprocess.Popen([*PROGRAM, "worker", *where, "-t", "tools.py"]) as worker:
        try:
            with subprocess.Popen(run, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as client:
                while not Path("waiting").exists() and client.poll() is None:
                    time.sleep(0.05)
                client.send_signal(signal.SIGINT)
                follow, cancel = re.findall(r"(?m)^  (ferrule .*)", client.communicate()[1])
            Path("go").touch()
            paused_again = paste(
                printed("resume", paste(follow)).replace("resume", "resume --json --by bo", 1)
            )
            assert json.loads(paused_again.stdout)["calls"][1]["decided_by"] == "bo"
            assert "on Temporal has no owner" in ferrule("run", *where, "--owner=ana", "go").stderr
            assert (paused_again.returncode, Path("sent").read_text()) == (3, "a")
            assert paste(cancel).returncode == 0
            assert "cancelled" in paste(follow).stderr
        finally:
            worker.kill()


@settings(max_examples=60)
@given(st.lists(st.binary().filter(lambda data: b"\0" not in data) | st.just(ODD.encode()), min_size=1))
def test_a_shell_reads_back_whatever_is_quoted_and_printed(values):
    line = visible(" ".join(quote(os.fsdecode(value)) for value in values))
    output = subprocess.check_output(["sh", "-c", f"printf '%s\\0' {line}"])
    assert output.split(b"\0")[:-1] == values
