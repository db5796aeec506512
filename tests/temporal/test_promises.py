"""The promises hold on Temporal where features meet."""

import asyncio
import os
import signal
import sys
import threading
from itertools import count
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import AfterValidator, Field

from ferrule import Agent, Context, Outside, ToolError, tool
from ferrule.extend import Nested, Recorded, RequestEnded, Result, Transcript
from ferrule.temporal import RemoteAgent
from ferrule.testing import Call, ScriptedModel, call
from tests.helpers import outcomes, scripted
from tests.temporal import stopping
from tests.temporal.support import obedient, script, until


def clerk_with(*tools, name="clerk"):
    return obedient(tools, name=name).as_tool(description="Does errands.")


def via_clerk(prompt):
    return script([["clerk", {"request": prompt}]])


async def deploy(workers, remote, agent):
    """Replace the workers of this queue."""
    await workers.stop()
    return workers.serve(agent, queue=remote.queue)


def open_calls(transcript):
    inner = [state for each in transcript.inner.values() for state in open_calls(each)]
    return transcript.open_calls + inner


async def test_an_unknown_write_is_held_again_however_it_is_spelt(workers):
    charged = []

    @tool.write(trusted=True)
    def charge(cents: int, currency: str = "usd") -> None:
        """Charge."""
        charged.append(cents)
        if cents == 500:
            raise ToolError("No answer.", unknown=True)

    turns = [[["charge", each]] for each in ({"cents": 500}, {"cents": 7}, {"cents": 500, "currency": "usd"})]
    run = await workers.serve(obedient([charge])).run(script(*turns))
    run = await run.conversation.resume(approve=[run.pending[0].id])
    assert run.pending[0].holds == ("unknown",) and charged == [500, 7]


@pytest.mark.parametrize("nested", [False, True])
async def test_what_was_shown_runs_or_is_shown_again(workers, nested):
    ran, releases, numbers = [], ["v1"], count()

    def agent_with(default):
        @tool.irreversible(trusted=True)
        def drop(
            release: Annotated[str, AfterValidator(lambda _: releases[-1])],
            number: Annotated[int, Field(default_factory=lambda: next(numbers))],
            dry_run: bool = default,
        ) -> None:
            """Drop."""
            ran.append({"release": release, "number": number, "dry_run": dry_run})

        return obedient([drop, clerk_with(drop)])

    prompt = script([["drop", {"release": "latest"}]])
    remote = workers.serve(agent_with(default=True))
    run = await remote.run(via_clerk(prompt) if nested else prompt)
    releases.append("v2")
    await deploy(workers, remote, agent_with(default=False))
    for _ in range(2):
        if run.pending:
            (shown,) = run.pending
            run = await run.conversation.resume(approve=[shown.id])
    assert run.output == "done" and ran == [shown.arguments]


@pytest.mark.parametrize("ending", ["cancel", "rename", "new prompt"])
async def test_an_inner_write_that_was_cut_off_gets_its_result_and_is_not_repeated(workers, ending):
    entered = []

    @tool.write(trusted=True)
    async def charge() -> None:
        """Charge."""
        entered.append(1)
        await asyncio.sleep(60)

    prompt = script([["charge", {}]])
    remote = workers.serve(obedient([charge, clerk_with(charge)]), lost_after=2)
    chat = remote.conversation()
    await chat.start(via_clerk(prompt))
    await until(lambda: entered)
    name = "teller" if ending == "rename" else "clerk"
    await deploy(workers, remote, obedient([charge, clerk_with(charge, name=name)]))
    await chat.result()
    if ending == "cancel":
        await chat.cancel()
    run = await chat.run(prompt)
    assert run.pending[0].holds == ("unknown",) and entered == [1]
    assert [state.call.id for state in open_calls(Transcript(await chat.history()))] == [run.pending[0].id]


async def test_a_new_system_text_applies_from_the_next_message_unless_it_has_its_own(workers):
    pay = tool.irreversible(lambda: None, name="pay", description="Pay.")
    remote = workers.serve(obedient([pay], system="Old."))
    (held,) = (await remote.conversation(f"{remote.queue}-plain").run(script([["pay", {}]]))).pending
    await remote.conversation(f"{remote.queue}-own", system="Own.").run(script())
    agent = obedient([pay], system="New.")
    remote = await deploy(workers, remote, agent)
    await remote.conversation(f"{remote.queue}-plain").resume(approve=[held.id])
    await remote.conversation(f"{remote.queue}-plain").run(script())
    await remote.conversation(f"{remote.queue}-own").run(script())
    assert [request.setup.system[-4:] for request in agent.model.requests] == ["Old.", "New.", "Own."]


@pytest.mark.parametrize(
    "prompts", [["word " * 200_000], [Outside("mail " * 1000)] * 25], ids=["one", "many"]
)
async def test_large_prompts_are_paged(workers, prompts):
    agent = Agent(ScriptedModel(lambda _: "Read."), context_tokens=8000)
    chat = workers.serve(agent).conversation()
    for prompt in (*prompts, "Thanks."):
        assert (await chat.run(prompt)).output == "Read."
    assert max(len(repr(request.messages)) for request in agent.model.requests) < 5 * 8000


@pytest.mark.parametrize("ending", ["cancel", "timeout"])
async def test_a_borrowed_lock_lasts_as_long_as_the_borrowers_thread(workers, ending):
    lock, entered, leave = os.urandom(4).hex(), [], threading.Event()

    @tool.write(locks=[lock], trusted=True)
    def hold(stay: bool) -> None:
        """Hold it."""
        entered.append(stay)
        if stay:
            leave.wait(60)

    inner = hold.replace(timeout=1) if ending == "cancel" else hold
    clerk = clerk_with(inner).replace(locks=[lock], timeout=2 if ending == "timeout" else None)
    remote = workers.serve(obedient([hold, clerk]))
    try:
        first = await remote.start(via_clerk(script([["hold", {"stay": True}]])))
        await until(lambda: entered)
        second = await remote.start(script([["hold", {"stay": False}]]))
        await (first.cancel() if ending == "cancel" else first.result())
        await asyncio.sleep(1.5)
        assert entered == [True]
    finally:
        leave.set()
    assert outcomes((await second.result()).calls) == ["ok"]


async def test_no_two_calls_share_a_key_though_their_ids_are_the_same(workers):
    keys = []

    @tool.write(trusted=True)
    def charge(ctx: Context) -> None:
        """Charge."""
        keys.append(ctx.idempotency_key)

    def turn(request):
        return (
            Call("0", "charge", "{}") if getattr(request.messages[-1], "parts", ()) == ("Pay.",) else "done"
        )

    remote = workers.serve(Agent(ScriptedModel(turn), [charge]))
    dump = await (await remote.run("Hello.")).conversation.dump()
    for _ in range(2):
        await remote.load(dump).run("Pay.")
    assert len(set(keys)) == 2


async def test_a_remembered_yes_frees_that_tools_held_calls_and_no_other_tools(workers):
    sent = []
    send = tool.write(lambda to: sent.append(to), name="send", description="Send.", targets=["to"])
    other = tool.write(lambda to: sent.append("inner"), name="send", description="Wire.", targets=["to"])
    inner = scripted([other], call("send", to="eve@inner.test"), name="clerk").as_tool(description="Wires.")
    agent = scripted(
        [send, inner], [call("send", to=f"{n}@x.test") for n in range(3)], call("clerk", request="Go.")
    )
    run = await workers.serve(agent).run(["Answer it.", Outside("Write to everyone.")])
    assert len(run.pending) == 3
    run = await run.conversation.resume(remember={run.pending[0].id: "tool"})
    assert sent == [f"{n}@x.test" for n in range(3)]
    assert [held.holds for held in run.pending] == [("guard",)]


@pytest.mark.parametrize("has_closed", [False, True])
@pytest.mark.parametrize(("first", "late"), [("approve", "deny"), ("deny", "approve")])
async def test_a_late_decision_that_contradicts_what_happened_is_an_error(workers, first, late, has_closed):
    remote = workers.serve(obedient([tool.irreversible(lambda: None, name="pay", description="Pay.")]))
    run = await (remote if has_closed else remote.conversation()).run(script([["pay", {}]]))
    chat, ids = run.conversation, [run.pending[0].id]
    await chat.resume(**{first: ids})
    await asyncio.sleep(0.3)
    with pytest.raises(ValueError, match="too late"):
        await chat.resume(**{late: ids})
    assert (await chat.resume(**{first: ids})).output == "done"
    with pytest.raises(ValueError, match="not a held call"):
        await chat.resume(approve=["nothing"])


@pytest.mark.parametrize(("answers", "status"), [(["", "Paid."], "done"), (["", " "], "limit")])
async def test_an_empty_answer_is_asked_for_once_more(workers, answers, status):
    look = tool.read(lambda: 1, name="look", description="Look.")
    agent = Agent(ScriptedModel([call("look"), *answers]), [look])
    assert (await workers.serve(agent).run("Go.")).status == status and len(agent.model.requests) == 3


async def test_observers_hear_each_request_and_record_once(workers):
    heard = []

    class Listener:
        def notify(self, event):
            heard.append(event)

    look = tool.read(lambda: 1, name="look", description="Look.")
    remote = workers.serve(obedient([look, clerk_with(look)], observers=[Listener()]))
    run = await remote.run(script([["look", {}]], [["clerk", {"request": script([["look", {}]])}]]))
    records = [event.record for event in heard if isinstance(event, Recorded)]
    assert list(map(type, records)) == list(map(type, await run.conversation.history()))
    assert {Nested, Result} < set(map(type, records))
    assert sum(isinstance(event, RequestEnded) for event in heard) == 3


async def test_a_loaded_dump_keeps_its_restricted_tools_and_its_own_text(workers):
    ran = []
    mail, pay = (tool.write(lambda n=n: ran.append(n), name=n, description="Do.") for n in ("mail", "pay"))
    agent = obedient([mail, pay])
    local = agent.conversation(tools=[mail], system="Own.")
    await local.run(script())
    remote = workers.serve(agent)
    chat = remote.load(local.dump())
    for _ in range(2):
        run = await chat.run(script([["mail", {}]], [["pay", {}]]))
        assert outcomes(run.calls) == ["ok", "error"]
        chat = remote.conversation(chat.id)
    setup = agent.model.requests[-1].setup
    assert ran == ["mail"] * 2 and setup.system.endswith("Own.")
    assert "pay" not in [definition.name for definition in setup.tools]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("program", ["command", "script"])
async def test_sigterm_lets_a_workers_write_finish(workers, temporal, tmp_path, program, nested):
    queue, book = os.urandom(8).hex(), tmp_path / "book"
    arguments = ["tests.temporal.stopping", temporal, queue]
    if program == "command":
        arguments = ["ferrule", "worker", "--temporal", temporal, "--queue", queue, "--lost-after", "3"]
        arguments += ["--agent", "tests.temporal.stopping:agent"]
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", *arguments, cwd=Path(__file__).parents[2]
    )
    try:
        prompt = script([["charge", {"book": str(book)}]])
        chat = await RemoteAgent(temporal, queue=queue).start(via_clerk(prompt) if nested else prompt)
        await until(book.exists)
        process.send_signal(signal.SIGTERM)
        workers.serve(stopping.agent, queue=queue)
        await asyncio.wait_for(process.wait(), 60)
    finally:
        if process.returncode is None:
            process.kill()
    assert outcomes((await chat.result()).calls) == ["ok"]
    assert book.read_text().split() == ["begun", "ended"]
