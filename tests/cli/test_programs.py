"""How programs look, and how their held calls are decided, in a pipe and on a terminal."""

import io
import json
import re
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from rich.console import Console

from ferrule import Agent, Journal, ToolCall, tool
from ferrule.cli.audit_table import print_writes
from ferrule.cli.programs import print_code, programs_behind
from ferrule.cli.trace import Trace
from ferrule.runtime.as_json import event_as_json
from ferrule.testing import ScriptedModel, call
from tests.cli.test_commands import ferrule
from tests.cli.test_held_calls import on_a_terminal
from tests.mocks import MockProvider, Use

pytest.importorskip("pydantic_monty")

TOOLS = '''
from pathlib import Path
from ferrule import Context, ToolError, tool

@tool.read(trusted=True)
def look_up(ctx: Context, n: int) -> int:
    """Look a row up."""
    ctx.progress("looking")
    if n == 650:
        raise ToolError("Row 650 is \\x1b[2J gone.")
    return n

@tool.irreversible
def refund(n: int) -> None:
    """Refund a row."""
    with Path("refunds").open("a") as refunds:
        refunds.write(f"{n}\\n")
'''
CODE = """\
import asyncio
async def tried(n: int):  # [bold]
    try:
        return await look_up(n=n)
    except RuntimeError:
        return None
await asyncio.gather(*[tried(n) for n in range(700)])
await asyncio.gather(*[refund(n=n) for n in range(300)])
print("all refunded")
"""
CODE_LINE = "  │ async def tried(n: int):  # [bold]\n"


@pytest.fixture
def mock(tmp_path, monkeypatch):
    (tmp_path / "tools.py").write_text(TOOLS)
    (tmp_path / "refunds").touch()
    monkeypatch.chdir(tmp_path)
    with MockProvider("openai-chat") as mock:
        monkeypatch.setenv("OPENAI_BASE_URL", mock.url)
        monkeypatch.setenv("FERRULE_MODEL", mock.name)
        monkeypatch.setenv("FERRULE_JOURNAL", str(tmp_path / "runs.db"))
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.delenv("COLUMNS", raising=False)
        mock.script += [Use("run_code", {"code": CODE}), "Done."]
        yield mock


def refunded(folder):
    return sorted(map(int, (folder / "refunds").read_text().split()))


def test_a_thousand_calls_are_counted_and_one_flag_decides_the_held_ones(mock, tmp_path):
    paused = ferrule("run -t tools.py --programs --id job --json go")
    trace = paused.stderr
    assert paused.returncode == 3 and len(trace.splitlines()) < 70
    assert CODE_LINE in trace and "Σ look_up: 699 ok, 1 failed\n  Σ refund: 300 held\n" in trace
    assert re.search(r"✗ look_up\(n=650\) .*Row 650 is \\x1b\[2J gone", trace) and "\x1b" not in trace
    (program,) = json.loads(paused.stdout)["calls"]
    assert (program["arguments"]["code"], len(program["calls"])) == (CODE, 1000)

    listed = ferrule("pending").stdout
    assert listed.count(CODE_LINE) == 1 and "refund is held, 300 calls" in listed
    assert [each["program"] for each in json.loads(ferrule("pending --json").stdout)] == [CODE] * 300
    assert "\n    299\n" in ferrule("show job").stdout

    (flag,) = re.findall(r"--approve \S+", trace)
    done = ferrule(f"resume job {flag} --by bo")
    assert (done.stdout, refunded(tmp_path)) == ("Done.\n", list(range(300)))
    assert "Σ refund: 300 ok" in done.stderr and "1,001 calls" in done.stderr

    shown = ferrule("show job").stdout
    assert CODE_LINE in shown and "✗ look_up(n=650)" in shown and len(shown.splitlines()) < 40
    assert "run_code/refund was approved by bo" in shown
    assert len(re.findall(r"^  [✓✗] ", ferrule("show job --all").stdout, re.MULTILINE)) == 1000
    audit = ferrule("audit job")
    assert audit.stdout.count("run_code/refund") == 300 and CODE_LINE in audit.stderr


def test_a_terminal_shows_every_held_call_and_asks_once(mock, tmp_path):
    status, screen = on_a_terminal([("Run all 300?", "y")], options=["--programs"])
    assert (status, refunded(tmp_path)) == (0, list(range(300)))
    assert all(f"\n    {n}\n" in screen for n in range(300))
    assert screen.count(CODE_LINE) == 1 and "run_code goes on" in screen


def test_a_program_that_python_began_is_resumed_with_programs_on(mock, tmp_path):
    refund = tool.irreversible(lambda n: None, name="refund")
    model = ScriptedModel([call("run_code", code="await refund(n=7)")])
    agent = Agent(model, [refund], programs=True, journal=tmp_path / "runs.db")
    (held,) = agent.conversation("job").run_sync("go").pending
    del mock.script[0]
    done = ferrule(f"resume job -m {mock.name} -t tools.py --approve {held.id}")
    assert (done.stdout, refunded(tmp_path)) == ("Done.\n", [7]), done.stderr


def test_a_missing_extra_is_one_line(mock):
    without = "import sys; sys.modules['pydantic_monty'] = None; from ferrule.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", without, "run", "--programs", "go"], capture_output=True, text=True
    )
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "needs the extra [programs]" in line


def test_on_temporal_the_option_is_the_workers(mock):
    pytest.importorskip("temporalio")
    refused = ferrule(f"run --temporal {urlsplit(mock.url).netloc} --programs go")
    assert refused.returncode == 2 and "give --programs to `ferrule worker`" in refused.stderr


def test_like_failures_are_counted_but_each_unknown_outcome_is_listed():
    ends = [("denied", "No.")] * 50 + [("unknown", "Timed out.")] * 5 + [("error", f"E{n}") for n in range(5)]
    calls = tuple(ToolCall(f"p/{n}", "pay", {"n": n}, text, end) for n, (end, text) in enumerate(ends))
    console = Console(file=io.StringIO())
    Trace(console).ended(ToolCall("p", "run_code", {"code": ""}, "Done.", "ok", calls=calls))
    shown = console.file.getvalue()
    assert [shown.count(f"{symbol} pay(") for symbol in "–?✗"] == [3, 5, 5]
    assert "Σ pay: 5 failed, 5 of unknown outcome, 50 denied" in shown


def test_code_cannot_act_on_the_terminal_or_begin_a_line():
    console = Console(file=io.StringIO(), width=40, force_terminal=True, color_system=None)
    print_code(console, "a = 1  # \x1b[2J\u202e\u200b\rb\n" + "x" * 50 + "\n" * 9 + "y", most_lines=3)
    assert console.file.getvalue().splitlines() == [
        r"  │ a = 1  # \x1b[2J\u202e\u200b\rb",
        "  │ " + "x" * 36,
        "  ┆ " + "x" * 14,
        "  … and 9 more lines, which `ferrule show` prints",
    ]


async def test_a_stream_gives_each_call_once_and_an_audit_folds_on_a_terminal(tmp_path, monkeypatch, capsys):
    note = tool.write(lambda n: None, name="note")
    model = ScriptedModel([call("run_code", code="for n in range(20):\n    await note(n=n)"), "Done."])
    agent = Agent(model, [note], programs=True, journal=tmp_path / "runs.db")
    async with agent.stream("go") as stream:
        events = [event_as_json(event) async for event in stream]
    ends = [each for each in events if each["type"] == "call_end"]
    assert len(ends) == 21 and "calls" not in ends[-1] and len(events[-1]["calls"][0]["calls"]) == 20

    journal = Journal(tmp_path / "runs.db")
    writes = list(journal.audit())
    programs = programs_behind(journal, [(each.conversation_id, each.call_id) for each in writes])
    monkeypatch.setattr(Console, "is_terminal", True)
    print_writes(writes, programs, with_code=False)
    table = capsys.readouterr().out
    assert table.count("run_code/note") == 1 and "20 calls, the first with n=0" in table
