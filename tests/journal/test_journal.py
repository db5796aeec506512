import asyncio
import json
import sqlite3
import stat
import time
from contextlib import closing
from datetime import timedelta
from itertools import takewhile

import pytest

from ferrule import Agent, BusyError, Image, Journal, JournalError, ModelError, Outside, tool
from ferrule.core.records import Result, Started
from ferrule.journal import codec
from ferrule.journal.sqlite import schema
from ferrule.testing import Call, Reply, ScriptedModel, call
from tests.helpers import outcomes, scripted

PAY = Call("p", "pay", "{}")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "deep" / "runs.db"


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    return tool.irreversible(lambda: paid.append(1), name="pay")


def sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def test_an_id_needs_a_journal():
    with pytest.raises(ValueError, match="journal="):
        scripted([]).conversation("ticket")


def test_only_the_owner_can_read_it(path):
    scripted([], journal=path).run_sync("go")
    assert {stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()} == {0o600}


def test_intent_is_on_disk_before_a_write_and_its_result_before_the_next_request(path):
    def last_stored():
        return Journal(path).read("t")[-1][1]

    save = tool.write(lambda: isinstance(last_stored(), Started), name="save")
    agent = scripted([save], call("save"), lambda _: str(isinstance(last_stored(), Result)), journal=path)
    run = agent.conversation("t").run_sync("go")
    assert (run.calls[0].result, run.output) == ("true", "True")


def test_everything_comes_back_from_the_journal_and_from_a_dump(path, pay):
    image = Image(b"GIF89a\xff")
    look = tool.read(lambda: ["x" * 500, image], name="look")
    reply = Reply(
        "é\ud800", (call("look"), call("nope")), origin="p", native=[{"signature": "s", "n": 2**70}]
    )
    agent = scripted([look, pay], reply, PAY, journal=path, max_result_chars=200)
    chat = agent.conversation("t")
    chat.run_sync(["go", image, Outside("mail")])
    for again in (agent.conversation("t"), scripted([look, pay]).load(chat.dump())):
        assert again.history[1:] == chat.history[1:] and vars(again.history[0]) == vars(chat.history[0])
        assert again.pending == chat.pending and again.pending[0].holds == ("approval", "guard")


def test_a_reopened_conversation_follows_its_agents_system_text_and_tools(path, pay):
    scripted([], system="Monday", journal=path).conversation("t").run_sync("one")
    for system, tools, stale in (("Monday", [], 0), ("Tuesday", [], 4), ("Tuesday", [pay], 6)):
        agent = scripted(tools, system=system, journal=path)
        agent.conversation("t").run_sync("more")
        (request,) = agent.model.requests
        assert request.setup.system.endswith(system) and request.stale == stale
    assert request.setup.tools[0].name == "pay"


def test_r13_two_handles_on_one_conversation_approve_once(path, pay, paid):
    agent = scripted([pay], PAY, journal=path)
    one, two = agent.conversation("t"), agent.conversation("t")
    one.run_sync("go")
    assert [held.id for held in two.pending] == ["p"]
    assert [chat.resume_sync(approve=["p"]).output for chat in (one, two)] == ["done", "done"]
    assert paid == [1]


async def test_one_driver_at_a_time(path):
    release, asked = asyncio.Event(), asyncio.Event()

    async def slow(_):
        asked.set()
        await release.wait()
        return "late"

    agent = Agent(ScriptedModel(slow), journal=path)
    first = asyncio.create_task(agent.conversation("t").run("one"))
    await asked.wait()
    with pytest.raises(BusyError):
        await agent.conversation("t").run("two")
    with pytest.raises(BusyError):
        agent.journal.delete("t")
    assert agent.journal.conversations()[0].status == "running"
    release.set()
    await first


def test_a_dumps_held_calls_are_approved_only_through_a_journal_and_once(path, pay, paid):
    text = scripted([pay], PAY).run_sync("go").conversation.dump()
    for agent, decisions in ((scripted([pay]), {"approve": ["p"]}), (scripted([pay], approve=bool), {})):
        with pytest.raises(ValueError, match="only through a journal"):
            agent.load(text).resume_sync(**decisions)
    assert outcomes(scripted([pay]).load(text).resume_sync(deny=["p"]).calls) == ["denied"] and not paid
    for _ in range(2):
        assert scripted([pay], journal=path).load(text).resume_sync(approve=["p"]).output == "done"
    assert paid == [1]


def test_a_dump_that_disagrees_with_the_journal_is_refused(path):
    agent = scripted([], journal=path)
    text = agent.run_sync("first").conversation.dump()
    with pytest.raises(JournalError, match="different histories"):
        agent.load(text.replace("first", "other"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda dump: "{", "EOF"),
        (lambda dump: "[]", "not made by"),
        (lambda dump: dump | {"version": 99}, "version 99.*upgrade"),
        (lambda dump: dump | {"records": [{"Spell": {}}]}, "no known kind"),
        (lambda dump: dump | {"records": [{"Reply": {"text": 5}}]}, "Reply.*text"),
        (lambda dump: dump | {"records": [{"Started": {"call_id": "z"}}]}, "not open"),
    ],
)
def test_a_bad_dump_names_the_cause(change, message):
    changed = change(json.loads(scripted([]).run_sync("go").conversation.dump()))
    with pytest.raises(ValueError, match=message):
        scripted([]).load(changed if isinstance(changed, str) else json.dumps(changed))


def test_bad_files_are_refused_and_left_alone(tmp_path):
    junk, foreign, newer = (tmp_path / name for name in ("junk", "foreign", "newer"))
    junk.write_text("not a database " * 100)
    for file in (foreign, newer):
        sql(file, "CREATE TABLE t (x)")
    sql(newer, f"PRAGMA application_id = {int.from_bytes(b'ferr')}")
    sql(newer, f"PRAGMA user_version = {schema.FILE_FORMAT + 1}")
    for file, message in ((junk, "corrupt"), (foreign, "another program"), (newer, "upgrade")):
        before = file.read_bytes()
        with pytest.raises(JournalError, match=message):
            scripted([], journal=file)
        assert file.read_bytes() == before


@pytest.mark.parametrize(
    "damage", ["UPDATE records SET body = '{' WHERE position = 1", "DELETE FROM records WHERE position = 1"]
)
def test_a_damaged_conversation_is_reported(path, damage):
    agent = scripted([], journal=path)
    agent.conversation("t").run_sync("go")
    sql(path, damage)
    with pytest.raises(JournalError, match=r"'t'.*corrupt"):
        agent.conversation("t")


@pytest.mark.parametrize(("refused", "ran", "outcome"), [("Started", 0, "not_run"), ("Result", 1, "ok")])
def test_no_write_runs_unrecorded_and_nothing_is_lost(path, pay, paid, refused, ran, outcome):
    chat = scripted([pay.replace(approval=False)], PAY, journal=path).conversation("t")
    fail = f"WHEN new.body LIKE '{{\"{refused}%' BEGIN SELECT RAISE(ABORT, 'disk is full'); END"
    sql(path, f"CREATE TRIGGER full BEFORE INSERT ON records {fail}")
    with pytest.raises(JournalError, match="disk is full") as caught:
        chat.run_sync("go")
    assert len(paid) == ran
    sql(path, "DROP TRIGGER full")
    assert outcomes(caught.value.conversation.resume_sync().calls) == [outcome] and len(paid) == ran
    assert len(Journal(path).read("t")) == len(chat.history)


def test_listing_and_deleting(path, pay):
    agent = scripted([pay], "hi", PAY, ModelError("down"), journal=path)
    done = agent.conversation("done")
    done.run_sync("first words")
    agent.conversation("paused").run_sync("go")
    with pytest.raises(ModelError):
        agent.conversation("interrupted").run_sync("go")
    journal = agent.journal
    assert [(each.id, each.status) for each in journal.conversations()] == [
        (name, name) for name in ("interrupted", "paused", "done")
    ]
    assert [journal.delete_older_than(timedelta(days=days)) for days in (1, 0)] == [0, 1]
    with pytest.raises(JournalError, match="deleted"):
        done.run_sync("more")
    assert journal.delete("paused") and journal.delete_older_than(timedelta(0), unfinished=True) == 1
    assert sql(path, "SELECT count(*) FROM records") == [(0,)]


def test_deleted_text_is_gone_from_the_disk(path):
    agent = scripted([], "one", journal=path)
    for name, delete in (
        ("a", lambda: agent.journal.delete("a")),
        ("b", lambda: agent.journal.delete_older_than(timedelta(0))),
    ):
        agent.conversation(name).run_sync("a private matter")
        assert delete()
        assert not any(b"private matter" in file.read_bytes() for file in path.parent.iterdir())


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:4096] + b"\xff" * (len(data) - 4096),
        lambda data: data[::-1],
    ],
)
def test_a_truncated_or_overwritten_file_is_reported(path, damage):
    scripted([], journal=path).conversation("t").run_sync("go " * 20_000)
    copy = path.with_name("copy.db")
    sql(path, f"VACUUM INTO '{copy}'")
    copy.write_bytes(damage(copy.read_bytes()))
    with pytest.raises(JournalError, match=r"copy\.db.*corrupt"):
        scripted([], journal=copy).conversation("t")


@pytest.mark.parametrize("replaced", [False, True])
def test_no_write_runs_once_the_file_has_been_taken_away(path, pay, paid, replaced):
    def take_away():
        for file in path.parent.iterdir():
            file.unlink()
        if replaced:
            path.touch()

    tools = [tool.read(take_away), pay.replace(approval=False)]
    with pytest.raises(JournalError, match="deleted"):
        scripted(tools, call("take_away"), PAY, journal=path).run_sync("go")
    assert not paid


def test_an_idle_journal_gives_its_files_back_and_still_works(path):
    agent = scripted([], "one", journal=path)
    chat = agent.conversation("t")
    chat.run_sync("go")
    deadline = time.monotonic() + 30
    while path.with_name("runs.db-wal").exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert chat.run_sync("more").output == "done"


def test_a_dump_whose_keys_were_reordered_is_the_same_history(path, pay):
    agent = scripted([pay], PAY, journal=path)
    text = json.dumps(json.loads(agent.run_sync("go").conversation.dump()), sort_keys=True, indent=1)
    assert agent.load(text).resume_sync(approve=["p"]).output == "done"


def test_a_yes_to_another_call_does_not_let_an_unknown_one_be_repeated(path):
    asked = []

    @tool.write(locks=["{who}"], timeout=0.05)
    async def charge(who: str, note: str = ""):
        await asyncio.sleep(60 if who == "ana" else 0)

    def approve(held):
        asked.append((held.arguments["who"], held.arguments["note"]))
        return held.arguments["who"] != "ana"

    # Bo's charge waits for the look, and so starts only once Ana's has ended unknown.
    look = tool.read(lambda: 1, name="look")
    first = [call("charge", who="ana"), call("look"), call("charge", who="bo")]
    later = [
        call("charge", **each)
        for each in ({"who": "ana", "note": "again"}, {"who": "cy"}, {"who": "di"}, {"who": "ana"})
    ]
    run = scripted([charge, look], first, *later, approve=approve, journal=path).run_sync("go")
    assert asked == [("bo", ""), ("ana", "again"), ("cy", ""), ("ana", "")]
    assert outcomes(run.calls) == ["unknown", "ok", "ok", "denied", "ok", "ok", "denied"]


def test_r13_a_late_copy_of_a_yes_does_not_repeat_a_call_that_a_crash_cut_off(path, pay, paid):
    chat = scripted([pay], PAY).run_sync("go").conversation
    chat.resume_sync(approve=["p"])
    crashed = codec.dump("t", takewhile(lambda record: not isinstance(record, Result), chat.history))
    chat = scripted([pay], journal=path).load(crashed)
    for _ in range(2):
        (held,) = chat.resume_sync(approve=["p"]).pending
    assert (held.id, held.holds, paid) == ("p#2", ("unknown",), [1])
    assert chat.resume_sync(approve=[held.id]).output == "done" and paid == [1, 1]
