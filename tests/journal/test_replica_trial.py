"""Short forms of the trials in benchmarks/replicas. Nothing here is timed."""

import asyncio
import subprocess
import sys

import pytest

from benchmarks.figures import ROOT
from ferrule import Agent, Journal, tool
from ferrule.testing import ScriptedModel

# Of the two calls in each run, the first begins, and the second has not yet asked for its lock.
_DIES_IN_TWO_WRITES = """
import asyncio, os, sys
from ferrule import Agent, tool
from ferrule.testing import ScriptedModel, call

both = asyncio.Barrier(2)

async def pay(account: str):
    "Pay."
    await both.wait()
    os._exit(0)

def turn(request):
    first, second = request.messages[0].parts[0]
    return [call("pay", account=first), call("refund", account=second)]

async def main():
    tools = [tool.write(pay, name=name, locks=["{account}"], trusted=True) for name in ("pay", "refund")]
    agent = Agent(ScriptedModel(turn), tools, journal=sys.argv[1], hook=second_comes_later)
    await asyncio.gather(*(agent.conversation(order).run(order) for order in ("ab", "ba")))

async def second_comes_later(call, proceed):
    if call.name == "refund":
        await asyncio.Event().wait()
    return await proceed()

asyncio.run(main())
"""


def trial(*options):
    command = [sys.executable, "-m", "benchmarks.replicas", *options]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.usefixtures("postgres")  # the trial starts its own, but is skipped for the same reasons
def test_replicas_that_are_killed_and_frozen_lose_nothing_and_repeat_nothing():
    done = trial("--runs", "60")
    assert done.returncode == 0, done.stdout + done.stderr
    for reached in ("60 runs done", "harm: freeze all", "harm: immediate restart", "held calls: unknown"):
        assert reached in done.stdout


@pytest.mark.usefixtures("postgres")
def test_the_replica_check_can_fail():
    assert "FAULT: an update was lost" in trial("--runs", "40", "--wave", "40", "--defeat", "locks").stdout


@pytest.mark.parametrize("through", ["postgres", "pgbouncer"])
def test_a_thousand_runs_at_once_succeed_on_ten_connections(request, through):
    request.getfixturevalue(through)
    from benchmarks.replicas.crowd import CONNECTIONS, run_crowd  # it needs the extra

    outcome = run_crowd(1000, accounts=100, through_pgbouncer=through == "pgbouncer")
    assert (outcome.done, outcome.lost_updates, outcome.refused_connections) == (1000, 0, 0)
    assert 0 < outcome.most_connections <= CONNECTIONS


async def test_runs_that_each_wait_behind_the_unknown_write_of_the_other_reach_the_inbox(postgres):
    url = postgres.new_journal(lease=1)
    subprocess.run([sys.executable, "-c", _DIES_IN_TWO_WRITES, url], check=True, timeout=60)
    journal = Journal(url)
    while len(journal.conversations(status="interrupted")) < 2:
        await asyncio.sleep(0.1)

    async def pay(account: str):
        """Pay."""
        raise AssertionError("a write that may yet land has this account")

    options = {"locks": ["{account}"], "trusted": True, "timeout": None}
    tools = [tool.write(pay, name=name, **options) for name in ("pay", "refund")]
    agent = Agent(ScriptedModel([]), tools, journal=journal)
    resuming = asyncio.gather(*(agent.conversation(order).resume() for order in ("ab", "ba")))
    for run in await asyncio.wait_for(resuming, 30):
        assert run.status == "paused" and any("It did not run" in (each.result or "") for each in run.calls)
    held = {(each.conversation_id, each.call.arguments["account"]) for each in journal.pending()}
    assert held == {("ab", "a"), ("ba", "b")}
