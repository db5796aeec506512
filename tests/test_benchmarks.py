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
from benchmarks.postgres_overhead import bench as postgres_bench
from benchmarks.postgres_overhead import report as postgres_report
from benchmarks.postgres_overhead.work import RESULT_CHARS, next_call, read_page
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


def test_the_journal_in_postgres_is_measured_with_all_that_it_stores(postgres):
    sample = postgres_bench.measure(postgres, "ferrule", steps=20, runs=2)
    assert sample["cpu"] > 0
    assert sample["bytes"] > 20 * RESULT_CHARS / 2


def test_the_stand_in_refuses_a_wrong_result():
    assert next_call(5, 3, lambda: read_page(0)).arguments == {"page": 1}
    with pytest.raises(RuntimeError, match="wrong tool result"):
        next_call(5, 3, lambda: read_page(1))


def test_each_lead_in_postgres_is_over_the_best_peer_for_that_figure():
    costs = {"ferrule": (1, 1), "quick": (3.99, 9), "small": (9, 3)}
    samples = {name: [{"cpu": cpu, "bytes": size}] for name, (cpu, size) in costs.items()}
    lines = postgres_report.leads(samples).splitlines()[2:]
    assert [[cell.strip() for cell in line.split("|")][2:6] for line in lines] == [
        ["quick", "3.9x", "4x", "missed"],
        ["small", "3.0x", "3x", "met"],
    ]


def test_writing_changes_only_the_marked_place(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("before\n<!-- a -->\nold\n<!-- /a -->\nafter\n")
    write_section("a", "new", page)
    assert page.read_text() == "before\n<!-- a -->\n\nnew\n\n<!-- /a -->\nafter\n"
