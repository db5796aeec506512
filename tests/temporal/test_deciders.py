"""Who decided, and the Context of the hook and the `approve` function, on Temporal."""

import pytest

from ferrule import Agent
from ferrule.testing import call
from tests.helpers import scripted
from tests.runtime.test_deciders import Watcher, clerk_with, pay


@pytest.mark.parametrize(("verdict", "outcome"), [("approve", "ok"), ("deny", "denied")])
async def test_a_decision_keeps_its_name_and_time(workers, verdict, outcome):
    run = await workers.serve(scripted([pay], call("pay", cents=5))).run("Pay.")
    [made] = (await run.conversation.resume(**{verdict: [run.pending[0].id]}, by="ana")).calls
    assert (made.outcome, made.decided_by) == (outcome, "ana") and made.decided_at is not None


async def test_the_hook_and_approve_get_deps_and_the_whole_conversations_id(workers):
    watcher = Watcher()
    clerk = clerk_with([pay], call("pay", cents=5), hook=watcher.hook)
    turns = call("pay", cents=1), call("clerk", request="Pay.")
    agent = scripted([pay, clerk], *turns, approve=watcher.approve, hook=watcher.hook)
    run = await workers.serve(agent, deps=lambda: "ana").run("Pay.")
    steps = [("approve", "pay"), ("hook", "pay"), ("hook", "clerk"), ("approve", "pay"), ("hook", "pay")]
    assert watcher.seen == [(*step, "ana", run.conversation.id) for step in steps]
    assert run.calls[0].decided_by == "ana"


async def test_an_owner_is_refused_and_not_ignored(workers):
    remote = workers.serve(scripted([]))
    with pytest.raises(ValueError, match="cannot have an owner"):
        remote.conversation("chat", owner="ana")
    owned = Agent(scripted([]).model).conversation(owner="ana")
    await owned.run("Hello.")
    with pytest.raises(ValueError, match="it has an owner"):
        remote.load(owned.dump())
