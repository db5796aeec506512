"""Many large values in one turn, against gRPC's 4 MB a message and Temporal's 50 MB a history."""

import asyncio
from contextlib import suppress

import pytest

from ferrule import Agent, TextDelta, tool
from ferrule.core.records import Nested, Result
from ferrule.temporal import RemoteAgent
from ferrule.testing import ScriptedModel, call
from tests.helpers import outcomes, scripted

LARGE = "x" * 1_300_000


@tool.read(trusted=True)
def fetch() -> str:
    """A large text."""
    return LARGE


@tool.read(trusted=True)
def glance() -> None:
    """Glance."""


@tool.write(trusted=True, locks=["{name}"])
def save(name: str, text: str) -> int:
    """Save a text."""
    return len(text)


def delegating(count, inner_turn, *others):
    """An agent that runs so many inner agents at once. `inner_turn` gets the number of replies so far."""
    model = ScriptedModel(lambda request: inner_turn(len(request.messages) // 2, request))
    inner = Agent(model, [fetch], name="inner", context_tokens=10**7).as_tool(description="Works.")
    return scripted([inner, *others], [call("inner", request=f"part {n}") for n in range(count)])


async def followed(agent, temporal, followers, store=None):
    """The run, as each of these clients saw it while it went on."""
    chat = agent.conversation()
    await chat.start("Go.")
    others = RemoteAgent(temporal, queue=agent.queue, store=store)
    return await asyncio.gather(*(others.conversation(chat.id).result() for _ in range(followers)))


async def results_of(run):
    return [record for record in await run.conversation.history() if isinstance(record, Result)]


@pytest.mark.parametrize("has_store", [False, True])
async def test_eight_large_answers_reach_every_follower_whole(workers, temporal, tmp_path, has_store):
    store = tmp_path if has_store else None
    agent = workers.serve(delegating(8, lambda *_: LARGE), store=store)
    for run in await followed(agent, temporal, 6, store):
        assert run.output == "done"
        assert [result.whole == LARGE for result in await results_of(run)] == [True] * 8


async def test_thirty_large_answers_are_whole_with_a_store(workers, tmp_path):
    run = await workers.serve(delegating(30, lambda *_: LARGE), store=tmp_path).run("Go.")
    assert run.output == "done"
    assert [result.whole == LARGE for result in await results_of(run)] == [True] * 30


@pytest.mark.parametrize(
    "inner_turn",
    [lambda *_: LARGE, lambda replies, _: "Read." if replies else [call("fetch")] * 3],
    ids=["answers", "inner results"],
)
async def test_without_a_store_thirty_end_the_run_at_its_limit_with_every_result(workers, inner_turn):
    run = await workers.serve(delegating(30, inner_turn)).run("Go.")
    assert run.status == "limit" and "store" in run.reason
    assert len(await results_of(run)) == 30


async def test_large_inner_results_arrive_whole(workers, temporal):
    agent = workers.serve(delegating(4, lambda replies, _: "Read." if replies else [call("fetch")] * 2))
    run, *_ = await followed(agent, temporal, 3)
    inner = [record.record for record in await run.conversation.history() if isinstance(record, Nested)]
    assert [record.whole == LARGE for record in inner if isinstance(record, Result)] == [True] * 8
    assert run.output == "done"


async def test_large_inner_arguments_arrive_whole(workers, tmp_path):
    def turn(request):
        if len(request.messages) > 1:
            return request.messages[-1].results[0].text
        return call("save", name=f"{tmp_path.name} {request.messages[0].parts[0]}", text=LARGE)

    inner = Agent(ScriptedModel(turn), [save], name="inner", context_tokens=10**7)
    calls = [call("inner", request=str(n)) for n in range(5)]
    run = await workers.serve(scripted([inner.as_tool(description="Saves.")], calls)).run("Go.")
    assert [each.result for each in run.calls] == ["1300000"] * 5


async def test_an_inner_agent_gets_the_room_that_small_calls_leave(workers):
    async def turn(request):
        while len(await chat.history()) < 3 * 40:
            await asyncio.sleep(0.2)
        await asyncio.sleep(1)
        return LARGE if len(request.messages) > 1 else call("glance")

    inner = Agent(ScriptedModel(turn), [glance], name="inner").as_tool(description="Works.")
    calls = [call("inner", request="Work."), *[call("glance")] * 40]
    chat = workers.serve(scripted([inner, glance], calls)).conversation()
    assert outcomes((await chat.run("Go.")).calls) == ["ok"] * 41


async def test_many_clients_read_large_records_while_the_workflow_is_busy(workers):
    agent = workers.serve(scripted([fetch, glance], [call("fetch")] * 2, *[[call("glance")] * 10] * 10))
    chat = agent.conversation()
    running = asyncio.create_task(chat.run("Go."))

    async def read_again_and_again():
        while not running.done():
            with suppress(ValueError):  # it has not begun
                await agent.conversation(chat.id).history()

    await asyncio.gather(*(read_again_and_again() for _ in range(16)))
    assert running.result().output == "done"


async def test_large_prompts_are_taken_while_clients_read_large_records(workers):
    agent = workers.serve(Agent(ScriptedModel(lambda _: "done"), context_tokens=10**7))
    chat, prompt = agent.conversation(), "x" * 1_450_000
    await chat.run(prompt)

    async def send():
        return [(await chat.run(prompt)).output for _ in range(5)]

    async def read_again_and_again():
        while not sending.done():
            await agent.conversation(chat.id).history()

    sending = asyncio.create_task(send())
    await asyncio.gather(*(read_again_and_again() for _ in range(6)))
    assert sending.result() == ["done"] * 5


@pytest.mark.parametrize("piece", [100, len(LARGE)])
async def test_a_large_answer_is_streamed_whole(workers, piece):
    class Quick(ScriptedModel):
        async def respond(self, request, on_text=None):
            for start in range(0, len(LARGE), piece):
                on_text(LARGE[start : start + piece])
            return await super().respond(request, None)

    *events, run = [event async for event in workers.serve(Agent(Quick([LARGE]))).stream("Go.")]
    streamed = "".join(event.text for event in events if isinstance(event, TextDelta))
    assert (streamed == LARGE, run.output == LARGE) == (True, True)


async def test_a_large_edit_is_taken(workers, tmp_path):
    agent = scripted([save.replace(approval=True)], call("save", name=tmp_path.name, text=""))
    run = await workers.serve(agent).run("Go.")
    edit = {"name": tmp_path.name, "text": "x" * 400_000}
    assert (await run.conversation.resume(edit={run.pending[0].id: edit})).calls[0].result == "400000"
