"""1,000 runs at once in one process, each a read and a locked write, as a role that may have 10 connections.

python -m benchmarks.replicas.crowd [--runs 1000] [--accounts 100] [--pgbouncer]
"""

import argparse
import asyncio
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import psycopg

from ferrule import Agent, Journal, tool
from ferrule.extend import Request
from ferrule.testing import Call, ScriptedModel, call
from tests.postgres import PgBouncer, Postgres

CONNECTIONS = 10

_POOL_SIZE = 4
_GATHERING_SECONDS = 60


@dataclass
class Outcome:
    done: int  # runs that answered, and that the journal lists as done
    lost_updates: int
    most_connections: int  # in samples, 20 ms apart
    refused_connections: int  # the journal would try again, so a refusal need not fail a run
    seconds: float
    cpu: float


def run_crowd(runs: int, accounts: int, through_pgbouncer: bool) -> Outcome:
    with ExitStack() as stack:
        server = stack.enter_context(Postgres(lc_messages="C"))
        server.execute(f"ALTER ROLE app CONNECTION LIMIT {CONNECTIONS}")
        endpoint = stack.enter_context(PgBouncer(server, _POOL_SIZE)) if through_pgbouncer else server
        journal, balances = Journal(endpoint.url()), Counter()
        with _counting_connections(server) as counts:
            began, cpu = time.perf_counter(), time.process_time()
            answered = asyncio.run(_run_all(journal, runs, accounts, balances))
            seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
        done = answered & {each.id for each in journal.conversations(status="done")}
        refused = (server.folder / "log").read_text().count("too many connections for role")
    return Outcome(len(done), runs - balances.total(), max(counts), refused, seconds, cpu)


async def _run_all(journal: Journal, runs: int, accounts: int, balances: Counter) -> set[str]:
    everyone = asyncio.Barrier(runs)

    @tool.read(trusted=True)
    async def balance(account: int) -> int:
        """Read a balance."""
        return balances[account]

    @tool.write(locks=["account:{account}"], trusted=True)
    async def deposit(account: int) -> str:
        """Add one cent."""
        before = balances[account]
        await asyncio.sleep(0.001)
        balances[account] = before + 1
        return "Added."

    async def respond(request: Request) -> Call | str:
        account, step = int(request.messages[0].parts[0]), len(request.messages) // 2
        if step == 0:  # no run goes on until all hold their leases
            await asyncio.wait_for(everyone.wait(), _GATHERING_SECONDS)
        return [call("balance", account=account), call("deposit", account=account), "Done."][step]

    agent = Agent(ScriptedModel(respond), [balance, deposit], journal=journal)
    ended = await asyncio.gather(*(agent.run(str(number % accounts)) for number in range(runs)))
    return {run.conversation.id for run in ended if [each.outcome for each in run.calls] == ["ok", "ok"]}


@contextmanager
def _counting_connections(server: Postgres) -> Iterator[list[int]]:
    counts, is_over = [], threading.Event()

    def watch() -> None:
        with psycopg.connect(server.url("admin"), autocommit=True) as connection:
            while not (counts and is_over.wait(0.02)):
                query = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'app'"
                counts.append(connection.execute(query).fetchone()[0])

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield counts
    finally:
        is_over.set()
        watcher.join()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--accounts", type=int, default=100)
    parser.add_argument("--pgbouncer", action="store_true", help=f"with {_POOL_SIZE} connections")
    options = parser.parse_args()
    outcome = run_crowd(options.runs, options.accounts, options.pgbouncer)
    print(
        f"{outcome.done} of {options.runs} runs done in {outcome.seconds:.1f} s, with {outcome.cpu:.1f} s of "
        f"CPU; {outcome.lost_updates} lost updates; at most {outcome.most_connections} connections, and "
        f"{outcome.refused_connections} refused"
    )
    return 1 if outcome.done != options.runs or outcome.lost_updates or outcome.refused_connections else 0


if __name__ == "__main__":
    sys.exit(main())
