"""Replays a set of jobs, and reports how many a large model got right.

To record: `--export DIR` writes each request that has no recording as <hash>.json. Put each to a model that
sees nothing else, save its reply as <hash>.reply, and run again with `--import DIR`. A reply is the source of
a program, or a JSON list of direct calls: [{"name": ..., "arguments": {...}}]. Repeat for the second tries.
"""

import argparse
import asyncio
import logging
import textwrap
from pathlib import Path

from benchmarks.programs.jobs import first, recordings, second
from benchmarks.programs.jobs.playing import play

SETS = {"first": first.JOBS, "second": second.JOBS}
_FAILURE_CHARS = 2_000


async def play_all(jobs):
    replies = recordings.load()
    return [await play(job, replies) for job in jobs]


def report(outcomes):
    for outcome in outcomes:
        for number, failure in enumerate(outcome.failures, 1):
            print(f"{outcome.job}, try {number} ({outcome.used[number - 1]}):")
            print(textwrap.indent(failure[:_FAILURE_CHARS], "    "), end="\n\n")
    print(f"Of {len(outcomes)} jobs, with model-written programs:")
    print(f"  right at the first try: {sum(each.right_at == 1 for each in outcomes)}")
    print(f"  right within two: {sum(each.right_at is not None for each in outcomes)}")
    print(f"  waiting for a recording: {sum(bool(each.missing) for each in outcomes)}")


def prune():
    outcomes = asyncio.run(play_all([job for jobs in SETS.values() for job in jobs]))
    replies = recordings.load()
    recordings.save({key: replies[key] for outcome in outcomes for key in outcome.used})


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.programs.jobs", description=__doc__)
    parser.add_argument("--set", choices=SETS, default="second")
    parser.add_argument("--export", type=Path, metavar="DIR", help="write the requests with no recording")
    parser.add_argument("--import", type=Path, metavar="DIR", dest="replies", help="take in replies first")
    parser.add_argument("--prune", action="store_true", help="drop the recordings that neither set uses")
    options = parser.parse_args()
    logging.getLogger("ferrule").setLevel(logging.CRITICAL)  # some tools fail on purpose
    if options.replies:
        recordings.import_replies(options.replies)
    if options.prune:
        prune()
    outcomes = asyncio.run(play_all(SETS[options.set]))
    if options.export:
        for outcome in outcomes:
            recordings.export_requests(outcome.missing, options.export)
    report(outcomes)


if __name__ == "__main__":
    main()
