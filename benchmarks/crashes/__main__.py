"""Kills and signals real processes at seeded points of a mixed conversation, and checks ferrule's promises.

    python -m benchmarks.crashes [--kills 1000] [--seed 0] [--defeat PROTECTION] [--keep FOLDER]

`--defeat` takes one protection away, and stops at the first fault. `--keep` saves the ledger and the journal
of each conversation that shows a fault.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from importlib import import_module
from pathlib import Path

from benchmarks.crashes.defeats import DEFEATS
from benchmarks.crashes.ledger import Ledger
from benchmarks.crashes.oracle import faults_in
from benchmarks.crashes.plan import Plan
from benchmarks.crashes.processes import run_conversation
from benchmarks.crashes.program import Program
from ferrule.runtime.calls import execution

_LAZY_MODULES = (
    "ferrule.journal.journal",
    "ferrule.journal.sqlite.store",
    "httpcore2",
    "pydantic.dataclasses",
)


def do_lazy_imports() -> None:
    """Before any child is forked, so that none of them imports while a signal can come.

    A KeyboardInterrupt that lands inside CPython's importlib can leave the import lock held. A write's thread
    then blocks for ever at its own first import, whatever ferrule does.
    """
    Program(Plan(0), Ledger(), 0, print).agent()
    for name in _LAZY_MODULES:
        import_module(name)


def count(ledger: Ledger) -> Counter:
    """How much of each feature a conversation had, to show that the trial reaches them."""
    tally = Counter(conversations=1)
    signals = ledger.find("signalled")
    tally["kills and signals"] = len(signals)
    tally["kills and signals, of a process that was resuming"] = len(signals[1:])
    tally.update(f"signal: {entry.signals}" for entry in signals)
    tally.update(f"place: {entry.place}" for entry in signals)
    tally.update(f"stop: {entry.how}" for entry in ledger.find("stopped"))
    tally["deploys"] = ledger.find("opened")[-1].deploy
    tally["new messages over held calls"] = sum(1 for entry in ledger.find("interjected") if entry.held)
    tally["edits"] = len(ledger.find("decided", edited=True))
    tally.update(f"decisions on a hold: {hold}" for entry in ledger.find("decided") for hold in entry.holds)
    processes = Counter(call for call, _ in {(each.call, each.process) for each in ledger.find("entered")})
    tally["cut-off calls run again"] = sum(1 for times in processes.values() if times > 1)
    jobs = {entry.call: entry.job for entry in ledger.find("asked")}
    for history in ledger.find("finished")[-1:]:
        tally["prunings"] = len(history.prunings)
        tally.update(f"calls at depth {jobs[call].count('-') - 1}" for call in history.calls)
        tally.update(f"outcome: {outcome}" for _, outcome, _ in history.results)
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--defeat", choices=DEFEATS)
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    execution.RETRY_WAITS = (0.002, 0.008)
    do_lazy_imports()
    if options.defeat:
        DEFEATS[options.defeat]()
    tally, faults = Counter(), defaultdict(dict)
    seed, began = options.seed, time.perf_counter()
    while tally["kills and signals"] < options.kills and not (options.defeat and faults):
        plan = Plan(seed)
        folder = Path(tempfile.mkdtemp())  # a TemporaryDirectory would be removed when a child exits
        ledger = run_conversation(plan, folder, options.kills - tally["kills and signals"])
        for fault in faults_in(plan, ledger):
            faults[fault.kind][seed] = fault.where
            if options.keep:
                shutil.copytree(folder, options.keep / str(seed), dirs_exist_ok=True)
        shutil.rmtree(folder)
        tally.update(count(ledger))
        seed += 1
    for name, times in sorted(tally.items()):
        print(f"{times:6} {name}")
    for kind, places in faults.items():
        seed, where = next(iter(places.items()))
        print(f"FAULT: {kind}, in {len(places)} conversations, such as --seed {seed}: {where}")
    print(f"{len(faults) or 'no'} kinds of fault, {time.perf_counter() - began:.0f} s")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
