"""Where services and models differ."""

import json

import pytest

from ferrule import Agent, ModelError, Tool, tool
from ferrule.core.records import Call, Definition, Reply
from ferrule.core.request import ToolResult, ToolResults
from ferrule.providers import HttpModel, resolve
from ferrule.providers.model import MAX_CONTINUATIONS
from ferrule.providers.services import SERVICES
from tests.mocks import KEY, PROTOCOLS, Fail, Turn, Use
from tests.providers.offline import body_of, hello
from tests.providers.test_contract import ADD, PNG, Place, add, clock

CLOSED = {"type": "object", "properties": {"n": {"type": "integer"}}, "additionalProperties": False}
FORCE_REFUSERS = [
    "anthropic:claude-opus-5-6",
    "anthropic:claude-fable-5-1",
    "deepseek:deepseek-flash",
    "ollama:q",
]


def definitions(count):
    return [Definition(f"t{n}", "A tool.", CLOSED) for n in range(count)]


def test_resolve():
    model = resolve("ollama:qwen3:8b")
    assert resolve(model) is model and repr(model) == "HttpModel('ollama:qwen3:8b')"
    assert body_of(model.name, hello())["model"] == "qwen3:8b"
    with pytest.raises(ValueError, match=r"anthropic:.*'local'"):
        resolve("gpt-5.5")
    with pytest.raises(ValueError, match="names no model"):
        resolve("openai:")
    with pytest.raises(TypeError, match="not NoneType"):
        resolve(None)


@pytest.mark.parametrize("setting", [{"timeout": 0}, {"retries": -1}, {"base_url": "localhost:1"}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        HttpModel("openai:m", **setting)


@pytest.mark.parametrize("prefix", SERVICES)
async def test_each_service_reads_its_variables_and_runs_the_loop(serve, monkeypatch, prefix):
    mock = serve(prefix, [ADD, '{"city": "Brest"}'])
    agent = Agent(mock.name, [add, clock], output_type=Place)
    variable, header = SERVICES[prefix].keys[-1]
    monkeypatch.setenv(SERVICES[prefix].url_variable, mock.url + "/")
    monkeypatch.setenv(variable, KEY + "\n")
    assert (await agent.run("Go.", tool_choice="add")).output.city == "Brest"
    assert mock.headers[header].removeprefix("Bearer ") == KEY
    assert bool(mock.seen.output_schema) != ('"city"' in mock.seen.system)


@pytest.mark.parametrize("prefix", ["anthropic", "openai", "gemini", "azure", "deepseek", "openrouter"])
async def test_a_missing_key_names_its_variable(serve, prefix):
    mock = serve(prefix)
    with pytest.raises(ModelError, match=SERVICES[prefix].keys[0][0]):
        await mock.model(api_key=None).respond(hello())
    assert not mock.bodies


@pytest.mark.parametrize("prefix", ["openai-chat", "ollama", "vllm", "llamacpp"])
async def test_ones_own_server_needs_no_key(serve, prefix):
    mock = serve(prefix, ["Hi"])
    await mock.model(api_key=None).respond(hello())
    assert "authorization" not in mock.headers


@pytest.mark.parametrize("name", FORCE_REFUSERS)
async def test_a_choice_that_cannot_be_forced_is_asked_for_and_the_prefix_stays(serve, name):
    mock = serve(name, [ADD, ADD, "3"])
    await Agent(mock.model(), [add]).run("Go.", tool_choice="add")
    first, _, last = mock.requests
    assert "Call the tool add now." in json.dumps(first["messages"][-1])
    assert last["messages"][: len(first["messages"])] == first["messages"]
    assert mock.seen.signatures == 2


async def test_a_forced_choice_refused_by_a_model_of_unknown_name(serve):
    mock = serve("anthropic:team-opus-5-6", [ADD, "3"], refusals=1)
    assert (await Agent(mock.model(), [add]).run("Go.", tool_choice="required")).output == "3"


async def test_a_signature_bound_to_another_prefix_is_dropped_once(serve):
    mock = serve("anthropic:team-opus-5-6", [ADD, "3", ADD, ADD, "3"], refusals=1)
    chat = Agent(mock.model(), [add]).conversation()
    await chat.run("Go.")
    await Agent(mock.model(), [add, clock]).load(chat.dump()).run("Again.")
    assert mock.seen.signatures == 2


@pytest.mark.parametrize("provider", PROTOCOLS)
async def test_a_schema_too_complex_for_strict_mode_is_sent_loose(serve, provider):
    mock = serve(provider, [Fail(400, "The compiled grammar is too large"), ADD, '{"city": "Brest"}'])
    await Agent(mock.model(), [add], output_type=Place).run("Go.")
    assert not mock.seen.strict and not mock.seen.output_schema and '"city"' in mock.seen.system


@pytest.mark.parametrize("provider", PROTOCOLS)
async def test_what_was_refused_stays_out_of_a_saved_conversation(serve, provider):
    script = [
        Fail(400, "Invalid schema"),
        Use("photo"),
        Fail(400, "Bad image"),
        "Done.",
        Use("photo"),
        "Done.",
    ]
    mock, tools = serve(provider, script), [add, tool.read(lambda: PNG, name="photo")]
    run = await Agent(mock.model(), tools).run("Go.")
    await Agent(mock.model(), tools).load(run.conversation.dump()).run("Again.")
    assert mock.bodies[-1].startswith(mock.bodies[3].rpartition(b"]")[0])
    assert not mock.seen.strict and sum(entry.images for entry in mock.seen.entries) == 1


async def test_a_refusal_that_nothing_helps_ends(serve):
    mock = serve("anthropic", lambda seen: Fail(400, "schema image tool_choice invalid signature"))
    with pytest.raises(ModelError):
        await Agent(mock.model(), [add]).run("Go.", tool_choice="add")
    assert len(mock.bodies) == 4


async def test_an_image_that_the_model_cannot_take_does_not_end_the_conversation(serve):
    mock = serve("deepseek:deepseek-flash", [Use("photo"), "I cannot see it."], refusals=1)
    await Agent(mock.model(), [tool.read(lambda: PNG, name="photo")]).run("Go.")
    assert "image/png) is left out" in mock.seen.results[0].text


async def test_older_gemini_gets_images_after_results_and_the_answers_schema_in_words(serve):
    mock = serve("gemini:gemini-2.5-pro", [Use("photo"), '{"city": "Brest"}'])
    await Agent(mock.model(), [tool.read(lambda: PNG, name="photo")], output_type=Place).run("Go.")
    assert (mock.seen.entries[-1].role, mock.seen.entries[-1].images) == ("user", 1)


async def test_r10_llamacpp_gets_no_pattern_and_the_true_one_still_holds(serve):
    schema = {
        "type": "object",
        "properties": {"code": {"type": "string", "pattern": "[A-Z]", "maxLength": 65536}},
    }
    check = Tool.from_json({"name": "check", "input_schema": schema}, lambda code: code, effect="read")
    mock = serve("llamacpp", [[Use("check", {"code": "a"}), Use("check", {"code": "A"})], "ok"])
    run = await Agent(mock.model(), [check]).run("Go.")
    assert [call.is_error for call in run.calls] == [True, False]


async def test_ollama_is_made_to_answer_by_leaving_the_tools_out(serve):
    mock = serve("ollama", ["3"])
    await Agent(mock.model(), [add]).run("Go.", tool_choice="none")
    assert not mock.seen.tools


async def test_anthropic_is_strict_within_its_allowance_and_caches(serve):
    mock = serve("anthropic", ["ok"])
    await mock.model().respond(hello(tools=definitions(40), schema=CLOSED))
    assert len(mock.seen.strict) == 19
    assert "cache_control" in mock.requests[0] and "cache_control" in mock.requests[0]["tools"][-1]


async def test_anthropic_streams_a_long_reply_unasked(serve):
    mock = serve("anthropic", ["ok"])
    assert (await mock.model(max_output_tokens=64_000).respond(hello())).text == "ok"
    assert mock.requests[0]["stream"]


@pytest.mark.parametrize(("name", "cap"), [("openai-chat:m", 128), ("azure:m", 128), ("gemini:m", 512)])
def test_too_many_tools_are_refused_before_sending(name, cap):
    assert body_of(name, hello(tools=definitions(cap)))
    assert body_of(name, hello(tools=definitions(cap + 1)), elsewhere=True)
    with pytest.raises(ModelError, match=f"at most {cap} tools, not {cap + 1}"):
        body_of(name, hello(tools=definitions(cap + 1)))


def test_chat_and_models_that_take_no_tools_while_reasoning():
    request = hello(tools=definitions(1))
    assert body_of("openai-chat:gpt-5.6-sol", request)["reasoning_effort"] == "none"
    with pytest.raises(ModelError, match=r"use 'openai:gpt-6\.3-astra'"):
        body_of("openai-chat:gpt-6.3-astra", request)


def test_extra_body_merges_adds_tools_and_removes_fields():
    extra = {"output_config": {"x": 1}, "tools": [{"type": "web"}], "cache_control": None}
    body = body_of("anthropic:m", hello(tools=definitions(1)), reasoning_effort="low", extra_body=extra)
    assert body["output_config"] == {"effort": "low", "x": 1}
    assert len(body["tools"]) == 2 and "cache_control" not in body


@pytest.mark.parametrize("provider", [*PROTOCOLS, "deepseek"])
async def test_r11_foreign_ids_stay_distinct_and_foreign_reasoning_is_left_out(serve, provider):
    calls = tuple(Call(id, "f", "[1]") for id in ("f.a:0", "f:a.0", "x" * 70, "x" * 71))
    reply = Reply(
        calls=calls, origin="other", native={"content": [{"type": "thinking", "thinking": "private"}]}
    )
    mock = serve(provider, ["ok"])
    await mock.model().respond(hello(reply, ToolResults(tuple(ToolResult(call, "1") for call in calls))))
    assert len(mock.seen.results) == 4 and b"private" not in mock.bodies[0]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(("provider", "pause"), [("anthropic", "pause_turn"), ("gemini", "CONTINUATION")])
async def test_a_paused_reply_is_continued_a_bounded_number_of_times(serve, provider, pause, streamed):
    mock, pieces = serve(provider, [Turn("One, ", stop=pause), Turn("two", [ADD])], thinking=False), []
    reply = await mock.model().respond(hello(), pieces.append if streamed else None)
    assert (reply.text, len(reply.calls), reply.usage.requests) == ("One, two", 1, 2)
    assert pieces == (["One, ", "two"] if streamed else [])
    assert (b"continuationToken" if provider == "gemini" else b"One, ") in mock.bodies[1]
    mock.script = lambda seen: Turn("on", stop=pause)
    with pytest.raises(ModelError, match=pause):
        await mock.model().respond(hello())
    assert len(mock.bodies) == 2 + 1 + MAX_CONTINUATIONS


@pytest.mark.parametrize(
    ("provider", "bad"), [("anthropic", "schema_enforcement_failed"), ("gemini", "MALFORMED_FUNCTION_CALL")]
)
async def test_a_bad_generation_is_discarded_and_tried_again(serve, provider, bad):
    mock = serve(provider, [Turn("x", [ADD], bad), "ok", *[Turn(stop=bad)] * 3])
    reply = await mock.model().respond(hello())
    assert (reply.text, reply.calls, reply.usage.requests) == ("ok", (), 2)
    with pytest.raises(ModelError, match=f"{bad}.*tried 3 times"):
        await mock.model().respond(hello())
