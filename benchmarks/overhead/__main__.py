"""Measures ferrule beside its peers and a bare loop. The method is in docs/performance.md.

python -m benchmarks.overhead --write
python -m benchmarks.overhead --only step delta ferrule agno --rounds 3
"""

import argparse
import os
import resource
import sys

from benchmarks.figures import PAGE, duration, machine, write_section
from benchmarks.overhead import report
from benchmarks.overhead.bench import Bench
from benchmarks.overhead.chart import chart
from benchmarks.overhead.environments import TITLES, python_for
from benchmarks.overhead.rows import JOBS

_OPEN_FILES = 4096  # for 1,000 connections at once
_ENOUGH_SECONDS = 20  # of CPU: a measurement this long is steady, and is not taken again


def collect(jobs: list[str], contenders: list[str], rounds: int | None) -> report.Samples:
    pythons = {name: python_for(name) for name in contenders}
    samples: report.Samples = {name: {each: [] for each in contenders} for name in jobs}
    with Bench() as bench:
        for contender in contenders:  # fills the caches of bytecode and files
            bench.measure(contender, pythons[contender], JOBS["cold"][0])
        for name in jobs:
            job, usual_rounds = JOBS[name]
            for number in range(rounds or usual_rounds):
                first = number % len(contenders)
                for contender in contenders[first:] + contenders[:first]:
                    if not rounds and any(each["cpu"] > _ENOUGH_SECONDS for each in samples[name][contender]):
                        continue
                    sample = bench.measure(contender, pythons[contender], job)
                    samples[name][contender].append(sample)
                    spent = duration(sample["whole_cpu" if job.mode == "cold" else "cpu"])
                    print(f"{name}, round {number + 1}: {contender} {spent}", file=sys.stderr)
    return samples


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.overhead", description=__doc__.partition("\n")[0])
    names = [*JOBS, *TITLES]
    parser.add_argument("--only", nargs="+", default=[], choices=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--rounds", type=int, help="for every job, in place of its own number")
    parser.add_argument("--write", action="store_true", help="put the results in docs/performance.md")
    given = parser.parse_args()
    if given.write and given.only:
        parser.error("--write needs every figure, so it cannot go with --only")
    if given.rounds is not None and given.rounds < 1:
        parser.error("--rounds must be at least 1")
    return given


def main() -> None:
    given, load = options(), os.getloadavg()[0]
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, _OPEN_FILES), hard))
    jobs, contenders = (
        [name for name in every if name in given.only] or [*every] for every in (JOBS, TITLES)
    )
    results = report.outcomes(collect(jobs, contenders, given.rounds))
    tables = [report.costs(results)]
    if "ferrule" in contenders and results[0].cheapest:
        tables.insert(0, report.leads(results))
    print(*tables, sep="\n\n")
    if given.write:
        (PAGE.parent / "images" / "overhead.svg").write_text(chart(results), encoding="utf-8")
        write_section("overhead", "\n\n".join([*tables, report.packages(), f"Measured on: {machine(load)}"]))


if __name__ == "__main__":
    main()
