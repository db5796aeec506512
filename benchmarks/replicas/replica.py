"""One replica: it starts its share of the runs, resumes anyone's, and serves an inbox, by the public API.

It reads its settings from the first line of its standard input, and ends when that closes.
"""

import asyncio
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path

from benchmarks.replicas.defeats import DEFEATS
from benchmarks.replicas.ledger import Ledger
from benchmarks.replicas.person import Person
from benchmarks.replicas.plan import REPLICAS, Plan
from benchmarks.replicas.program import Program
from ferrule import BusyError, Journal, JournalError

_TICK_SECONDS = 0.15


class Replica:
    def __init__(self, number: int, url: str, plan: Plan, ledger: Ledger):
        self._share = list(plan.turns)[number::REPLICAS]
        self._plan = plan
        self._ledger = ledger
        self._agent = Program(plan, ledger).agent(url)
        self._journal = Journal(url)
        self._person = Person(number, plan, ledger)
        self._driving: dict[str, asyncio.Task] = {}

    async def serve(self) -> None:
        self._ledger.add("up")
        while True:
            # The replicas all look at the same instants, so that they race for the same calls.
            await asyncio.sleep(_TICK_SECONDS - time.time() % _TICK_SECONDS)
            self._start_new_runs()
            with suppress(JournalError):
                await self._serve_inbox()
                await self._resume_interrupted()

    def _start_new_runs(self) -> None:
        """As a client does, it sends a prompt again only if it never learnt that the run had begun."""
        released = {run for entry in self._ledger.find("released") for run in entry.runs}
        for run in self._share:
            if run in released and run not in self._ledger.seen_runs and run not in self._driving:
                self._drive(run, "run", self._start(run))

    async def _start(self, run: str) -> None:
        if not await asyncio.to_thread(self._journal.summary, run):
            await self._agent.conversation(run, owner=self._plan.owners[run]).run(run)

    async def _serve_inbox(self) -> None:
        for each in await asyncio.to_thread(self._journal.pending):
            run = each.conversation_id
            if run not in self._driving and (decision := self._person.decide(each.call)):
                resuming = self._agent.conversation(run, owner=each.owner).resume(**decision)
                self._drive(run, "decision", resuming, decision)

    async def _resume_interrupted(self) -> None:
        for each in await asyncio.to_thread(self._journal.conversations, status="interrupted"):
            if each.id not in self._driving:
                self._drive(each.id, "recovery", self._agent.conversation(each.id, owner=each.owner).resume())

    def _drive(self, run: str, purpose: str, work: Coroutine, decision: dict | None = None) -> None:
        async def drive() -> None:
            self._ledger.add("driving", run=run)
            ending = await self._ending_of(work)
            self._ledger.add("drove", run=run, purpose=purpose, ending=ending, decision=decision)
            del self._driving[run]

        self._driving[run] = asyncio.create_task(drive())

    async def _ending_of(self, work: Coroutine) -> str:
        try:
            await work
        except BusyError:
            return "busy"
        except JournalError as error:
            return "lease or lock lost" if "has lost" in str(error) else "other journal error"
        except Exception as error:
            if isinstance(error, ValueError) and "came too late" in str(error):
                return "too late"
            self._ledger.add("failed", traceback=traceback.format_exc())
            return "failed"
        return "returned"


def _exit_with_the_fleet() -> None:
    sys.stdin.read()
    os._exit(0)


def main(number: int, url: str, ledger: str, seed: int, runs: int, defeat: str | None) -> None:
    threading.Thread(target=_exit_with_the_fleet, daemon=True).start()
    if defeat:
        DEFEATS[defeat]()

    async def serve() -> None:  # on a loop, a journal connects at its first use, and the server may be down
        await Replica(number, url, Plan(seed, runs), Ledger(Path(ledger))).serve()

    asyncio.run(serve())


if __name__ == "__main__":
    main(**json.loads(sys.stdin.readline()))
