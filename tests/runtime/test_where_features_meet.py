"""Faults that the mixed trial found, each in its smallest form."""

import asyncio

import pytest

from ferrule import Agent, CallEnd, CallStart, tool
from ferrule.core.records import Interrupted, Reply, Started
from ferrule.core.transcript import Transcript
from ferrule.journal import codec
from ferrule.testing import Call, ScriptedModel, call


async def dump_of_a_crash(tools, *later_records):
    """A conversation whose process ended while its one call, `c`, was running."""
    model = ScriptedModel([Call("c", tools[0].name, "{}"), "done"])
    history = (await Agent(model, tools).run("go")).conversation.history
    return codec.dump("t", [*history[: history.index(Started("c")) + 1], *later_records], has_journal=False)


def starts_and_ends(events):
    return [type(event) for event in events if isinstance(event, CallStart | CallEnd)]


@pytest.mark.parametrize("ticks", range(1, 6))
async def test_a_write_that_a_hook_left_behind_does_not_start_after_its_result(ticks, tmp_path):
    ran = []

    async def charge():
        ran.append(1)

    async def hook(call, proceed):
        proceeding = asyncio.create_task(proceed())
        for _ in range(ticks):  # the write is by now waiting for its start to be saved
            await asyncio.sleep(0)
        proceeding.add_done_callback(lambda task: task.cancelled() or task.exception())
        raise TimeoutError

    model = ScriptedModel([call("charge"), "done"])
    run = await Agent(model, [tool.write(charge)], hook=hook, journal=tmp_path / "runs.db").run("go")
    await asyncio.sleep(0.02)
    assert not ran or run.calls[0].outcome == "unknown" or "took effect" in run.calls[0].result


async def test_a_rerun_is_held_if_its_tool_stops_being_idempotent_before_it_starts(tmp_path):
    ran = []
    upsert = tool.write(lambda: ran.append(1), name="upsert", idempotent=True)
    dump = await dump_of_a_crash([upsert], Interrupted("c"))
    agent = Agent(ScriptedModel(["done"]), [upsert.replace(idempotent=False)], journal=tmp_path / "runs.db")
    run = await agent.load(dump).resume()
    assert [held.holds for held in run.pending] == [("unknown",)] and ran == [1]
    assert (await run.conversation.resume(approve=["c"])).status == "done" and ran == [1, 1]


async def test_a_stream_starts_a_call_that_a_crash_left_running_before_it_ends_it():
    tools = [tool.write(lambda: 1, name="charge")]
    chat = Agent(ScriptedModel(["done"]), tools).load(await dump_of_a_crash(tools))
    assert starts_and_ends([event async for event in chat.stream("hello?")]) == [CallStart, CallEnd]


async def test_a_stream_starts_an_agent_once_though_it_pauses_and_then_runs_out_of_time():
    async def slow():
        await asyncio.sleep(5)

    inner = Agent(ScriptedModel([call("wire")]), [tool.irreversible(lambda: 1, name="wire")])
    tools = [inner.as_tool(description="Pays.", locks=["a"]), tool.read(slow, locks=["b"])]
    model = ScriptedModel([[call("agent", request="pay"), call("slow")], "done"])
    events = [event async for event in Agent(model, tools, max_seconds=0.2).stream("go")]
    assert starts_and_ends(events) == [CallStart, CallStart, CallEnd, CallEnd]


async def test_an_interrupt_while_a_record_is_added_does_not_damage_the_journal(tmp_path, monkeypatch):
    class Interrupt(BaseException):
        """As a KeyboardInterrupt, which would also stop the test's own event loop."""

    append = Transcript.append

    def append_until_interrupted(transcript, record):
        append(transcript, record)
        if isinstance(record, Reply):
            monkeypatch.undo()
            raise Interrupt

    monkeypatch.setattr(Transcript, "append", append_until_interrupted)
    model = ScriptedModel([call("charge"), call("charge"), "done"])
    agent = Agent(model, [tool.write(lambda: 1, name="charge")], journal=tmp_path / "runs.db")
    chat = agent.conversation("t")
    with pytest.raises(Interrupt):
        await chat.run("go")
    assert agent.conversation("t").dump() == chat.dump()
    assert [each.outcome for each in (await chat.resume()).calls] == ["ok"]
    assert agent.conversation("t").dump() == chat.dump()
