"""Programs together with search, inner agents, providers, streams, telemetry and MCP."""

import json
import logging
from itertools import pairwise

import pytest

from ferrule import Agent, CallEnd, CallProgress, CallStart, Context, tool
from ferrule.mcp import connect_sync
from ferrule.mcp.intake import Intake
from ferrule.testing import call
from ferrule.tools.stubs import Stubs
from tests.helpers import scripted
from tests.mcp.support import READ, config, listed, raw, use
from tests.mocks import PROTOCOLS, Fail, Use
from tests.programs.support import obedient, python, run_code, value_of
from tests.providers.test_loading import NATIVE


@tool.read(trusted=True)
def add(ctx: Context, a: int, b: int) -> int:
    """Add two numbers."""
    ctx.progress("adding")
    return a + b


@tool.irreversible(trusted=True)
def wire_money(to: str) -> list[str]:
    """Transfer funds to a bank account."""
    return [to]


FILLERS = [tool.read(lambda: 1, name=f"report_{n}", description="Show a report.") for n in range(20)]
STUB = "async def wire_money(*, to: str) -> list[str]"
ADDING = Use("run_code", {"code": "await add(a=1, b=2)"})


@pytest.mark.parametrize("provider", [*PROTOCOLS, "azure", "ollama", "vllm"])
async def test_each_provider_can_be_made_to_write_a_program(serve, provider):
    mock = serve(provider, [ADDING, ADDING, "done"])
    await Agent(mock.model(), [add], programs=True, context_tokens=50_000).run("Go.", tool_choice="run_code")
    assert [result.text for result in mock.seen.results] == ["3", "3"] and len(mock.seen.calls) == 2
    for earlier, later in pairwise(mock.bodies):
        assert later.startswith(earlier.rpartition(b'],"tool')[0] or earlier[:-2])


async def test_a_service_that_refuses_a_long_description_gets_it_in_the_system_text(serve):
    refusal = (
        "Invalid 'tools[2].function.description': string too long. "
        "Expected a string with maximum length 1024, but got a string with length 1602 instead."
    )
    mock = serve("azure", [Fail(400, refusal, "string_above_max_length"), ADDING, "done", "again"])
    run = await Agent(mock.model(), [add], programs=True).run("Go.")
    await Agent(mock.model(), [add], programs=True).load(run.conversation.dump()).run("And?")
    for body in mock.requests[1:]:
        assert max(len(each["function"]["description"]) for each in body["tools"]) <= 1024
    assert run.calls[0].result == "3" and "async def add(" in mock.seen.system


@pytest.mark.parametrize("provider", [*NATIVE, "gemini"])
async def test_a_search_shows_the_stubs_of_what_it_finds(serve, provider):
    search = Use("search_tools", {"query": "transfer funds"})
    mock = serve(provider, [search, Use("run_code", {"code": "await wire_money(to='a')"}), "done"])
    tools, options = [*FILLERS, wire_money], {"tool_search": True, "embeddings": False}
    run = await Agent(mock.model(), tools, programs=True, approve=lambda _: True, **options).run("A report.")
    assert run.calls[1].result == '["a"]' and STUB in mock.bodies[1].decode()
    assert STUB not in json.dumps(
        [each for each in mock.requests[0]["tools"] if not each.get("defer_loading")]
    )


def test_the_linter_and_evals_get_only_the_agents_own_tools():
    assert list(obedient([add]).tools) == list(obedient([add], programs=False).tools)


def test_a_conversation_without_a_tool_cannot_call_it_from_a_program():
    chat = obedient([add, wire_money]).conversation(tools=[add])
    (failed,) = chat.run_sync("await wire_money(to='a')  # type: ignore").calls
    assert "NameError" in failed.result and not failed.calls


async def test_a_call_is_held_in_a_program_in_an_agent_in_a_program(tmp_path):
    def deploy():
        clerk = obedient([wire_money], name="clerk").as_tool(description="Does errands.")
        return obedient([clerk], journal=tmp_path / "runs.db").conversation("c")

    (held,) = (await deploy().run("[await clerk(request='await wire_money(to=\"a\")')]")).pending
    assert held.id.count("/") == 3 and held.description == wire_money.description
    run = await deploy().resume(approve=[held.id])
    assert run.calls[0].result == '["done"]' and run.usage.requests == 4


async def test_a_stream_has_the_programs_calls_under_its_id():
    clerk = scripted([add], call("add", a=1, b=1), name="clerk").as_tool(description="Adds.")
    *events, run = [
        each async for each in obedient([add, clerk]).stream("await add(a=1, b=2)\nawait clerk(request='Go')")
    ]
    (outer,) = run.calls
    added, asked = (each.id for each in outer.calls)
    assert added.startswith(f"{outer.id}/")
    assert [
        (type(each), each.call_id if isinstance(each, CallProgress) else each.call.id)
        for each in events
        if isinstance(each, CallStart | CallProgress | CallEnd)
    ] == [
        (CallStart, outer.id),
        *((kind, call_id) for call_id in (added, asked) for kind in (CallStart, CallProgress, CallEnd)),
        (CallEnd, outer.id),
    ]


def test_each_call_is_logged_and_the_run_ends_once(caplog):
    with caplog.at_level(logging.INFO, "ferrule"):
        run_code("await add(a=1, b=2)", add)
    assert caplog.text.count("to 'add': ok") == caplog.text.count("ended: done") == 1


def test_spans_nest_under_the_programs():
    code = """
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    from ferrule import tool
    from tests.programs.support import obedient

    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    trace.set_tracer_provider(provider)
    look = tool.read(lambda: trace.get_tracer("app").start_span("query").end(), name="look")
    tools = [look, tool.irreversible(lambda: 1, name="pay")]
    run = obedient(tools, name="desk").run_sync("await look()\\nawait look()\\nawait pay()")
    run.conversation.resume_sync(approve=[run.pending[0].id])
    names = {span.context.span_id: span.name.split()[-1] for span in spans.get_finished_spans()}
    for span in spans.get_finished_spans():
        if span.parent and not span.name.startswith("chat"):
            print(names[span.parent.span_id], names[span.context.span_id], sep=">")
    """
    looked = ["look>query", "run_code>look"]
    assert python(code).split() == [*looked, *looked, "desk>run_code", "run_code>pay", "desk>run_code"]


@pytest.mark.parametrize(
    ("code", "outcome"), [("await add(a=1, b=2)", "ok"), ("await wire_money(to='a')", "error")]
)
async def test_a_served_agent_runs_programs_and_cannot_approve_their_calls(code, outcome):
    async def report(text): ...

    clerk = obedient([add, wire_money], name="clerk").as_tool(description="Does errands.")
    result = await Intake([clerk], None, True, 30_000).call(clerk, {"request": code}, report)
    assert (result.outcome == "ok") == (outcome == "ok")
    assert outcome == "ok" or "wire_money needs a person's yes" in result.text


ROW = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def wrapped(schema, **others):
    return {"type": "object", "properties": {"result": schema}, "required": ["result"], **others}


def test_an_mcp_tool_gives_a_program_its_structure_and_the_model_its_text():
    text = {"type": "object", "properties": {"content": {"type": "string"}}, "required": ["content"]}
    rows = wrapped({"type": "array", "items": {"$ref": "#/$defs/Row"}}, **{"$defs": {"Row": ROW}})
    cases = {  # its schema, text and structure; what a program gets, and as what; what the model is shown
        "row": (ROW, "One row.", {"n": 1}, {"n": 1}, "SRowResult", '{"_content":"One row.","n":1}'),
        "text": (text, "a\nb", {"content": "a\nb"}, {"content": "a\nb"}, "STextResult", "a\nb"),
        "count": (wrapped({"type": "integer"}), "5", {"result": 5}, 5, "int", "5"),
        "rows": (rows, '{"n":1}', {"result": [{"n": 1}]}, [{"n": 1}], "list[Row]", '[{"n":1}]'),
        "bare": (None, '{"n": 1}', {"n": 1}, {"n": 1}, "Any", '{"n":1}'),
        "plain": (None, "Words.", None, "Words.", "Any", "Words."),
        "broken": ({"type": 7, "properties": []}, '{"n": 1}', {"n": 1}, {"n": 1}, "Any", '{"n":1}'),
        "absurd": ("text", "Words.", None, "Words.", "Any", "Words."),
    }
    server = raw(
        *(listed(name, READ) | {"outputSchema": case[0]} for name, case in cases.items()),
        entry={"ferrule": {"concurrency": 2}},
    )
    with connect_sync(config(s=server)) as tools:
        stubs = Stubs(tools)
        for name, (_, said, structure, value, hint, shown) in cases.items():
            reply = {"result": {"content": [{"type": "text", "text": said}], "structuredContent": structure}}
            assert stubs.by_tool[f"s__{name}"].signature.endswith(f"-> {hint}: ...")
            assert value_of(f"[await s__{name}(reply={reply!r})]", *tools) == [value]
            assert use(tools, f"s__{name}", reply=reply).result == shown
        assert all(each.options["concurrency"] == 2 for each in tools)
