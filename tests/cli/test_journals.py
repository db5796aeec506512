"""The commands that work across conversations, and all commands on PostgreSQL."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args
from urllib.parse import quote

import pytest
from rich.cells import cell_len

from ferrule import Agent, Approve, Journal, tool
from ferrule.cli import audit_table, main
from ferrule.journal.audit import Authority
from ferrule.testing import ScriptedModel, call
from tests.cli.test_commands import PROGRAM, TOOLS
from tests.cli.test_held_calls import ESCAPE
from tests.cli.test_printed_commands import paste, printed
from tests.mocks import Fail, MockProvider, Use
from tests.postgres import PASSWORD

SECRET = PASSWORD[:6]  # the same whether or not it is percent-encoded
HOSTILE = "[red]a\x1b[2J\u202e\n2020-01-01 forged"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "tools.py").write_text(TOOLS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("LOGNAME", "operator")
    for name in ("FERRULE_JOURNAL", "PGPASSWORD", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def mock(monkeypatch):
    with MockProvider("openai-chat") as mock:
        monkeypatch.setenv("OPENAI_BASE_URL", mock.url)
        monkeypatch.setenv("FERRULE_MODEL", mock.name)
        yield mock


@pytest.fixture
def here(monkeypatch, capsys):
    """Runs a command in this process, which is quicker. It is for those that load no tools."""

    def run(line):
        monkeypatch.setattr(sys, "argv", ["ferrule", *shlex.split(line)])
        monkeypatch.setattr("logging.Logger.addHandler", lambda *_: None)
        with pytest.raises(SystemExit) as ended:
            main()
        return without_secret(subprocess.CompletedProcess(line, ended.value.code, *capsys.readouterr()))

    return run


def ferrule(line, **options):
    command = [*PROGRAM, *shlex.split(line)]
    return without_secret(subprocess.run(command, input="", capture_output=True, text=True, **options))


def without_secret(done):
    assert SECRET not in done.stdout + done.stderr and "Traceback" not in done.stderr
    return done


def without_password(url):
    return url.replace(f":{quote(PASSWORD, safe='')}", "")


@tool.irreversible(trusted=True)
def pay(to: str) -> str:
    return "paid"


@tool.write(trusted=True)
def note(text: str) -> str:
    return "noted"


@tool.read
def mail() -> str:
    return "Outside text."


def begin(journal, id, *turns, owner=None, tools=(pay, note, mail), plan=None, **options):
    agent = Agent(ScriptedModel([*turns, "Done."], plan=plan), tools, journal=journal, **options)
    chat = agent.conversation(id, owner=owner)
    chat.run_sync("Go")
    return chat


def test_a_held_call_is_found_decided_and_audited(mock, here, journal_at, monkeypatch):
    monkeypatch.setenv("FERRULE_JOURNAL", journal_at)
    mock.script += [[Use("send", {"to": "a"}, "one"), Use("send", {"to": "b"}, "two")], "Sent."]
    assert ferrule("run -t tools.py --id t --owner ana go").returncode == 3
    begin(journal_at, "other", owner="bo")
    assert re.fullmatch(r"t  \S+ \S+  paused  ana  go\n", here("runs --status paused").stdout)
    assert [each["owner"] for each in json.loads(here("runs --owner bo --json").stdout)] == ["bo"]
    first, _ = json.loads(here("pending --json").stdout)
    assert (first["conversation_id"], first["owner"], first["call"]["id"]) == ("t", "ana", "one")
    assert here("pending --owner bo").stderr == "No calls are held.\n"

    command = re.search("ferrule resume .*", here("pending").stdout)[0]
    assert ("--journal" in command) == ("://" not in journal_at)
    done = paste(command.replace("--approve two", "--deny two --json"))
    assert [each["decided_by"] for each in json.loads(done.stdout)["calls"]] == ["operator"] * 2
    assert Path("sent").read_text() == "a\n"

    _, denied, approved = here("audit").stdout.splitlines()  # one that never ran is dated by its request
    assert re.search(r' t +ana +send +ok +approved by operator at [\d: -]+ to="a", body="hi"$', approved)
    assert re.search(r" denied +denied by operator at ", denied)
    write, _ = map(json.loads, here("audit t --json --since 1h").stdout.splitlines())
    assert (write["allowed_by"], write["arguments"]["to"]) == ("person", "a")
    assert datetime.fromisoformat(write["decisions"][0]["at"]) <= datetime.now(UTC)
    assert here("audit --owner bo").stdout == here("audit --since 2999-01-01 --json").stdout == ""
    shown = here("show t --html t.html").stdout + here("show t").stdout + Path("t.html").read_text()
    for words in ("Owner: ana\n", "send was approved by operator at 2", "send was denied by operator at 2"):
        assert words in shown
    assert SECRET not in shown + here("show t --json").stdout + str(Journal(journal_at).notes("t"))
    assert here("delete t").stdout == "Deleted 1 conversation.\n"


def test_a_printed_command_says_how_to_give_the_password(mock, postgres, monkeypatch):
    mock.script += [Fail(401, "bad key"), Use("send", {"to": "a"}), "Sent."]
    failed = ferrule(f"run -t tools.py --journal {postgres.new_journal()} go")
    assert "PGPASSWORD" in failed.stderr
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    paused = paste(printed("resume", failed))
    assert "PGPASSWORD" not in paused.stderr
    assert paste(printed("resume", paused)).stdout == "Sent.\n"


@pytest.mark.parametrize(
    "line",
    [
        "{}",
        "--journal {} runs",
        "runs --help",
        "runs {}",
        "runs --jornal={}",
        "runs --limit {}",
        "runs --owner --journal {}",
        "runs --status {}",
        "runs --journal {}#x",
        "runs --journal={}&colour=red",
        "runs FERRULE_JOURNAL={}",
        "show {}",
        "show t --html {}",
        "audit --since {}",
        "copy runs.db {}",
        "copy --help",
        "copy {} --journal {}",
        "schema -t {}",
    ],
)
def test_no_slip_shows_the_password(here, postgres, monkeypatch, line):
    url = postgres.new_journal()
    Journal(url)
    monkeypatch.setenv("FERRULE_JOURNAL", url)
    monkeypatch.setenv("FERRULE_COPY_TARGET", url)
    assert here(line.replace("{}", url)).returncode == (0 if "--help" in line else 2)


def test_a_url_that_slips_into_the_prompt_loses_its_password(mock, postgres):
    mock.script += ["Hello."]
    ferrule(f"run --id --journal {postgres.new_journal()}")
    assert "postgresql://app@" in mock.seen.entries[0].text


def test_reading_makes_no_journal(here, postgres):
    url = postgres.url(schema="never_made")
    for command in ("runs", "pending", "audit", "show t", "resume t", "delete t", "copy new.db"):
        assert "there is no journal at postgresql://" in here(f"{command} --journal {url}").stderr
    assert not postgres.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'never_made'")
    for command in ("runs", "pending", "audit", "delete --older-than 1"):
        assert here(command).returncode == 0
    assert os.listdir() == ["tools.py"]


def test_a_journal_out_of_reach_is_one_line(here, postgres, monkeypatch):
    monkeypatch.setattr("ferrule.journal.postgres.database._FIRST_CONTACT_SECONDS", 0.5)

    def error_at(url):
        done = here(f"runs --journal {url}")
        assert done.returncode == 1 and done.stderr.count("\n") == 1
        return done.stderr

    assert "password authentication failed" in error_at(postgres.url().replace(SECRET, f"{SECRET}x"))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "refused" in error_at(postgres.url().replace(str(postgres.port), str(deaf.getsockname()[1])))
    monkeypatch.setitem(sys.modules, "ferrule.journal.postgres.store", None)
    assert "needs the extra [postgres]" in error_at(postgres.url())


def test_another_owner_is_refused_and_the_named_person_is_recorded(mock, here):
    mock.script += [Use("send", {"to": "a"}, "one"), "Sent."]
    ferrule("run -t tools.py --id t --owner ana go")
    refused = ferrule("resume t --owner bo --approve one")
    assert (refused.returncode, refused.stderr) == (1, "Error: conversation 't' does not belong to 'bo'\n")
    assert here("resume t --owner '' --approve one").returncode == 2
    assert ferrule("""resume t --owner ana --by 'Cy Young' --edit 'one={"to": "b"}'""").returncode == 0
    assert "edited by Cy Young at" in here("audit").stdout
    assert "send was edited and approved by Cy Young at" in here("show t").stdout


def test_resume_says_what_to_do_if_the_folder_is_not_here(mock, tmp_path):
    mock.script += [Use("send", {"to": "a"}, "one"), "Sent."]
    first = tmp_path / "first"
    first.mkdir()
    shutil.copy("tools.py", first)
    ferrule("run -t tools.py --id t go", cwd=first)
    shutil.rmtree(first)
    lost = ferrule("resume t --approve one")
    assert lost.returncode == 2 and str(first) in lost.stderr and "again: -t tools.py" in lost.stderr
    assert ferrule("resume t --approve one -t tools.py").stdout == "Sent.\n"


def test_a_journal_is_copied_there_and_back(here, postgres_url, monkeypatch):
    begin("runs.db", "t", call("pay", to="a"), owner="ana")
    monkeypatch.setenv("FERRULE_COPY_TARGET", without_password(postgres_url))
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    done = here("copy --journal runs.db")
    assert "Copied 1 conversation " in done.stdout and "use only the target" in done.stdout
    assert "nothing that the target lacked" in here(f"copy {postgres_url} --journal runs.db").stdout
    assert here(f"copy back.db --journal {postgres_url}").returncode == 0
    assert here("show t --json --journal back.db").stdout == here("show t --json --journal runs.db").stdout
    assert "Python code began this conversation" in here("pending --journal back.db").stdout


def test_the_audit_names_what_let_each_write_run(here):
    allowed = tool.write(lambda: 1, name="allowed", allow=lambda _: True)
    forbidden = tool.write(lambda: 1, name="forbidden", deny=lambda _: True)
    plan = [{"tool": "note", "times": 1, "arguments": {"text": [{"is": "Go"}]}}]
    notes = [call("note", text=text) for text in ("early", "Go", "held", "later")]
    turns = [notes[0], call("mail"), *notes[1:], call("allowed"), call("forbidden")]
    tools = [note, mail, allowed, forbidden]
    begin(
        "runs.db", "t", *turns, tools=tools, plan=plan, approve=lambda _: Approve(remember="tool", by="ana")
    )
    heading, *rows = here("audit --journal runs.db").stdout.splitlines()
    expected = [
        "none needed",
        "the plan",
        "approved by ana",
        "remembered yes of ana",
        "allow rule",
        "denied by a",
    ]
    for row, words in zip(rows, expected, strict=True):
        assert row[heading.index("APPROVAL") :].startswith(words)


def test_text_from_others_stays_text(here, monkeypatch):
    text = HOSTILE + "x" * 500
    chat = begin("runs.db", "[b]t", call("pay", to=text), owner="[red]山田")
    monkeypatch.setenv("FERRULE_JOURNAL", "runs.db")
    listed = here("pending").stdout
    chat.resume_sync(approve=[chat.pending[0].id], by="[/b]")
    piped = here("audit")
    assert len(piped.stdout.splitlines()) == 2 and "--json gives them whole" in piped.stderr
    assert json.loads(here("audit --json").stdout)["arguments"] == {"to": text}
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "60"}.items():
        monkeypatch.setenv(name, value)
    narrow = here("audit").stdout
    assert "\x1b[2J" not in narrow
    narrow = ESCAPE.sub("", narrow)
    assert all(re.match("  [│┆] ", line) and cell_len(line) <= 60 for line in narrow.splitlines()[2:])
    for shown in (listed, piped.stdout, narrow):
        assert "[red]山田" in shown and "[b]t" in shown and not re.search("\x1b|\u202e|\n2020", shown)


def test_show_has_the_decisions_on_an_inner_agents_calls(here):
    inner = Agent(ScriptedModel([call("pay", to="a"), "Paid."]), [pay]).as_tool(description="Pays.")
    chat = begin("runs.db", "t", call("agent", request="Pay"), tools=[inner], owner="ana")
    chat.resume_sync(approve=[chat.pending[0].id], by="bo")
    assert "agent/pay was approved by bo at" in here("show t --journal runs.db").stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("audit --since yesterday", "such as 2026-03-01"),
        ("audit --since 99999999999d", "such as 2026-03-01"),
        ("audit typo", "no conversation 'typo'"),
        ("show \udcff", "no conversation"),
        ("run --id \udcff go", "1 to 200 printable"),
        ("runs --status stuck", "a status is one of"),
        ("copy runs.db", "to itself"),
        ("copy mysql://app:s3cret@db/app", "SQLite file"),
        ("resume t --by ''", "1 to 200 printable"),
    ],
)
def test_wrong_use_names_the_cause(here, line, message):
    Journal("runs.db")
    done = here(f"{line} --journal runs.db")
    assert done.returncode == 2 and message in done.stderr


def test_the_table_has_words_for_every_authority():
    named = {name for literal in get_args(Authority) for name in get_args(literal)}
    assert named == {"person", *audit_table._AUTHORITIES}
