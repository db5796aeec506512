"""Kills real processes at seeded points in programs, resumes each, and checks ferrule's promises.

    python -m benchmarks.programs.kills [--kills 500] [--seed 0] [--postgres] [--defeat NAME] [--keep FOLDER]

`--postgres` starts a server of its own, in place of SQLite. `--defeat` takes one protection away, and stops
at the first fault. `--keep` saves the files of each conversation that shows a fault. This needs Linux.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import nullcontext
from pathlib import Path

from benchmarks.crashes.ledger import Ledger
from benchmarks.programs.kills.defeats import DEFEATS
from benchmarks.programs.kills.oracle import faults_in
from benchmarks.programs.kills.plan import READS, Plan
from benchmarks.programs.kills.processes import adopt_orphans, run_conversation
from benchmarks.programs.kills.user import User
from ferrule.runtime.calls import execution
from tests.postgres import Postgres, missing_part

_MOST_WITHOUT_A_KILL = 20  # conversations in a row


def count(plan: Plan, ledger: Ledger) -> Counter:
    """How much of each feature a conversation had, to show that the trial reaches them."""
    kills = ledger.find("killed")
    tally = Counter(programs=1, kills=len(kills))
    tally["kills, of a process that was resuming"] = len(kills[1:])
    tally.update(f"place: {entry.place}" for entry in kills)
    tally.update(f"block: {kind}" for kind in plan.blocks)
    tally.update(f"effect: {entry.tool}" for entry in ledger.find("effect") if entry.tool not in READS)
    for decision in ("approved", "declined"):
        tally.update(f"{decision}: {hold}" for entry in ledger.find(decision) for hold in entry.holds)
    tally["calls"] = sum(len(entry.calls) - 1 for entry in ledger.find("finished"))
    tally["workers that ended with their killed host"] = len(ledger.find("orphaned", has_ended=True))
    return tally


def trial(options: argparse.Namespace, server: Postgres | None) -> tuple[Counter, dict[str, dict[int, str]]]:
    """The tally, and for each kind of fault where it first showed with each seed."""
    tally, faults = Counter(), defaultdict(dict)
    seed = last_killed = options.seed
    while tally["kills"] < options.kills and not (options.defeat and faults):
        plan = Plan(seed)
        folder = Path(tempfile.mkdtemp())  # a TemporaryDirectory would be removed when a child exits
        journal = server.new_journal(lease=1) if server else str(folder / "runs.db")
        ledger = run_conversation(plan, folder, journal, options.kills - tally["kills"])
        for fault in faults_in(plan, ledger):
            faults[fault.kind].setdefault(seed, fault.where)
            if options.keep:
                shutil.copytree(folder, options.keep / str(seed), dirs_exist_ok=True)
        shutil.rmtree(folder)
        tally.update(count(plan, ledger))
        if ledger.find("killed"):
            last_killed = seed
        elif seed - last_killed > _MOST_WITHOUT_A_KILL:
            faults["no program gets as far as its kill"][seed] = ""
            break
        seed += 1
    return tally, faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--defeat", choices=DEFEATS)
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    if options.postgres and (missing := missing_part("initdb")):
        parser.error(f"--postgres {missing}")
    execution.RETRY_WAITS = (0.002, 0.008)
    User(Plan(0), Ledger(), None, print)  # so that each child need not import what this needs
    if options.defeat:
        DEFEATS[options.defeat]()
    with Postgres() if options.postgres else nullcontext() as server:
        adopt_orphans()  # only now, or the server would be one
        began = time.perf_counter()
        tally, faults = trial(options, server)
    for name, times in sorted(tally.items()):
        print(f"{times:6} {name}")
    for kind, places in faults.items():
        seed, where = next(iter(places.items()))
        print(f"FAULT: {kind}, in {len(places)} programs, such as --seed {seed}: {where}")
    print(f"{len(faults) or 'no'} kinds of fault, {time.perf_counter() - began:.0f} s")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
