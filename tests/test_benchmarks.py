"""The benchmarks run, and notice a contender that does not do the work. Nothing here is timed."""

import json
import sys

import pytest

from benchmarks.figures import write_section
from benchmarks.overhead import report
from benchmarks.overhead.bench import Bench
from benchmarks.overhead.client import Job
from benchmarks.overhead.contenders import with_ferrule
from benchmarks.overhead.work import Script
from ferrule import ModelError


@pytest.fixture(scope="module")
def bench():
    with Bench() as running:
        yield running


@pytest.mark.parametrize("contender", ["ferrule", "floor"])
@pytest.mark.parametrize(
    "job",
    [Job(Script(steps=3, tools=128), 4, "together"), Job(Script(steps=1, words=50), 2, "streamed", 0.01)],
    ids=["calls", "stream"],
)
def test_a_contender_does_the_work_and_is_measured(bench, contender, job):
    sample = bench.measure(contender, sys.executable, job)
    assert sample.keys() == {"cpu", "whole_cpu", "memory"}
    assert sample["whole_cpu"] > sample["cpu"]


@pytest.mark.parametrize(
    ("built", "complaint", "tally"),
    [
        (Script(steps=2, result_chars=79), "wrong tool result", {"answered": 1, "refused": 1}),
        (Script(steps=2, tools=9), "9 tools are offered", {"refused": 1}),
    ],
)
async def test_the_server_refuses_other_work_than_the_script_asks(bench, built, complaint, tally):
    script = Script(steps=2)
    await with_ferrule.Contender(bench.url, script.functions()).run(
        json.dumps(script)
    )  # it knows these tools
    bench.tally()
    contender = with_ferrule.Contender(bench.url, built.functions())
    with pytest.raises(ModelError, match=complaint):
        await contender.run(json.dumps(script))
    assert bench.tally() == tally


@pytest.mark.parametrize(("peer", "cells"), [(8.0, ["8.0x", "8x", "met"]), (7.99, ["7.9x", "8x", "missed"])])
def test_the_lead_is_over_the_cheapest_peer(peer, cells):
    costs = {"ferrule": 1.0, "agno": peer, "langchain": 50.0, "floor": 0.5}
    results = report.outcomes({"long": {name: [{"cpu": cpu}] for name, cpu in costs.items()}})
    line = report.leads(results).splitlines()[-1]
    assert [cell.strip() for cell in line.split("|")][2:6] == ["Agno", *cells]


def test_writing_changes_only_the_marked_place(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("before\n<!-- a -->\nold\n<!-- /a -->\nafter\n")
    write_section("a", "new", page)
    assert page.read_text() == "before\n<!-- a -->\n\nnew\n\n<!-- /a -->\nafter\n"
