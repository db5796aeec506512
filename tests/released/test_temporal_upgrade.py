"""The release's worker is killed, and today's workers and clients go on with its conversations."""

import io
import os
import subprocess
import tarfile

import pytest

from ferrule.core.records import Pruned
from ferrule.temporal import RemoteAgent
from tests.released.agents import keys_of, text_of
from tests.released.later import change_decisions
from tests.released.support import RELEASE, ROOT, in_shape_of, kill_when_ready, records_of, stored
from tests.released.temporal_worker import serve
from tests.services import temporal_program, temporal_server


@pytest.fixture(scope="module")
def left_behind(tmp_path_factory):
    """A server's address and its conversations. No other test's workers may serve this server's locks."""
    if not temporal_program():
        give_up = pytest.fail if os.environ.get("FERRULE_REQUIRE_SERVICES") == "1" else pytest.skip
        give_up("needs the `temporal` program")
    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"the release's commit, {RELEASE}, is not in this clone")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(folder)
    with temporal_server() as address, pytest.MonkeyPatch.context() as patch:
        patch.setenv("EFFECTS", str(folder / "effects"))
        found = kill_when_ready("tests.released.temporal_worker", address, PYTHONPATH=str(folder / "src"))
        yield address, found


@pytest.fixture
async def chat(left_behind, name):
    address, found = left_behind
    async with serve(address, name) as client:
        chat = RemoteAgent(client, queue=name).conversation(name)
        yield chat
        before = records_of(found[name]["dump"])
        assert in_shape_of(before, records_of(await chat.dump())[: len(before)]) == before


@pytest.mark.parametrize("name", ["paused", "nested", "pruned"])
async def test_an_approved_call_runs_once_with_the_key_that_the_release_would_give(chat, name):
    (held,) = (await chat.result()).pending
    assert (held.name, held.holds, keys_of(name)) == ("pay", ("approval",), [])
    for _ in range(2):
        assert (await chat.resume(approve=[held.id])).output == "Done."
    assert keys_of(name) == stored("journal")["keys"][name]
    assert len(keys_of(f"{name}-before")) == 1
    if name == "pruned":
        reopened = (await chat.run("reopen")).calls[0]
        assert reopened.result == text_of(2500)


async def test_a_pruned_run_goes_on_through_two_upgrades_that_decide_otherwise(left_behind, monkeypatch):
    address, _ = left_behind

    async def approve():
        async with serve(address, "upgraded") as client:
            chat = RemoteAgent(client, queue="upgraded").conversation("upgraded")
            (held,) = await chat.pending()
            before = len(await chat.history())
            run = await chat.resume(approve=[held.id])
            return run, (await chat.history())[before:]

    with monkeypatch.context() as patch:
        change_decisions(patch)
        run, added = await approve()
    assert run.status == "paused" and any(isinstance(record, Pruned) for record in added)
    run, _ = await approve()
    assert run.output == "Done." and len(keys_of("upgraded")) == 2


@pytest.mark.parametrize("name", ["marked"])
async def test_the_mark_still_holds_writes(chat):
    (held,) = (await chat.result()).pending
    (later,) = (await chat.resume(approve=[held.id])).pending
    assert held.holds == later.holds == ("guard",)
    assert (len(keys_of("eve@marked.test")), keys_of("mallory@marked.test")) == (1, [])


@pytest.mark.parametrize("name", ["crashed"])
async def test_a_lost_write_is_held_and_so_is_its_repeat(chat, name):
    (held,) = (await chat.result()).pending
    (repeat,) = (await chat.resume(deny={held.id: "It went through."})).pending
    assert held.holds == repeat.holds == ("unknown",) and held.id != repeat.id
    assert len(keys_of(name)) == 1


@pytest.mark.parametrize("name", ["crashed-inner"])
async def test_a_lost_inner_write_runs_again_only_after_a_yes(chat, name):
    (held,) = (await chat.result()).pending
    assert (held.name, held.holds, len(keys_of(name))) == ("charge", ("unknown",), 1)
    assert (await chat.resume(approve=[held.id])).output == "Done."
    first, second = keys_of(name)
    assert first == second


@pytest.mark.parametrize("name", ["crashed-idempotent"])
async def test_a_lost_idempotent_write_is_repeated_with_the_same_key(chat, name):
    assert (await chat.result()).output == "Done."
    first, second = keys_of(name)
    assert first == second


@pytest.mark.parametrize("name", ["crashed-summary"])
async def test_a_lost_request_for_a_summary_is_sent_again(chat, name):
    run = await chat.result()
    assert run.output == "Done." and {call.outcome for call in run.calls} == {"ok"}
    assert any(getattr(record, "notes", "") == "Awake." for record in await chat.history())
    assert len(keys_of(name)) == 1


@pytest.mark.parametrize("name", ["crashed-request"])
async def test_a_lost_request_is_sent_again_and_no_write_is(chat, name):
    assert (await chat.result()).output == "Awake."
    assert len(keys_of(name)) == 1
    assert (await chat.run("plain")).output == "Done."
