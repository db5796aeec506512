"""Tool search, with the service's own loading or with the dispatcher."""

import json
from dataclasses import replace
from itertools import pairwise, permutations

import pytest

from ferrule import Agent, ModelError, tool
from ferrule.core.records import Call, Definition, Reply, Setup
from ferrule.core.request import ToolResult, ToolResults
from ferrule.providers import HttpModel, schemas
from ferrule.tools.toolbox import Toolbox
from tests.mocks import PROTOCOLS, Fail, Use
from tests.providers.offline import hello
from tests.runtime.test_tool_search import CATALOGUE, WIRE, filler, get_weather, wire_money

NATIVE = ("anthropic", "openai")
TOOLS = [*map(filler, range(20)), get_weather, wire_money]
WITH_LONG = [*TOOLS, tool.read(lambda: "word " * 2500, name="long", trusted=True)]
SEARCH = Use("search_tools", {"query": "transfer funds"})
ASK = "Will it rain?"


def wire(seen):
    """Calls the found tool in the one way that the request allows."""
    if "call_tool" in seen.tools:
        return Use("call_tool", {"name": "wire_money", "arguments": WIRE})
    assert "wire_money" in seen.loaded
    return Use("wire_money", WIRE)


def agent_on(mock, tools=TOOLS, **options):
    return Agent(mock.model(), tools, tool_search=True, **options)


def wired(run):
    return [call.result for call in run.calls if call.name == "wire_money"]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("provider", NATIVE)
async def test_a_found_tool_is_called_by_its_name_under_one_prefix(serve, provider, streamed):
    mock = serve(provider, [SEARCH, wire, [SEARCH, SEARCH], wire, "Done."])
    agent = agent_on(mock)
    run = [event async for event in agent.stream(ASK)][-1] if streamed else await agent.run(ASK)
    assert wired(run) == ['"5"'] * 2 and "wire_money" not in mock.seen.tools
    assert not any(b"call_tool" in body for body in mock.bodies)
    assert all(later.startswith(earlier[:-2]) for earlier, later in pairwise(mock.bodies))
    assert mock.seen.signatures == 4


@pytest.mark.parametrize(
    ("name", "native"),
    [
        ("anthropic:claude-sonnet-4-5-20250929", True),
        ("anthropic:claude-opus-5", True),
        ("anthropic:claude-sonnet-4-20250514", False),
        ("anthropic:claude-opus-4-1", False),
        ("anthropic:claude-3-5-haiku-latest", False),
        ("openai:gpt-5.4-mini", True),
        ("openai:gpt-5.4-nano-2026-03-17", False),
        ("openai:gpt-5.2", False),
        ("openai-chat:gpt-5.5", False),
        ("gemini", False),
    ],
)
async def test_which_models_load_tools(serve, name, native):
    mock = serve(name, [SEARCH, wire, "Done."])
    assert wired(await agent_on(mock).run(ASK)) == ['"5"']
    assert ("call_tool" not in mock.seen.tools) == native
    assert mock.model().declares_deferred_tools == (native and "claude" in name)


@pytest.mark.parametrize(("first", "second"), list(permutations(PROTOCOLS, 2)))
async def test_a_conversation_with_searches_goes_on_anywhere_and_back(serve, first, second):
    mocks = [serve(name, [wire, "Done."]) for name in (first, second, first)]
    mocks[0].script.appendleft(SEARCH)
    chat = agent_on(mocks[0]).conversation()
    for mock in mocks:
        chat = agent_on(mock).load(chat.dump())
        assert wired(await chat.run(ASK)) == ['"5"']
        form = "wire_money" if mock.prefix in NATIVE else "call_tool"
        assert {call.name for call in mock.seen.calls} == {"search_tools", form}


@pytest.mark.parametrize("provider", NATIVE)
async def test_a_conversation_goes_on_when_search_is_switched_off(serve, provider):
    mock = serve(provider, [SEARCH, wire, "Done.", "Again."])
    run = await agent_on(mock).run(ASK)
    await Agent(mock.model(), [wire_money]).load(run.conversation.dump()).run("And?")
    assert not mock.seen.loaded and len(mock.seen.results) == 2


async def prune(chat, mock):
    """Fill the context until the first result has become a stub."""
    for _ in range(6):
        mock.script.extend([Use("long"), "Done."])
        await chat.run("More.")
    assert any(b"Left out to save room" in body for body in mock.bodies)


@pytest.mark.parametrize("provider", NATIVE)
async def test_a_pruned_search_loads_its_tools_when_it_is_read_again(serve, provider):
    mock = serve(provider, [replace(SEARCH, id="first"), wire, "Done."])
    chat = agent_on(mock, WITH_LONG, context_tokens=16_000).conversation()
    await chat.run(ASK)
    await prune(chat, mock)
    assert not mock.seen.loaded and b'call_id=\\"first\\"' in mock.bodies[-1]
    mock.script.extend([Use("read_result", {"call_id": "first"}), wire, "Done."])
    assert wired(await chat.run("Once more.")) == ['"5"']
    assert b"call_tool" not in mock.bodies[-1]


@pytest.mark.parametrize("provider", NATIVE)
async def test_a_refusal_gives_the_dispatcher_once_and_for_all(serve, provider):
    mock = serve(provider, [SEARCH, wire, "Done."], loading=False, refusals=1)
    chat = agent_on(mock, WITH_LONG, context_tokens=16_000).conversation()
    assert wired(await chat.run(ASK)) == ['"5"']
    await prune(chat, mock)
    mock.script.append("Still here.")
    await agent_on(mock, WITH_LONG, context_tokens=16_000).load(chat.dump()).run("And?")
    assert "call_tool" in mock.seen.tools


@pytest.mark.parametrize("provider", NATIVE)
async def test_a_refusal_in_mid_conversation_rewrites_the_calls_so_far(serve, provider):
    mock = serve(provider, [SEARCH, wire, Fail(400, "unsupported content"), wire, "Done."])
    assert wired(await agent_on(mock).run(ASK)) == ['"5"'] * 2
    assert [call.name for call in mock.seen.calls] == ["search_tools", "call_tool", "call_tool"]


@pytest.mark.parametrize("refusal", [Fail(400, "prompt is too long"), Fail(413)])
async def test_a_gateway_that_finds_the_catalogue_too_large_gets_the_dispatcher(serve, refusal):
    mock = serve("anthropic", [refusal, SEARCH, wire, "Done."])
    assert wired(await agent_on(mock).run(ASK)) == ['"5"'] and not mock.seen.deferred


async def test_deferred_tools_take_no_room(serve):
    mock = serve("anthropic", [SEARCH, wire, "Done."], window=4000, typed=False)
    assert wired(await agent_on(mock, CATALOGUE, context_tokens=4000).run(ASK)) == ['"5"']
    assert len(mock.seen.deferred) > 990


@pytest.mark.parametrize("provider", NATIVE)
async def test_a_concession_that_did_not_help_is_taken_back(serve, provider):
    mock = serve(provider, [SEARCH, *[Fail(400, "Your credit balance is too low")] * 2, wire, "Done."])
    chat = agent_on(mock).conversation()
    with pytest.raises(ModelError, match="credit"):
        await chat.run(ASK)
    await chat.resume()
    assert "call_tool" not in mock.seen.tools and mock.seen.signatures == 2


@pytest.mark.parametrize("provider", NATIVE)
async def test_a_search_that_fails_or_finds_nothing_says_so(serve, provider):
    mock = serve(provider, [[Use("search_tools", {"q": 1}), Use("search_tools", {"query": "zzz"})], "No."])
    await agent_on(mock).run(ASK)
    said = " ".join(entry.text for entry in mock.seen.entries)
    assert "`query`" in said and "No tool matches" in said


async def test_a_reference_names_only_a_declared_tool(serve):
    toolbox = Toolbox(TOOLS)
    toolbox.fit(1000, None, True)
    gone, calls = Definition("gone", "", {}), [Call(id, "search_tools", "{}") for id in "ab"]
    found = [(gone, wire_money.definition), (gone,)]
    results = tuple(ToolResult(call, "", found=each) for call, each in zip(calls, found, strict=True))
    setup = Setup("", toolbox.listing([]), deferred=(wire_money.definition,))
    mock = serve("anthropic", ["ok"])
    await mock.model().respond(replace(hello(Reply(calls=tuple(calls)), ToolResults(results)), setup=setup))
    assert mock.seen.loaded == ["wire_money"] and "no longer available: gone" in mock.seen.results[1].text


async def test_the_catalogue_is_rewritten_once_and_a_changed_tool_anew(serve, monkeypatch):
    mock = serve("anthropic", lambda seen: "ok", typed=False)
    model, tools, rewritten, adapt = mock.model(), [*map(filler, range(300)), wire_money], [], schemas.adapt
    await Agent(model, tools).run("report")
    monkeypatch.setattr(
        "ferrule.providers.anthropic.adapt",
        lambda *given, **more: rewritten.append(1) or adapt(*given, **more),
    )
    await Agent(model, [*tools[:-1], wire_money.replace(description="Changed.")]).run("report")
    assert 0 < len(rewritten) < 30 and json.loads(mock.bodies[-1])["tools"][-1]["description"] == "Changed."


def test_the_tool_cap_holds_only_at_the_services_own_address(serve, monkeypatch):
    caps = {name: HttpModel(f"{name}:m").max_tools for name in ("openai-chat", "azure", "gemini", "openai")}
    assert caps == {"openai-chat": 128, "azure": 128, "gemini": 512, "openai": None}
    assert serve("gemini").model().max_tools is None
    monkeypatch.setenv("OPENAI_BASE_URL", serve("openai-chat").url)
    assert HttpModel("openai-chat:m").max_tools is None


async def test_search_comes_on_past_the_cap(serve):
    mock = serve("azure", ["ok"])
    await Agent(mock.model(), map(filler, range(128))).run(ASK)
    assert "search_tools" in mock.seen.tools
