"""What is measured, and the lead over the cheapest peer that ferrule must have."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.figures import duration, megabytes
from benchmarks.overhead.client import Job
from benchmarks.overhead.work import Script

# Each job, with its number of rounds in a full run.
JOBS = {
    "cold": (Job(Script(steps=2), mode="cold"), 5),
    "step": (Job(Script(steps=5), runs=10, least_cpu=0.5), 5),
    "tools": (Job(Script(steps=5, tools=128), runs=10, least_cpu=0.5), 3),
    "waiting": (Job(Script(steps=5, latency=0.002), runs=10, least_cpu=0.25), 2),
    "long": (Job(Script(steps=200, calls=1, result_chars=2000)), 2),
    "delta": (Job(Script(steps=1, words=2000), runs=5, mode="streamed"), 3),
    "paced": (Job(Script(steps=1, words=500, pace=0.002), mode="streamed"), 2),
    "concurrent": (Job(Script(steps=5, latency=0.05), runs=1000, mode="together"), 3),
}


class Row(NamedTuple):
    title: str
    job: str
    target: float | None
    figure: str = "cpu"
    units: int = 1  # the figure is divided by this

    @property
    def show(self) -> Callable[[float], str]:
        return megabytes if self.figure == "memory" else duration


def _each(part: str, title: str, name: str, target: float | None) -> Row:
    job, _ = JOBS[name]
    return Row(title, name, target, units=job.runs * getattr(job.script, part))


ROWS = [
    Row("Cold process through a 2-step run", "cold", 2.5, "whole_cpu"),
    _each("steps", "One step: 10 async tools offered, 2 calls", "step", 8),
    _each("steps", "One step: 128 tools offered", "tools", 15),
    _each("steps", "One step: 10 tools, replies 2 ms late", "waiting", None),
    Row("200 steps, 2 KB results", "long", 8),
    _each("words", "One streamed text delta", "delta", 8),
    _each("words", "One delta, when they come 2 ms apart", "paced", None),
    Row("1,000 concurrent 5-step runs: CPU", "concurrent", 12),
    Row("1,000 concurrent 5-step runs: peak memory", "concurrent", 2.2, "memory"),
]
