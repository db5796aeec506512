"""The same scenarios through the public API, on all four protocols, plain and streamed, on both drivers."""

import inspect
import json
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from ferrule import Agent, Image, ModelError, TextDelta, Tool, ToolError, tool
from ferrule.core.records import Setup
from ferrule.core.request import Request, UserMessage
from tests.mocks import PROTOCOLS, Fail, Turn, Use

pytestmark = pytest.mark.parametrize("provider", PROTOCOLS)
PNG = Image(b"\x89PNG\r\n\x1a\n" + bytes(16))
SPENT = {"anthropic": "enforced_spend_limit_reached", "gemini": "RequestsPerDayPerProject"}


@pytest.fixture(params=["in-process", "temporal"])
def make(request):
    """Makes an agent, or the client of a worker that serves it."""
    if request.param == "in-process":
        return Agent
    workers = request.getfixturevalue("workers")
    return lambda *given, **options: workers.serve(
        Agent(*given, **options), output_type=options.get("output_type", str)
    )


async def dumped(chat):
    text = chat.dump()
    return await text if inspect.isawaitable(text) else text


@pytest.fixture(params=["plain", "streamed"])
def ask(request):
    async def ask(agent, prompt="Go.", **options):
        if request.param == "plain":
            return await agent.run(prompt, **options)
        return [event async for event in agent.stream(prompt, **options)][-1]

    return ask


@tool.read(trusted=True)
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool.read(trusted=True)
def clock() -> str:
    """Tell the time."""
    return "noon"


ADD = Use("add", {"a": 1, "b": 2})


async def test_parallel_calls_then_a_dependent_one(serve, provider, make, ask):
    again = lambda seen: Use("add", {"a": int(seen.results[0].text), "b": 10})  # noqa: E731
    mock = serve(provider, [Turn("Let me see.", [ADD, Use("clock")]), again, "13 at noon, naïvely 🙂"])
    run = await ask(make(mock.model(), [add, clock], system="Be brief."))
    assert run.output == "13 at noon, naïvely 🙂"
    assert [result.text for result in mock.seen.results] == ["3", "noon", "13"]
    assert [entry.text for entry in mock.seen.entries[:2]] == ["Go.", "Let me see."]
    assert mock.seen.system.endswith("Be brief.")
    assert mock.seen.signatures == 2


async def test_each_request_extends_the_last_byte_for_byte(serve, provider, make, ask):
    mock = serve(provider, [ADD, ADD, ADD, "done"])
    await ask(make(mock.model(), [add], max_steps=3), tool_choice="add")
    for earlier, later in pairwise(mock.bodies):
        assert later.startswith(earlier.rpartition(b'],"tool')[0] or earlier[:-2])
    assert mock.seen.choice == "none"
    assert len(mock.connections) == 1


async def test_usage_is_counted_the_same_way(serve, provider, make, ask):
    mock = serve(provider, ["twelve chars"])
    usage = (await ask(make(mock.model()))).usage
    sent = len(mock.bodies[0]) // 4
    assert (usage.input_tokens, usage.cache_read_tokens) == (sent, sent // 2)
    assert (usage.output_tokens, usage.reasoning_tokens, usage.requests) == (4, 1, 1)


async def test_text_arrives_in_pieces(serve, provider, make):
    mock = serve(provider, ["A sentence that comes in several pieces."])
    events = [event async for event in make(mock.model()).stream("Go.")]
    pieces = [event.text for event in events if isinstance(event, TextDelta)]
    assert len(pieces) == 6 and "".join(pieces) == events[-1].output


async def test_errors_are_flagged_and_empty_results_are_taken(serve, provider, make, ask):
    @tool.read(trusted=True)
    def say(text: str) -> str:
        """Repeat it."""
        if text == "fail":
            raise ToolError("no such city")
        return text

    mock = serve(provider, [[Use("say", {"text": t}) for t in ("fail", "", '{"$ref":"a"}')], "ok"])
    await ask(make(mock.model(), [say]))
    assert [result.is_error for result in mock.seen.results] == [True, False, False]
    assert "no such city" in mock.seen.results[0].text


async def test_images_in_prompts_and_results(serve, provider, make, ask):
    @tool.read
    def photo() -> Image:
        """Take a photo."""
        return PNG

    mock = serve(provider, [[Use("photo"), Use("clock")], "A cat."])
    await ask(make(mock.model(), [photo, clock]), ["What is this?", PNG])
    assert mock.seen.entries[0].images == 1
    assert sum(entry.images for entry in mock.seen.entries[1:]) == 1


@pytest.mark.parametrize("choice", ["required", "add"])
async def test_a_forced_choice_lasts_one_turn(serve, provider, make, ask, choice):
    choices = []
    mock = serve(provider, lambda seen: choices.append(seen.choice) or ("3" if seen.results else ADD))
    await ask(make(mock.model(), [add, clock]), tool_choice=choice)
    assert choices == [choice, "auto"]


async def test_choice_none_keeps_the_tools(serve, provider, make, ask):
    mock = serve(provider, ["3"])
    await ask(make(mock.model(), [add]), tool_choice="none")
    assert mock.seen.choice == "none" and "add" in mock.seen.tools


@pytest.mark.parametrize("stop", ["truncated", "refused"])
async def test_a_cut_or_refused_turn_runs_nothing_and_the_conversation_goes_on(
    serve, provider, make, ask, stop
):
    mock = serve(provider, lambda seen: Turn("I", [ADD, Use("add", '{"a": 3')], stop))
    chat = make(mock.model(), [add], max_steps=2).conversation()
    run = await ask(chat)
    assert run.status != "done" and {call.outcome for call in run.calls} == {"not_run"}
    mock.script = lambda seen: "Fine."
    assert (await ask(chat)).output == "Fine."


async def test_a_blank_prompt_or_reply_leaves_a_valid_history(serve, provider, make, ask):
    mock = serve(provider, [Turn("\n", [ADD]), "", "Fine.", "Fine."])
    chat = make(mock.model(), [add]).conversation()
    await ask(chat, ["Go.", " "])
    assert (await ask(chat)).output == "Fine."


async def test_an_unknown_stop_reason_runs_nothing(serve, provider, make, ask):
    mock = serve(provider, [Turn(calls=[ADD], stop="something_new")])
    with pytest.raises(ModelError, match="something_new"):
        await ask(make(mock.model(), [add]))
    assert len(mock.bodies) == 1


async def test_s14_s19_odd_calls_are_replayed_legally(serve, provider, make, ask):
    odd = [
        Use("clock", "", "x"),
        Use("add", '{"a": 1,, }', "x"),
        Use("no such tool!", id=""),
        Use("", id="y"),
    ]
    mock = serve(provider, [odd, Use("add<|channel|>commentary", {"a": 1, "b": 2}, "x"), "done"])
    run = await ask(make(mock.model(), [add, clock]))
    assert [call.is_error for call in run.calls] == [False, True, True, True, False]
    assert [call.text for call in mock.seen.calls[:2]] == ["{}", "{}"]
    assert mock.seen.calls[-1].name == "add"


@pytest.mark.parametrize("breaks", ["eof", "reset", "error"])
async def test_a_broken_reply_runs_nothing_and_is_asked_for_again(
    serve, provider, make, ask, breaks, monkeypatch
):
    monkeypatch.setattr("ferrule.providers.model._FIRST_WAIT_SECONDS", 0)
    mock = serve(provider, [Turn(calls=[Use("clock")], breaks=breaks), ADD, "3"])
    run = await ask(make(mock.model(), [add, clock]))
    assert [call.name for call in run.calls] == ["add"]
    assert mock.bodies[0] == mock.bodies[1]


async def test_a_stream_that_breaks_after_text_is_not_repeated(serve, provider, make):
    mock = serve(provider, [Turn("Half of an answer", [ADD], breaks="eof"), "Whole."])
    chat = make(mock.model(), [add]).conversation()
    with pytest.raises(ModelError, match="ended before"):
        _ = [event async for event in chat.stream("Go.")]
    run = await chat.resume()
    assert (run.output, run.calls) == ("Whole.", [])


async def test_s17_passing_failures_are_retried_without_running_tools_again(serve, provider, make, ask):
    mock = serve(provider, [ADD, Fail(429), Fail(500), "3"])
    run = await ask(make(mock.model(), [add]))
    assert (run.output, len(run.calls), run.usage.requests) == ("3", 1, 2)


async def test_s17_spent_quota_fails_at_once(serve, provider, make, ask):
    mock = serve(provider, [Fail(429, "Your quota is spent", SPENT.get(provider, "insufficient_quota"))])
    with pytest.raises(ModelError, match="Your quota is spent") as caught:
        await ask(make(mock.model()))
    assert (caught.value.status, len(mock.bodies)) == (429, 1)


async def test_overflow_is_told_apart(serve, provider):

    mock = serve(provider, window=1000, refusals=1)
    with pytest.raises(ModelError) as caught:
        await mock.model().respond(Request(Setup(""), [UserMessage(("word " * 1000,))]))
    assert caught.value.overflow


class Place(BaseModel):
    city: Annotated[str, Field(min_length=2)]
    kind: Literal["port", "inland"] = "port"
    tags: list[str] = Field(default_factory=list)


async def test_a_typed_answer_is_native_and_works_with_tools(serve, provider, make, ask):
    mock = serve(provider, [ADD, '{"city": "B"}', '{"city": "Brest"}'])
    run = await ask(make(mock.model(), [add], output_type=Place), tool_choice="required")
    assert run.output == Place(city="Brest")
    assert set(mock.seen.output_schema["properties"]) == {"city", "kind", "tags"}
    assert "city" not in mock.seen.system


async def test_r5_a_null_for_an_optional_parameter_means_its_default(serve, provider, make, ask):
    @tool.read(trusted=True)
    def assign(owner: str | None, limit: int = 5) -> list:
        """Assign it."""
        return [owner, limit]

    mock = serve(provider, [Use("assign", {"owner": None, "limit": None}), "ok"])
    await ask(make(mock.model(), [assign]))
    assert json.loads(mock.seen.results[0].text) == [None, 5]
    assert "owner" in mock.seen.tools["assign"]["required"]
    assert ("assign" in mock.seen.strict) == (provider != "gemini")


@dataclass
class Dir:
    children: list["Dir"]


@dataclass
class Trip:
    start: Place
    end: Place
    stops: list[Place] = field(default_factory=list)


async def test_r7_r8_r9_odd_tools_beside_a_healthy_one(serve, provider, make, ask):
    @tool.read(trusted=True)
    def walk(root: Dir, trip: Trip | None = None) -> int:
        """Count the children."""
        return len(root.children)

    @tool.read(trusted=True)
    def tag(values: dict[str, int], größe: tuple[int, str] = (1, "a")) -> int:
        """Sum the values."""
        return sum(values.values())

    branches = [{"properties": {key: {"type": "string"}}, "required": [key]} for key in ("id", "mail")]
    find = Tool.from_json({"name": "find", "input_schema": {"anyOf": branches}}, lambda **_: 1, effect="read")
    deep = {"children": []}
    for _ in range(6):
        deep = {"children": [deep]}
    calls = [
        Use("walk", {"root": deep}),
        Use("tag", {"values": {"a": 2}}),
        Use("find", {"id": "7"}),
        Use("find"),
    ]
    mock = serve(provider, [calls, "ok"])
    run = await ask(make(mock.model(), [add, walk, tag, find]))
    assert [call.is_error for call in run.calls] == [False, False, False, True]
    assert set(mock.seen.tools["find"]["properties"]) == {"id", "mail"}
    assert mock.seen.tools["tag"]["properties"]["values"]["additionalProperties"] == {"type": "integer"}
    assert not mock.seen.strict & {"tag", "find"}
    assert ("add" in mock.seen.strict) == (provider != "gemini")


async def test_r16_reasoning_survives_saving_and_loading(serve, provider, make, ask):
    mock = serve(provider, [ADD, "3", "Still 3.", "Still 3."])
    chat = make(mock.model(), [add]).conversation()
    await ask(chat)
    loaded = make(mock.model(), [add]).load(await dumped(chat))
    await ask(chat, "Sure?")
    await ask(loaded, "Sure?")
    assert mock.bodies[-1] == mock.bodies[-2]
    assert mock.seen.signatures == 2


async def test_a_change_of_tools_is_not_refused(serve, provider, make, ask):
    mock = serve(provider, [ADD, "3", Use("clock"), "noon"])
    chat = make(mock.model(), [add]).conversation()
    await ask(chat)
    run = await ask(make(mock.model(), [clock]).load(await dumped(chat)))
    assert run.output == "noon" and mock.seen.signatures >= 1


@pytest.mark.parametrize("second", PROTOCOLS)
async def test_r11_any_provider_goes_on_with_any_other(serve, provider, make, second):
    start = serve("vllm", [[Use("add", {"a": 1, "b": 1}, "functions.add:0")], "2"])
    chat = make(start.model(), [add]).conversation()
    await chat.run("Go.")
    ids = []
    for name in (provider, second, provider):
        mock = serve(name, [Turn("Hm.", [ADD, ADD]), "3"])
        chat = make(mock.model(), [add]).load(await dumped(chat))
        assert (await chat.run("Again.")).output == "3"
        ids.append(mock.seen.calls[0].id)
    assert [result.text for result in mock.seen.results] == ["2"] + ["3"] * 6
    assert len(set(ids)) == 1 and ids[0].isidentifier()
    assert (b"Let me think" in mock.bodies[-1]) == (provider == "openai-chat")


async def test_settings_reach_the_request(serve, provider, make):
    mock = serve(provider, ["ok"])
    model = mock.model(max_output_tokens=777, reasoning_effort="low", headers={"X-Team": "blue"})
    await make(model).run("Go.")
    assert b":777" in mock.bodies[0] and b'"low"' in mock.bodies[0].lower()
    assert mock.headers["x-team"] == "blue"


async def test_a_long_run(serve, provider, make):
    steps = 200 if make is Agent else 30  # a step through Temporal takes a twentieth of a second
    mock = serve(provider, [*(Use("add", {"a": n, "b": 1}) for n in range(steps)), "done"], keep=1)
    run = await make(mock.model(), [add], max_steps=201).run("Go.")
    assert run.output == "done" and mock.seen.signatures == steps
