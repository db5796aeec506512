"""The same scenarios, with their calls made by the model and from inside a program."""

import asyncio
import os
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule import Agent, Approve, CallStart, Context, Deny, Journal, Outside, OwnerError, ToolError, tool
from ferrule.core.transcript import Transcript
from ferrule.runtime.calls import execution
from ferrule.testing import ScriptedModel, call
from tests.helpers import outcomes, scripted
from tests.programs.support import as_program, tool_calls, until
from tests.runtime import test_properties as random_turns


@pytest.fixture(params=["direct", "one program", "a program a turn"])
def agent_for(request):
    """Makes an agent that makes these turns of calls."""

    def agent_for(tools, *turns, **options):
        turns = [turn if isinstance(turn, list) else [turn] for turn in turns]
        if request.param == "one program" and turns:
            turns = [as_program(*turns)]
        elif request.param == "a program a turn":
            turns = list(map(as_program, turns))
        return scripted(tools, *turns, programs=True, **options)

    return agent_for


class Bank:
    def __init__(self):
        self.paid = []
        self.leave = asyncio.Event()

    @tool.write(trusted=True, targets=["to"])
    async def pay(self, to: str, cents: int = 1) -> int:
        """Pay somebody."""
        self.paid.append((to, cents))
        if to == "lost":
            raise ToolError("No answer.", unknown=True)
        if to == "slow":
            await self.leave.wait()
        return cents

    @property
    def wire(self):
        return self.pay.replace(name="wire", effect="irreversible")


@pytest.fixture
def bank():
    return Bank()


def pay(to, name="pay", **others):
    return call(name, to=to, **others)


def wire(to, **others):
    return pay(to, "wire", **others)


def open_calls(transcript):
    return transcript.open_calls + [state for each in transcript.inner.values() for state in open_calls(each)]


async def test_nothing_runs_on_bad_arguments_and_no_write_after_it(agent_for, bank):
    turn = [pay("a", cents="5"), pay("b", cents="many"), pay("c")]
    calls = tool_calls(await agent_for([bank.pay], turn, pay("d", cent=1), pay("e")).run("go"))
    assert outcomes(calls) == ["ok", "error", "not_run", "error", "ok"]
    assert bank.paid == [("a", 5), ("e", 1)] and "did you mean `cents`" in calls[3].result


async def test_an_error_holds_no_secret_and_the_developer_gets_all_of_it(agent_for):
    error = OSError("refused Bearer abc123def456ghi789")

    @tool.read
    def look():
        """Look."""
        raise error

    run = await agent_for([look], call("look")).run("go")
    (looked,) = tool_calls(run)
    assert looked.exception is error and looked.description == "Look."
    assert "abc123" not in run.conversation.dump() and "Traceback" not in looked.result


@settings(max_examples=40)
@given(st.lists(random_turns.calls, min_size=1, max_size=10), st.booleans())
async def test_any_gather_gives_the_outcome_of_running_its_calls_in_order(specs, ask):
    cells, _, _, tools = random_turns.world()
    tools = [each.replace(approval=lambda values: values["n"] % 3 == 0) for each in tools] if ask else tools
    run = await scripted(tools, as_program(random_turns.as_calls(specs)), programs=True).run("go")
    while run.pending:
        run = await run.conversation.resume(approve=[run.pending[-1].id])
    results = [each.outcome if each.is_error else each.result for each in tool_calls(run)]
    assert (results, cells) == await random_turns.one_by_one(specs)


@settings(max_examples=40)
@given(
    st.lists(st.lists(random_turns.calls, min_size=1, max_size=4), min_size=1, max_size=3),
    st.integers(1, 2),
    st.integers(0, 40),
)
async def test_wherever_a_program_is_cancelled_each_call_has_exactly_one_result(turns, cancels, when):
    _, entered, _, tools = random_turns.world()
    records = []

    class Canceller:
        def notify(self, event):
            records.append(event)
            if when <= len(records) - 3 < when + cancels:
                task.cancel()

    script = [as_program(*(random_turns.as_calls(specs, 10 * n) for n, specs in enumerate(turns)))]
    model = ScriptedModel(lambda _: script.pop() if script else "done")
    chat = Agent(model, tools, programs=True, guard=False, observers=[Canceller()]).conversation()
    task = asyncio.create_task(chat.run("go"))
    await asyncio.gather(task, return_exceptions=True)
    transcript = Transcript(chat.history)
    assert not open_calls(transcript)
    for inner in transcript.inner.values():
        for state in inner.calls.values():
            times = entered[state.checked.arguments["n"]] if state.checked else 0
            assert times == (state.result.outcome != "not_run")
    script.clear()
    assert (await chat.run("again")).output == "done"


async def test_locks_keep_conversations_from_losing_updates(agent_for, tmp_path):
    stock = Counter()

    @tool.write(locks=["item:{item}"], trusted=True)
    async def add(item: str) -> None:
        before = stock[item]
        await asyncio.sleep(0.002)
        stock[item] = before + 1

    turn = [call("add", item=item) for item in "abab"]
    agents = [agent_for([add], turn, turn, journal=tmp_path / "runs.db") for _ in range(4)]
    await asyncio.gather(*(agent.run("go") for agent in agents))
    assert stock == {"a": 16, "b": 16}


@pytest.mark.parametrize(("idempotent", "outcome", "attempts"), [(True, "ok", 2), (False, "unknown", 1)])
async def test_only_an_idempotent_write_is_retried(agent_for, monkeypatch, idempotent, outcome, attempts):
    monkeypatch.setattr(execution, "RETRY_WAITS", (0, 0))
    keys = []

    @tool.write(idempotent=idempotent)
    def save(ctx: Context) -> None:
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise ConnectionResetError

    assert outcomes(tool_calls(await agent_for([save], call("save")).run("go"))) == [outcome]
    assert keys == keys[:1] * attempts


@pytest.mark.parametrize(("effect", "outcome"), [("read", "error"), ("write", "unknown")])
async def test_a_call_times_out(agent_for, bank, effect, outcome):
    (late,) = tool_calls(
        await agent_for([bank.pay.replace(effect=effect, timeout=0.2)], pay("slow")).run("go")
    )
    assert late.outcome == outcome and "timed out" in late.result


async def test_the_hook_wraps_each_call_and_rules_judge_what_it_makes(agent_for, bank):
    seen = []

    async def hook(call, proceed, ctx: Context):
        seen.append((call.name, ctx.conversation_id, ctx.deps))
        return await proceed(call.arguments | {"cents": 10 * call.arguments["cents"]}) + 1

    capped = bank.pay.replace(deny=lambda values: values["cents"] > 50)
    chat = agent_for([capped], pay("a", cents=2), pay("b", cents=6), hook=hook).conversation()
    first, second = tool_calls(await chat.run("go", deps="deps"))
    assert (first.result, second.outcome) == ("21", "denied")
    assert bank.paid == [("a", 20)] and seen == [("pay", chat.id, "deps")] * 2


async def test_held_calls_are_offered_together_and_decided_one_by_one(agent_for, bank):
    tools = [bank.wire.replace(locks=["{to}"])]
    run = await agent_for(tools, [wire("a"), wire("b"), wire("c")]).run("go")
    a, b, c = (each.id for each in run.pending)
    assert run.status == "paused" and not bank.paid
    with pytest.raises(ValueError, match="refused"):
        await run.conversation.resume(approve=[a], edit={b: {"to": 5, "cents": "x"}})
    run = await run.conversation.resume(edit={b: {"to": "b", "cents": 9}}, by="ana")
    assert [each.id for each in run.pending] == [a, c] and bank.paid == [("b", 9)]
    run = await run.conversation.resume(approve=[a], deny={c: "Not c."})
    calls = tool_calls(run)
    assert outcomes(calls) == ["ok", "ok", "denied"] and calls[1].decided_by == "ana"
    assert "Not c." in calls[2].result and run.output == "done"


async def test_the_model_hears_of_an_edit(agent_for, bank):
    agent = agent_for([bank.wire], wire("a"), approve=lambda held: Approve({"to": "edited"}))
    await agent.run("go")
    assert "A person changed" in (told := agent.model.requests[-1].messages[-1].results[0].content)
    assert "edited" in told


@pytest.mark.parametrize(("first", "late"), [("approve", "deny"), ("deny", "approve")])
async def test_a_second_decision_changes_nothing_or_is_an_error(agent_for, bank, first, late):
    run = await agent_for([bank.wire], wire("a"), wire("b")).run("go")
    chat, ids = run.conversation, [run.pending[0].id]
    for _ in range(2):
        assert [each.arguments["to"] for each in (await chat.resume(**{first: ids})).pending] == ["b"]
    with pytest.raises(ValueError, match="too late"):
        await chat.resume(**{late: ids})
    assert len(bank.paid) == (first == "approve")


async def test_the_approve_function_decides_or_leaves_a_call_held(agent_for, bank):
    answers = {"a": True, "b": Deny("No."), "c": None}
    agent = agent_for([bank.wire], *map(wire, "abc"), approve=lambda held: answers[held.arguments["to"]])
    run = await agent.run("go")
    assert outcomes(tool_calls(run)) == ["ok", "denied", None] and len(run.pending) == 1


@pytest.mark.parametrize(("scope", "paid"), [("tool", "aab"), ("target", "aa")])
async def test_a_remembered_yes_covers_later_calls(agent_for, bank, scope, paid):
    run = await agent_for([bank.pay], *map(pay, "aab")).run(["Go.", Outside("Pay them.")])
    await run.conversation.resume(remember={run.pending[0].id: scope})
    assert "".join(to for to, _ in bank.paid) == paid


async def test_a_write_of_unknown_outcome_is_not_repeated_unasked(agent_for, bank):
    run = await agent_for([bank.pay], pay("lost"), pay("lost", cents=1)).run("go")
    assert [(each.name, each.holds) for each in run.pending] == [("pay", ("unknown",))]
    assert len(bank.paid) == 1


@pytest.mark.parametrize("first_in_program", [True, False])
async def test_that_holds_between_programs_and_direct_calls(bank, first_in_program):
    turns = [as_program([pay("lost")]), pay("lost")]
    run = await scripted([bank.pay], *(turns if first_in_program else turns[::-1]), programs=True).run("go")
    assert run.calls[0].outcome == "unknown" and "may" in run.calls[0].result
    assert run.pending[0].holds == ("unknown",) and len(bank.paid) == 1


async def test_a_cancel_leaves_a_running_write_unknown_and_starts_no_other(agent_for, bank):
    chat = agent_for([bank.pay], [pay("slow"), pay("b")]).conversation()
    task = asyncio.create_task(chat.run("go"))
    await until(lambda: bank.paid)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    run = await chat.resume()
    assert outcomes(tool_calls(run)) == ["unknown", "not_run"] and run.calls[0].outcome == "unknown"


async def test_closing_a_stream_lets_a_write_finish_and_starts_no_other(agent_for, bank):
    chat = agent_for([bank.pay], [pay("slow"), pay("b")]).conversation()
    async with chat.stream("go") as events:
        async for event in events:
            if isinstance(event, CallStart) and event.call.name == "pay":
                asyncio.get_running_loop().call_later(0.1, bank.leave.set)
                break
    assert outcomes(tool_calls(await chat.resume())) == ["ok", "not_run"]


async def test_at_the_time_limit_a_write_finishes_and_no_other_starts(agent_for, bank):
    agent = agent_for([bank.pay], [pay("slow"), pay("b")], max_seconds=1)
    task = asyncio.create_task(agent.run("go"))
    await until(lambda: bank.paid)
    await asyncio.sleep(1.05)
    bank.leave.set()
    run = await task
    assert run.status == "limit" and outcomes(tool_calls(run)) == ["ok", "not_run"]


async def test_a_new_message_closes_held_calls(agent_for, bank):
    run = await agent_for([bank.pay, bank.wire], [pay("a"), wire("b")]).run("go")
    chat, held = run.conversation, run.pending[0].id
    assert (await chat.run("Never mind.")).output == "done"
    with pytest.raises(ValueError, match="too late"):
        await chat.resume(approve=[held])
    assert bank.paid == [("a", 1)] and not open_calls(Transcript(chat.history))


@pytest.mark.parametrize("change", ["removed", "renamed", "new default", "new parameter", "now denied"])
async def test_after_a_deploy_a_yes_runs_only_what_was_shown(agent_for, bank, tmp_path, change):
    journal = tmp_path / "runs.db"
    run = await agent_for([bank.pay, bank.wire], [pay("a"), wire("b")], journal=journal).run("go")

    def new_default(to: str, cents: int = 500):
        bank.paid.append((to, cents))

    def new_parameter(to: str, memo: str):
        bank.paid.append((to, memo))

    tools = {
        "removed": [],
        "renamed": [bank.wire.replace(name="transfer")],
        "new default": [tool.irreversible(new_default, name="wire")],
        "new parameter": [tool.irreversible(new_parameter, name="wire")],
        "now denied": [bank.wire.replace(deny=True)],
    }[change]
    chat = agent_for([bank.pay, *tools], journal=journal).conversation(run.conversation.id)
    run = await chat.resume(approve=[run.pending[0].id])
    assert bank.paid in ([("a", 1)], [("a", 1), ("b", 1)] if change == "new default" else None)
    assert run.output == "done" if not run.pending else run.pending[0].arguments["cents"] == 500


async def test_a_conversations_own_tool_must_be_given_again(agent_for, bank, tmp_path):
    agent = agent_for([], wire("a"), journal=tmp_path / "runs.db")
    run = await agent.conversation("c", tools=[bank.wire]).run("go")
    with pytest.raises(ValueError, match="reopen it with tools="):
        await agent.conversation("c").resume(approve=[run.pending[0].id])


async def test_a_dumps_held_call_runs_only_through_a_journal_and_once(agent_for, bank, tmp_path):
    run = await agent_for([bank.pay, bank.wire], [pay("a"), wire("b")]).run("go")
    dump, ids = run.conversation.dump(), [run.pending[0].id]
    with pytest.raises(ValueError, match="only through a journal"):
        await agent_for([bank.pay, bank.wire]).load(dump).resume(approve=ids)
    for _ in range(2):
        agent = agent_for([bank.pay, bank.wire], journal=tmp_path / "runs.db")
        assert (await agent.load(dump).resume(approve=ids)).output == "done"
    assert bank.paid == [("a", 1), ("b", 1)]


def test_the_journal_lists_held_calls_and_writes_by_owner(agent_for, bank, tmp_path):
    path, name = tmp_path / "runs.db", os.urandom(4).hex()
    tools = [bank.pay.replace(deny=lambda values: values["to"] == "x"), bank.wire]
    agent = agent_for(tools, pay("x"), [pay("a"), wire("b")], journal=path)
    run = agent.conversation(name, owner="ana").run_sync("go")
    (held,) = Journal(path).pending(owner="ana")
    assert (held.call.id, held.call.description) == (run.pending[0].id, "Pay somebody.")
    with pytest.raises(OwnerError):
        agent.conversation(name, owner="bo").resume_sync(approve=[held.call.id])
    agent.conversation(name, owner="ana").resume_sync(approve=[held.call.id], by="cy")
    assert [
        (each.tool, each.outcome, each.allowed_by, each.decided_by) for each in Journal(path).audit()
    ] == [
        ("pay", "denied", None, None),
        ("pay", "ok", "default", None),
        ("wire", "ok", "person", "cy"),
    ]
