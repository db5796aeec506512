"""OpenTelemetry's providers can be set only once, so each test has a process of its own."""

import json
import subprocess
import sys

PROGRAM = """
import json, sys
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from ferrule import Agent, Usage, tool
from ferrule.testing import Reply, ScriptedModel, call

spans, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))

@tool.read
def find(name: str):
    with trace.get_tracer("app").start_as_current_span("query"):
        return "private result"

@tool.read
async def fail():
    raise RuntimeError("private Bearer abc123def456ghi789")

calls = [call("find", name="private name"), call("fail"), call("zzz")]
model = ScriptedModel([calls, Reply("ok", usage=Usage(7, 2))])
model.name = "gemini:g-1"
Agent(model, [find, fail], name="desk", telemetry=json.loads(sys.argv[1])).run_sync("private prompt")
finished = spans.get_finished_spans()
names = {span.context.span_id: span.name for span in finished}
data = reader.get_metrics_data()
print(json.dumps({
    "spans": [[s.name, s.parent and names[s.parent.span_id], dict(s.attributes), len(s.events)]
              for s in finished],
    "metrics": data and {m.name: [[dict(p.attributes), p.sum] for p in m.data.data_points]
                         for m in data.resource_metrics[0].scope_metrics[0].metrics},
}))
"""


def python(*arguments):
    return subprocess.run(
        [sys.executable, "-c", *arguments], capture_output=True, text=True, check=True
    ).stdout


def test_spans_nest_and_hold_no_content():
    text = python(PROGRAM, "true")
    spans, metrics = json.loads(text).values()
    root = "invoke_agent desk"
    assert {name: parent for name, parent, *_ in spans} == {
        root: None,
        "chat g-1": root,
        "execute_tool find": root,
        "execute_tool fail": root,
        "execute_tool unknown": root,
        "query": "execute_tool find",
    }
    attributes = {name: attributes for name, _, attributes, _ in spans}
    assert attributes["execute_tool fail"]["error.type"] == "RuntimeError"
    assert attributes["chat g-1"]["gen_ai.provider.name"] == "gcp.gemini"
    assert attributes[root]["gen_ai.usage.input_tokens"] == 7
    assert [total for _, total in metrics["gen_ai.client.token.usage"]] == [7, 2]
    assert "gen_ai.client.operation.duration" in metrics
    assert "private" not in text and not any(events for *_, events in spans)


def test_content_on_request_with_secrets_masked():
    text = python(PROGRAM, '"content"')
    assert all(f"private {word}" in text for word in ("prompt", "name", "result")) and "abc123" not in text


def test_off_means_no_spans_and_no_import():
    assert [span[0] for span in json.loads(python(PROGRAM, "false"))["spans"]] == ["query"]
    run = "import sys, ferrule; ferrule.Agent(ferrule.testing.ScriptedModel(['a'])).run_sync('go'); "
    assert python(run + "print(any('telemetry' in name for name in sys.modules))") == "False\n"


def test_the_plan_request_has_a_span_and_its_tokens_count():
    turns = """
@tool.write
def save(): ...

plan = Reply('{"plan": [{"tool": "save"}]}', usage=Usage(100, 10))
model = ScriptedModel([call("find", name="x"), call("save"), Reply("ok", usage=Usage(7, 2))], plan=plan)
model.name = "gemini:g-1"
Agent(model, [find, save], name="desk").run_sync("private prompt")
"""
    program = PROGRAM[: PROGRAM.index("calls = [")] + turns + PROGRAM[PROGRAM.index("finished = ") :]
    spans, metrics = json.loads(python(program)).values()
    assert [parent for name, parent, *_ in spans if name == "chat g-1"] == ["invoke_agent desk"] * 4
    assert [total for _, total in metrics["gen_ai.client.token.usage"]] == [107, 12]
