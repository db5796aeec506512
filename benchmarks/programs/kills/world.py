"""The tools. Each attempt gives a new random receipt, so an answer shows which attempts it came from."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from functools import wraps

from benchmarks.crashes.ledger import Ledger
from benchmarks.programs.kills.plan import IDEMPOTENT, IRREVERSIBLE, READS, WRITES, Plan
from ferrule import Context, Tool, ToolError, tool

UNLOCKED = ("ship",)


class World:
    """`reach` is told of each place at which the trial may kill the process."""

    def __init__(self, plan: Plan, ledger: Ledger, reach: Callable[[str], None]):
        self._plan = plan
        self._ledger = ledger
        self._reach = reach
        self.tools = [self._tool(name) for name in (*READS, *WRITES)]

    def _tool(self, name: str) -> Tool:
        def function(context: Context, job: str, account: int, note: str) -> str:
            """Do one job, and give its receipt."""
            steps = self._attempt(name, context, job, account, note)
            time.sleep(next(steps))
            return next(steps)

        @wraps(function)
        async def async_function(context: Context, job: str, account: int, note: str) -> str:
            steps = self._attempt(name, context, job, account, note)
            await asyncio.sleep(next(steps))
            return next(steps)

        chosen = async_function if self._plan.is_async[name] else function
        options = {"name": name} if name in UNLOCKED else {"name": name, "locks": ["account:{account}"]}
        if name in READS:
            return tool.read(chosen, **options)
        if not self._plan.is_guarded:
            options["allow"] = True
        if name in IRREVERSIBLE:
            return tool.irreversible(chosen, **options)
        return tool.write(chosen, idempotent=name in IDEMPOTENT, **options)

    def _attempt(self, name: str, context: Context, job: str, account: int, note: str) -> Iterator:
        """Yields how long to wait, and then the receipt."""
        ledger = self._ledger
        failure = None if ledger.find("entered", job=job) else self._plan.failure(job)
        ledger.add("entered", job=job, tool=name, call=context.call_id, account=account, note=note)
        self._reach("in a read" if name in READS else "in a write, before its effect")
        yield self._plan.seconds(job)
        if failure == "refused":
            ledger.add("refused", job=job)
            raise ToolError("Busy. Try again.")
        receipt = self._take_effect(name, job, context.idempotency_key)
        if name in WRITES:
            self._reach("in a write, after its effect")
        ledger.add("left", job=job)
        if failure == "answer lost":
            raise TimeoutError
        yield receipt

    def _take_effect(self, name: str, job: str, key: str) -> str:
        if name in IDEMPOTENT and (earlier := self._ledger.find("effect", key=key)):
            return earlier[0].receipt
        receipt = f"receipt-{os.urandom(6).hex()}"
        self._ledger.add("effect", job=job, tool=name, key=key, receipt=receipt)
        return receipt
