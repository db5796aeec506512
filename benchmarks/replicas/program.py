"""The program under trial: a bank's tools, an agent with a clerk, and a model that follows the plan."""

import asyncio
import json
import time
from collections.abc import Iterator

from benchmarks.replicas.ledger import Ledger
from benchmarks.replicas.plan import IDEMPOTENT, IRREVERSIBLE, WRITES, Job, Plan, changes, job_of
from ferrule import Agent, Context, Tool, tool
from ferrule.extend import Call, Recorded, Request, RunEvent, Started, ToolResults
from ferrule.testing import ScriptedModel

ANSWER = "All done."


def settled(job: str) -> str:
    """Words in a result or a denial which tell the model not to ask for the job again."""
    return f"{job} is settled."


class Program:
    def __init__(self, plan: Plan, ledger: Ledger):
        self._plan = plan
        self._ledger = ledger

    def agent(self, journal: str) -> Agent:
        tools = [self._tool(name, style) for name in ("balance", *WRITES) for style in ("sync", "async")]
        clerk = Agent(ScriptedModel(self._respond), tools, name="clerk", observers=[self])
        tools.append(clerk.as_tool(description="Does one job.", trusted=True))
        return Agent(ScriptedModel(self._respond), tools, journal=journal, observers=[self])

    def notify(self, event: RunEvent) -> None:
        """This comes before the start is stored, so a person can always tell which process may be writing."""
        if isinstance(event, Recorded) and isinstance(event.record, Started):
            call = event.record.call_id
            if "clerk" not in call:
                self._ledger.add("starting", run=call.partition("-")[0], call=call, job=job_of(call))

    def _respond(self, request: Request) -> list[Call] | str:
        """The prompt names a run, or for the clerk a job."""
        [name] = request.messages[0].parts
        self._ledger.add("asked", run=name.partition("-")[0])
        results = [
            each for turn in request.messages if isinstance(turn, ToolResults) for each in turn.results
        ]
        texts = " ".join(each.text for each in results)
        is_clerk = name in self._plan.jobs
        for turn in [[self._plan.jobs[name]]] if is_clerk else self._plan.turns[name]:
            if jobs := [job for job in turn if settled(job.name) not in texts]:
                return [_call_for(job, len(results), is_clerk) for job in jobs]
        return settled(name) if is_clerk else ANSWER

    def _tool(self, name: str, style: str) -> Tool:
        def sync_function(context: Context, job: str, account: int, other: int, cents: int) -> str:
            """Do one job."""
            for seconds in self._work(name, context, job, account=account, other=other, cents=cents):
                time.sleep(seconds)
            return settled(job)

        async def async_function(context: Context, job: str, account: int, other: int, cents: int) -> str:
            """Do one job."""
            for seconds in self._work(name, context, job, account=account, other=other, cents=cents):
                await asyncio.sleep(seconds)
            return settled(job)

        function = sync_function if style == "sync" else async_function
        locks = ["account:{account}", "account:{other}"] if name == "transfer" else ["account:{account}"]
        options = {"name": f"{name}_{style}", "locks": locks, "trusted": True}
        if name not in WRITES:
            return tool.read(function, **options)
        if name == IRREVERSIBLE:
            return tool.irreversible(function, allow=True, **options)
        return tool.write(function, allow=True, idempotent=name == IDEMPOTENT, **options)

    def _work(self, name: str, context: Context, job: str, **values: int) -> Iterator[float]:
        """Reads the balances, waits, and writes them back. It yields the seconds to wait."""
        ledger, seconds = self._ledger, self._plan.jobs[job].seconds
        about = {"run": job.partition("-")[0], "call": context.call_id, "job": job}
        before = ledger.catch_up().balances.copy()
        ledger.add("entered", tool=name, values=values, **about)
        try:
            yield seconds
            if name in WRITES:
                balances = [(each, before[each], before[each] + by) for each, by in changes(name, **values)]
                key = context.idempotency_key if name == IDEMPOTENT else None
                ledger.add("wrote", tool=name, balances=balances, key=key, **about)
                yield seconds
        finally:
            ledger.add("left", **about)


def _call_for(job: Job, number: int, is_clerk: bool) -> Call:
    if job.is_delegated and not is_clerk:
        return Call(f"{job.name}_clerk{number}", "clerk", json.dumps({"request": job.name}))
    return Call(f"{job.name}_{number}", job.tool_name, json.dumps(job.arguments))
