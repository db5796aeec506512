"""Measures ferrule's journal in PostgreSQL beside LangGraph's savers, on 100 steps with 2 KB results.

    python -m benchmarks.postgres_overhead [--rounds 5]

A step is a reply with one call, and that call's result. Both sides commit each before they go on, to the same
server with its default settings. The client's CPU is that of all its threads.
"""

import argparse
import os
import sys

from benchmarks.figures import duration, machine
from benchmarks.postgres_overhead import report
from benchmarks.postgres_overhead.bench import CONTENDERS, PINS, measure
from tests.postgres import Postgres

_STEPS = 100
_RUNS = 5  # in each measurement, as tables grow by whole pages and the server's CPU is counted in ticks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    rounds, load = parser.parse_args().rounds, os.getloadavg()[0]
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    names = list(CONTENDERS)
    samples: report.Samples = {name: [] for name in names}
    with Postgres() as server:
        [(version,)] = server.execute("SHOW server_version")
        for number in range(rounds):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                samples[name].append(sample := measure(server, name, _STEPS, _RUNS))
                print(f"round {number + 1}: {name} {duration(sample['cpu'])}", file=sys.stderr)
    pins = [pin for pin in PINS.read_text().split() if pin.startswith(("langgraph=", "langgraph-check"))]
    packages = ", ".join([f"PostgreSQL {version.split()[0]}", *(pin.replace("==", " ") for pin in pins)])
    print(report.leads(samples), report.costs(samples), packages, f"Measured on: {machine(load)}", sep="\n\n")


if __name__ == "__main__":
    main()
