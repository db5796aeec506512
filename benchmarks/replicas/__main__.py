"""Three replicas finish runs on shared accounts, while they are killed and frozen and the server restarts.

    python -m benchmarks.replicas [--runs 500] [--seed 0] [--pgbouncer] [--defeat PROTECTION] [--keep FOLDER]

The runs come in waves, and each wave meets one harm. The seed gives the runs and the order of the harms; what
a harm hits depends on timing too. `--defeat` takes one protection away. `--keep` saves the ledger, the
replicas' logs and the journal's tables.
"""

import argparse
import random
import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.replicas.defeats import DEFEATS
from benchmarks.replicas.fleet import LEASE_SECONDS, Fleet
from benchmarks.replicas.ledger import Ledger
from benchmarks.replicas.oracle import faults_in
from benchmarks.replicas.plan import Plan
from ferrule import Journal
from tests.postgres import PgBouncer, Postgres

_POOL_SIZE = 4
_STALL_SECONDS = 30  # with no run ending, after the last harm


def in_shuffled_rounds(names: list[str], chance: random.Random) -> Iterator[str]:
    while True:
        yield from chance.sample(names, len(names))


def send_waves(plan: Plan, fleet: Fleet, ledger: Ledger, seed: int, wave: int) -> None:
    runs = list(plan.turns)
    harms = in_shuffled_rounds(list(fleet.harms), random.Random(f"harms {seed}"))
    for first, harm in zip(range(0, len(runs), wave), harms, strict=False):
        fleet.wait_until_up()
        ledger.add("released", runs=runs[first : first + wave], harm=harm)
        fleet.harms[harm]()


def wait_for_the_runs(plan: Plan, fleet: Fleet, journal: Journal) -> None:
    most, since = 0, time.monotonic()
    while most < len(plan.turns) and time.monotonic() - since < _STALL_SECONDS:
        fleet.require_alive()
        time.sleep(0.2)
        if (done := len(journal.conversations(status="done"))) > most:
            most, since = done, time.monotonic()


def count(ledger: Ledger, journal: Journal) -> Counter:
    """How much of each feature and failure the trial reached."""
    tally = Counter(f"runs {each.status}" for each in journal.conversations())
    tally.update(f"harm: {entry.harm}" for entry in ledger.find("released"))
    for entry in ledger.find("caught"):
        tally[f"writes {entry.how} {'after' if entry.has_landed else 'before'} they landed"] += 1
    tally.update(f"{entry.purpose}: {entry.ending}" for entry in ledger.find("drove"))
    tally["effects"] = ledger.effects.total()
    offers = defaultdict(set)
    for entry in ledger.find("decided"):
        offers[entry.offer].add((entry.by, entry.yes, entry.is_unknown))
    for said in offers.values():
        people, verdicts, is_unknown = map(set, zip(*said, strict=True))
        tally["held calls: unknown" if True in is_unknown else "held calls: approval"] += 1
        tally["held calls that two people decided"] += len(people) > 1
        tally["held calls on which they disagreed"] += len(verdicts) > 1
    for write in journal.audit():
        tally[f"writes with the outcome {write.outcome}"] += 1
        tally["writes by the inner agent"] += "/" in write.call_id
        tally["writes started again"] += write.starts > 1
    return tally


def keep(folder: Path, server: Postgres, target: Path) -> None:
    shutil.copytree(folder, target, dirs_exist_ok=True)
    for table in ("conversations", "records", "leases", "locks"):
        rows = server.execute(f"SELECT row_to_json(t)::text FROM ferrule.ferrule_{table} AS t")
        (target / table).write_text("".join(f"{row}\n" for (row,) in rows))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--wave", type=int, default=10, help="runs for each harm")
    parser.add_argument("--pgbouncer", action="store_true", help=f"with {_POOL_SIZE} connections for all")
    parser.add_argument("--defeat", choices=DEFEATS)
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    plan, faults, began = Plan(options.seed, options.runs), defaultdict(list), time.perf_counter()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ledger = stack.enter_context(closing(Ledger(folder / "ledger")))
        server = stack.enter_context(Postgres())
        endpoint = stack.enter_context(PgBouncer(server, _POOL_SIZE)) if options.pgbouncer else server
        settings = {"url": endpoint.url(lease=LEASE_SECONDS), "ledger": str(folder / "ledger")}
        settings |= {"seed": options.seed, "runs": options.runs, "defeat": options.defeat}
        with Fleet(server, ledger, folder / "log", settings) as fleet:
            send_waves(plan, fleet, ledger, options.seed, options.wave)
            journal = Journal(server.url())
            wait_for_the_runs(plan, fleet, journal)
        for kind, where in faults_in(plan, ledger, journal):
            faults[kind].append(where)
        for name, times in sorted(count(ledger, journal).items()):
            print(f"{times:6} {name}")
        if options.keep:
            keep(folder, server, options.keep)
    for kind, places in faults.items():
        print(f"FAULT: {kind}, {len(places)} times, such as: {places[0]}")
    print(f"{len(faults) or 'no'} kinds of fault, {time.perf_counter() - began:.0f} s")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
