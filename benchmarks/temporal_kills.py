"""Runs on three worker processes that are killed and restarted, all paying into a few shared accounts.

    python -m benchmarks.temporal_kills [--runs 500]

A deposit whose worker was lost is held. This script then does what a person would: it looks in the books,
denies the call if the money is there, and approves it if not.
"""

import argparse
import asyncio
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.temporal_bank import Bank, start_worker
from ferrule.temporal import RemoteAgent
from tests.services import temporal_server


async def trial(address, folder, runs, accounts=5, at_once=50, every=5.0, pause=0.1, seed=0):
    """What happened, and a list of the promises that were broken."""
    bank, queue, chance = Bank(Path(folder, "bank.db")).create(), os.urandom(8).hex(), random.Random(seed)
    agent, seen, doors = RemoteAgent(address, queue=queue), Counter(), asyncio.Semaphore(at_once)

    def start():
        return start_worker(address, queue, bank, "--lost-after", "4", pause=pause)

    async def customer(number):
        async with doors:
            run = await agent.run(f"rate {number}:{number % accounts} rate")
            while run.pending:
                (held,) = run.pending
                paid = bank.sql("SELECT 1 FROM entries WHERE customer = ?", str(number))
                seen["unknown, had taken effect" if paid else "unknown, had not"] += 1
                run = await run.conversation.resume(**{"deny" if paid else "approve": [held.id]})
            seen[run.status] += 1

    async def kill():
        # The first kill goes by progress, since a quick machine could finish before any delay ends.
        while not bank.sql("SELECT 1 FROM entries"):
            await asyncio.sleep(0.02)
        while True:
            victim = chance.randrange(len(workers))
            workers[victim].kill()
            workers[victim].wait()
            workers[victim] = start()
            seen["kills"] += 1
            await asyncio.sleep(every * chance.uniform(0.5, 1.5))

    workers = [start() for _ in range(3)]
    try:
        await agent.run("rate")  # so that the killing begins once there is work to spoil
        killer = asyncio.create_task(kill())
        errors = await asyncio.gather(*map(customer, range(runs)), return_exceptions=True)
        killer.cancel()
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    payments = Counter(int(name) for (name,) in bank.sql("SELECT customer FROM entries"))
    total = sum(bank.balance(str(account)) for account in range(accounts))
    broken = [f"a run raised {error!r}" for error in errors if error]
    broken += [f"customer {n} paid {payments[n]} times" for n in range(runs) if payments[n] != 1]
    broken += [f"{seen['done']} of {runs} runs were done"] * (seen["done"] != runs)
    broken += [f"the accounts hold {total}, not {10 * runs}"] * (total != 10 * runs)
    return seen, broken


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    runs, began = parser.parse_args().runs, time.monotonic()
    with temporal_server() as address, tempfile.TemporaryDirectory() as folder:
        seen, broken = asyncio.run(trial(address, folder, runs))
    print(f"{dict(seen)} in {time.monotonic() - began:.0f} s", *broken or ["no promise was broken"], sep="\n")
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()
