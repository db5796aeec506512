"""The agent that the Temporal benchmarks serve, and worker processes to serve it."""

import asyncio
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from ferrule import Agent, Context, tool
from ferrule.core.records import Reply
from ferrule.testing import call


class Bank:
    def __init__(self, path=None):
        self.path = path or os.environ["BANK"]

    def create(self):
        self.sql("PRAGMA journal_mode = WAL")
        self.sql("CREATE TABLE entries (key, customer, account, cents, balance)")
        return self

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.path, timeout=60, isolation_level=None)) as connection:
            return connection.execute(statement, values).fetchall()

    def balance(self, account):
        rows = self.sql("SELECT balance FROM entries WHERE account = ? ORDER BY rowid DESC LIMIT 1", account)
        return rows[0][0] if rows else 0


@tool.read(trusted=True)
async def rate(currency: str) -> float:
    """Today's exchange rate."""
    return 1.1


@tool.write(locks=["account:{account}"], trusted=True, timeout=None)
async def deposit(ctx: Context[Bank], customer: str, account: str, cents: int) -> int:
    """Pay into an account. Only the lock keeps two of these from losing an update."""
    pause = float(os.environ.get("PAUSE", 0))
    balance = await asyncio.to_thread(ctx.deps.balance, account) + cents
    await asyncio.sleep(pause)
    entry = (ctx.idempotency_key, customer, account, cents, balance)
    await asyncio.to_thread(ctx.deps.sql, "INSERT INTO entries VALUES (?, ?, ?, ?, ?)", *entry)
    await asyncio.sleep(pause)
    return balance


class Teller:
    """Answers at once. The prompt lists its calls: "rate", or "CUSTOMER:ACCOUNT" for a deposit."""

    name, context_window = "teller", 200_000

    async def respond(self, request, on_text=None):
        errands = request.messages[0].parts[0].split()[len(request.messages) // 2 :]
        if not errands:
            return Reply("done")
        customer, _, account = errands[0].partition(":")
        paying = call("deposit", customer=customer, account=account, cents=10)
        return Reply(calls=(paying if account else call("rate", currency="EUR"),))


agent = Agent(Teller(), [rate, deposit])


def start_worker(address, queue, bank, *options, pause=0):
    command = [sys.executable, "-m", "ferrule", "worker", "--temporal", address, "--queue", queue, *options]
    return subprocess.Popen(
        [*command, "--agent", f"{__name__}:agent", "--deps", f"{__name__}:Bank"],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"BANK": str(bank.path), "PAUSE": str(pause)},
        stdout=subprocess.DEVNULL,
        stderr=None if os.environ.get("SHOW_WORKERS") else subprocess.DEVNULL,
    )
