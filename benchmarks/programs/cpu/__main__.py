"""Measures the CPU of a call in a program, in ferrule and in Pydantic AI's code mode.

    python -m benchmarks.programs.cpu [--rounds 5] [--calls 1000]

Each sample is a new process, which times whole runs of a program with one call and with `--calls`. Their
difference gives the cost of a call. What is left of the short run is the cost of a program, with the two
steps of a scripted model. The contenders take turns to go first, and the figures are medians.
"""

import argparse
import json
import os
import subprocess
import sys
from itertools import product
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.figures import ROOT, clean_environment, duration, machine, table, verdict
from benchmarks.overhead.bench import _NO_TELEMETRY
from benchmarks.programs.cpu.clock import Cpu
from benchmarks.programs.cpu.environment import peer_python
from benchmarks.programs.cpu.work import SHAPES, STYLES

TARGET = 1 / 3


class Sample(NamedTuple):
    call: float
    call_in_worker: float
    program: float
    whole_run: float
    packages: str


def measure(name: str, python: Path | str, shape: str, style: str, calls: int) -> Sample:
    command = [python, "-m", "benchmarks.programs.cpu.client", json.dumps([name, shape, style, calls])]
    environment = clean_environment() | _NO_TELEMETRY
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=600)
    if done.returncode:
        raise RuntimeError(f"{name} failed:\n{done.stderr[-3000:]}")
    said = json.loads(done.stdout.splitlines()[-1])
    short, long = Cpu(*said["short"]), Cpu(*said["long"])
    call = long.since(short, calls - 1)
    return Sample(sum(call), call.workers, sum(short) - sum(call), sum(long), said["packages"])


def middle(samples: list[Sample], figure: str) -> float:
    return median(getattr(sample, figure) for sample in samples)


def compared(ours: list[Sample], theirs: list[Sample], figure: str) -> list[str]:
    one, other = middle(ours, figure), middle(theirs, figure)
    return [duration(one), duration(other), f"{one / other:.2f}"]


def report(results: dict[str, tuple[list[Sample], list[Sample]]], calls: int) -> str:
    head, of_calls, of_programs = ["ferrule", "Pydantic AI", "Ratio"], [], []
    for case, (ours, theirs) in results.items():
        ratios = [one.call / other.call for one, other in zip(ours, theirs, strict=True)]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        workers = " and ".join(compared(ours, theirs, "call_in_worker")[:2])
        is_met = middle(ours, "call") <= TARGET * middle(theirs, "call")
        of_calls.append([case, *compared(ours, theirs, "call"), spread, workers, verdict(is_met)])
        of_programs.append([case, *compared(ours, theirs, "program"), *compared(ours, theirs, "whole_run")])
    whole = [f"Run of {calls:,} calls: ferrule", *head[1:]]
    tables = [
        table(["One more call", *head, "By round", "Of which in the worker", "At most a third"], of_calls),
        table(["One program", *head, *whole], of_programs),
    ]
    return "\n\n".join([*tables, f"{ours[0].packages}; {theirs[0].packages}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--calls", type=int, default=1000)
    options, load = parser.parse_args(), os.getloadavg()[0]
    if options.rounds < 1 or options.calls < 50:
        parser.error("it takes at least 1 round, and 50 calls to stand out from the noise")
    contenders = [("ferrule", sys.executable), ("pydantic_ai", peer_python())]
    results = {}
    for number, shape, style in product(range(options.rounds), SHAPES, STYLES):
        sides = results.setdefault(f"{shape}, {style} tool", ([], []))
        for side in (1, 0) if number % 2 else (0, 1):
            sides[side].append(measure(*contenders[side], shape, style, options.calls))
    print(report(results, options.calls), f"Measured on: {machine(load)}", sep="\n")


if __name__ == "__main__":
    main()
