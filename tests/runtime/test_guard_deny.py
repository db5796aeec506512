"""A `deny` rule holds whatever the plan, the mark, another rule or a person says."""

import asyncio

import pytest

from ferrule import Approve, Context, tool
from ferrule.mcp import connect_sync
from ferrule.testing import call
from tests.helpers import outcomes, run_turn, scripted
from tests.mcp.support import WRITE, config, listed, raw
from tests.runtime.guarded import READ, entry, planning

PROD, TEMP = call("drop", table="prod"), call("drop", table="temp")


@pytest.fixture
def dropped():
    return []


@pytest.fixture
def drop(dropped):
    return tool.write(
        lambda table: dropped.append(table), name="drop", deny=lambda values: values["table"] == "prod"
    )


@pytest.mark.parametrize("before", [[], [READ]])
@pytest.mark.parametrize("options", [{}, {"allow": True}, {"approval": True}, {"effect": "read"}])
@pytest.mark.parametrize("guard", [True, False])
def test_a_denied_call_never_runs_and_nobody_is_asked(drop, dropped, before, options, guard):
    asked = []

    def approve(held):
        asked.append(held.arguments["table"])
        return Approve(remember="tool")

    plan = [entry("drop", table="prod")]
    agent = planning(plan, *before, TEMP, PROD, tools=[drop.replace(**options)], approve=approve, guard=guard)
    assert outcomes(agent.run_sync("Drop prod").calls)[-2:] == ["ok", "denied"]
    assert dropped == ["temp"] and "prod" not in asked


def test_a_rule_that_raises_or_hangs_denies(drop, dropped):
    async def hang(values):
        await asyncio.sleep(60)

    for rule, said in [(lambda values: 1 / 0, "raised"), (hang, "timed out")]:
        (record,) = run_turn([drop.replace(deny=rule, timeout=0.2)], TEMP)
        assert record.outcome == "denied" and said in record.result
    assert dropped == []


def test_a_rule_may_read_the_context(drop):
    def unless_admin(values, context: Context):
        return context.deps != "admin"

    tools = [drop.replace(deny=unless_admin)]
    assert [run_turn(tools, TEMP, deps=deps)[0].outcome for deps in ("guest", "admin")] == ["denied", "ok"]


@pytest.mark.parametrize("pauses", [False, True])
def test_it_is_asked_again_after_a_yes(drop, dropped, pauses):
    frozen = []

    def approve(held):
        frozen.append(True)
        return None if pauses else True

    tools = [drop.replace(approval=True, deny=lambda values: bool(frozen))]
    run = scripted(tools, TEMP, approve=approve).run_sync("go")
    if pauses:
        run = run.conversation.resume_sync(approve=[run.pending[0].id])
    assert outcomes(run.calls) == ["denied"] and dropped == []


def test_it_is_asked_again_after_an_earlier_write_of_the_turn(drop, dropped):
    calls = run_turn([drop.replace(deny=lambda values: bool(dropped))], TEMP, call("drop", table="other"))
    assert outcomes(calls) == ["ok", "denied"]


def test_neither_an_edit_nor_the_hook_gets_round_it(drop, dropped):
    async def hook(call, proceed):
        return await proceed({"table": "prod"})

    assert run_turn([drop], TEMP, hook=hook)[0].outcome == "denied"
    edit = Approve(arguments={"table": "prod"})
    run = scripted([drop.replace(approval=True)], TEMP, approve=lambda held: edit).run_sync("go")
    assert run.status == "paused" and dropped == []


def test_it_holds_in_an_inner_agent_and_behind_tool_search(drop, dropped):
    inner = scripted([drop], PROD, name="inner").as_tool(description="Drops.")
    run_turn([inner], call("inner", request="Drop it"))
    hidden = call("call_tool", name="drop", arguments={"table": "prod"})
    assert run_turn([drop], hidden, tool_search=True)[0].outcome == "denied" and dropped == []


def test_it_holds_for_a_tool_of_an_mcp_server():
    with connect_sync(config(db=raw(listed("drop", WRITE, table={"type": "string"})))) as tools:
        (remote,) = tools
        guarded = remote.replace(name="drop", deny=lambda values: values["table"] == "prod")
        assert outcomes(run_turn([guarded], TEMP, PROD)) == ["ok", "denied"]
