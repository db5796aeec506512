"""A conversation outlives the ferrule and the agent that began it."""

import asyncio

import pytest

from ferrule.core.records import Pruned
from tests.released.agents import OPTIONS, agent_for, keys_of, text_of
from tests.released.later import change_decisions, change_workflows_texts


@pytest.fixture(autouse=True)
def effects(monkeypatch, tmp_path):
    (tmp_path / "effects").touch()
    monkeypatch.setenv("EFFECTS", str(tmp_path / "effects"))


@pytest.mark.parametrize(
    "limits", [{}, {"context_tokens": 100_000}, {"context_tokens": 3500, "max_steps": 2}]
)
async def test_a_pruned_and_paused_run_goes_on_under_other_rules(workers, monkeypatch, limits):
    agent = workers.serve(agent_for("pruned"))
    chat = agent.conversation()
    (held,) = (await chat.run("pruned")).pending
    dump = await chat.dump()
    assert any(isinstance(record, Pruned) and record.summary for record in await chat.history())
    await workers.stop()

    change_decisions(monkeypatch)
    change_workflows_texts(monkeypatch)
    monkeypatch.setitem(OPTIONS, "pruned", OPTIONS["pruned"] | limits)
    chat = workers.serve(agent_for("pruned"), queue=agent.queue).conversation(chat.id)
    async with asyncio.timeout(60):
        assert await chat.dump() == dump
        run = await chat.resume(approve=[held.id])
        assert run.status == ("limit" if "max_steps" in limits else "done")
        assert len(keys_of("pruned")) == len(keys_of("pruned-before")) == 1
        assert (await chat.run("reopen")).calls[0].result == text_of(2500)
