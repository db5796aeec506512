"""OpenTelemetry's provider can be set only once, so this has a process of its own."""

import json
import subprocess
import sys
from pathlib import Path

PROGRAM = """
import asyncio, json, os, sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from ferrule import tool
from ferrule.temporal import RemoteAgent, Worker
from tests.temporal.support import obedient, script

spans, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("app")

@tool.read
def find(name: str):
    with tracer.start_as_current_span("query"):
        return "private result"

async def main():
    prompt = script([["find", {"name": "private name"}]])
    async with Worker(obedient([find], name="clerk"), sys.argv[1], queue="traced", drain=0):
        agent = RemoteAgent(sys.argv[1], queue="traced")
        with tracer.start_as_current_span("request"):
            await agent.run(prompt)
        await (await agent.start(prompt)).result()

asyncio.run(main())
finished = sorted(spans.get_finished_spans(), key=lambda span: span.start_time)
names = {span.context.span_id: span.name for span in finished}
print(json.dumps([[s.name, s.parent and names[s.parent.span_id], dict(s.attributes)] for s in finished]))
"""


def test_a_runs_spans_hang_under_the_clients_or_else_under_one_of_the_workers(temporal):
    said = subprocess.check_output([sys.executable, "-c", PROGRAM, temporal], cwd=Path(__file__).parents[2])

    def under(root):
        ask = ["chat scripted", root]
        return [ask, ["execute_tool find", root], ["query", "execute_tool find"], ask]

    assert [span[:2] for span in json.loads(said)] == [
        ["request", None],
        ["invoke_agent traced", "request"],
        *under("invoke_agent traced"),
        ["invoke_agent clerk", None],
        *under("invoke_agent clerk"),
    ]
    assert b"private" not in said
