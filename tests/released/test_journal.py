"""Today's code opens the release's journals and dumps, and goes on with each conversation."""

import subprocess
import sys
from base64 import b64decode

import pytest

from ferrule import Journal
from tests.mocks import MockProvider
from tests.released.agents import PICTURE, agent_for, keys_of, text_of
from tests.released.support import ROOT, approve_all, in_shape_of, next_request, records_of, stored

RECORDED = stored("journal")
DUMPS = RECORDED["dumps"]


@pytest.fixture(autouse=True)
def effects(tmp_path, monkeypatch):
    (tmp_path / "effects").write_text(RECORDED["effects"])
    monkeypatch.setenv("EFFECTS", str(tmp_path / "effects"))


def unpack(state, folder):
    for name, data in RECORDED["files"][state].items():
        (folder / name).write_bytes(b64decode(data))
    return folder / "runs.db"


@pytest.fixture
def journal(tmp_path):
    return unpack("killed", tmp_path)


@pytest.fixture(params=["killed", "closed", "dump", "dump beside its journal"])
def reopen(request, tmp_path):
    """Opens a conversation from a journal with or without its -wal, or from a dump."""
    source = request.param
    if source != "dump":
        unpack("killed" if source == "killed" else "closed", tmp_path)

    def reopen(name):
        agent = agent_for(name, journal=tmp_path / "runs.db")
        return agent.load(DUMPS[name]) if source.startswith("dump") else agent.conversation(name)

    return reopen


def ferrule(*arguments):
    done = subprocess.run([sys.executable, "-m", "ferrule", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_history_is_whole(reopen):
    for name, dump in DUMPS.items():
        expected = records_of(dump)
        assert in_shape_of(expected, records_of(reopen(name).dump())) == expected, name


def test_the_conversations_are_listed_as_they_were(journal):
    assert {each.id: each.status for each in Journal(journal).conversations()} == RECORDED["statuses"]


@pytest.mark.parametrize("name", RECORDED["keys"])
async def test_an_approved_call_runs_once_with_the_key_that_the_release_would_give(reopen, name):
    (held,) = reopen(name).pending
    assert held.name == "pay" and "approval" in held.holds and not keys_of(name)
    for _ in range(2):
        assert (await reopen(name).resume(approve=[held.id])).output == "Done."
    assert keys_of(name) == RECORDED["keys"][name] and len(keys_of(name)) == 1
    for earlier in ("paused-before", "nested-before", "pruned-before", "edited-right", "eve@kept.test"):
        assert len(keys_of(earlier)) == 1


@pytest.mark.parametrize("name", RECORDED["requests"])
async def test_the_next_request_is_the_one_that_the_release_would_send(journal, name):
    assert await next_request(name, journal) == RECORDED["requests"][name]


@pytest.mark.parametrize("name", ["crashed", "crashed-inner"])
async def test_a_crashed_write_runs_again_only_after_a_yes(reopen, name):
    chat = reopen(name)
    (held,) = (await chat.resume()).pending
    assert (held.name, held.holds, len(keys_of(name))) == ("charge", ("unknown",), 1)
    await chat.resume(approve=[held.id])
    first, second, *_ = keys_of(name)
    assert first == second


async def test_the_repeat_of_a_crashed_write_is_held_under_a_new_id(reopen):
    chat = reopen("crashed")
    (held,) = (await chat.resume()).pending
    (repeat,) = (await chat.resume(deny={held.id: "It went through."})).pending
    assert repeat.holds == ("unknown",) and repeat.id != held.id
    assert len(keys_of("crashed")) == 1


async def test_a_crashed_idempotent_write_is_repeated_with_the_same_key(reopen):
    assert (await reopen("crashed-idempotent").resume()).output == "Done."
    first, second = keys_of("crashed-idempotent")
    assert first == second


async def test_a_crashed_request_is_sent_again_and_no_write_is(reopen):
    assert (await reopen("crashed-request").resume()).output == "Awake."
    assert len(keys_of("crashed-request")) == 1


async def test_an_unknown_outcome_still_holds_its_repeat(reopen):
    (held,) = (await reopen("unknown").run("unknown-again")).pending
    assert held.holds == ("unknown",) and len(keys_of("unknown")) == 1


@pytest.mark.parametrize("name", ["marked", "outside"])
async def test_the_mark_still_holds_writes(reopen, name):
    chat = reopen(name)
    assert [held.holds for held in chat.pending] == [("guard",)]
    await approve_all(await chat.resume())
    assert len(keys_of(f"eve@{name}.test")) == 1
    (held,) = (await chat.run("send-again")).pending
    assert (held.holds, held.arguments) == (("guard",), {"to": "eve@kept.test"})


async def test_a_remembered_target_is_let_through_and_no_other(reopen):
    run = await reopen("remembered").run("send-again")
    assert [held.arguments for held in run.pending] == [{"to": "mallory@kept.test"}]
    assert len(keys_of("eve@kept.test")) == 2


async def test_a_pruned_result_can_be_reopened(reopen):
    assert (await reopen("pruned").run("reopen")).calls[0].result == text_of(2500)


def test_an_image_keeps_its_bytes(reopen):
    history = reopen("image").history
    assert any(PICTURE in getattr(record, "parts", ()) for record in history)
    assert any(PICTURE in getattr(record, "images", ()) for record in history)


@pytest.mark.parametrize("name", ["crashed-inner", "nested", "pruned", "marked", "image"])
def test_the_command_line_shows_a_conversation(journal, tmp_path, name):
    tool = {"crashed-inner": "clerk", "nested": "clerk", "marked": "send"}.get(name, "pay")
    assert tool in ferrule("show", name, "--journal", journal)
    ferrule("show", name, "--journal", journal, "--html", tmp_path / "page.html")
    assert tool in (tmp_path / "page.html").read_text()


def test_the_command_line_resumes_with_the_settings_that_it_stored(journal, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")
    monkeypatch.delenv("FERRULE_MODEL", raising=False)
    with MockProvider("openai-chat", ["Paid."]) as mock:
        monkeypatch.setenv("OPENAI_BASE_URL", mock.url)
        for _ in range(2):
            assert ferrule("resume", "command", "--journal", journal, "--approve", "one") == "Paid.\n"
    assert len(keys_of("command")) == 1
    assert mock.requests[0]["messages"][0]["content"].endswith("Be brief.")
