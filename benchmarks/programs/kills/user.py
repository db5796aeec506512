"""Begins the conversation or goes on with it, and decides on held calls by what the ledger shows."""

import asyncio
from collections.abc import Callable

from benchmarks.crashes.ledger import Ledger
from benchmarks.programs.kills.plan import Plan, is_bare
from benchmarks.programs.kills.world import World
from ferrule import Agent, Approve, BusyError, Deny, Run, ToolCall
from ferrule.core.records import Nested, Opened, Record, Reply, Result
from ferrule.core.request import ToolResults
from ferrule.testing import Call, Request, ScriptedModel, call

_ID = "trial"


class User:
    def __init__(self, plan: Plan, ledger: Ledger, journal: str | None, reach: Callable[[str], None]):
        self._plan = plan
        self._ledger = ledger
        self._reach = reach
        self._agent = Agent(
            ScriptedModel(self._respond, plan=[]),
            World(plan, ledger, reach).tools,
            programs=True,
            journal=journal,
            approve=self._decide if plan.has_approve_function else None,
            max_parallel=plan.max_parallel,
        )

    async def converse(self) -> None:
        run = await self._open()
        while run.pending:
            decisions = {held.id: await self._decide(held) for held in run.pending}
            run = await run.conversation.resume(
                approve=[id for id, decision in decisions.items() if decision],
                deny={id: decision.reason for id, decision in decisions.items() if not decision},
            )
        calls, results = [], []
        for record in await run.conversation.read_history():
            _note_calls(record, calls, results)
        self._ledger.add("finished", status=run.status, answer=run.text, calls=calls, results=results)

    async def _open(self) -> Run:
        conversation = self._agent.conversation(_ID)
        while True:
            try:
                if await conversation.read_history():
                    return await conversation.resume()
                return await conversation.run("Do the jobs.")
            except BusyError:  # on PostgreSQL, until the lease of the killed process has run out
                await asyncio.sleep(0.05)

    def _respond(self, request: Request) -> Call | str:
        last = request.messages[-1]
        if isinstance(last, ToolResults):
            return last.results[0].text
        return call("run_code", code=self._plan.code)

    async def _decide(self, held: ToolCall) -> Approve | Deny:
        """A write that has taken effect is declined, or knowingly repeated if that would end the program."""
        if held.name == "run_code":
            self._ledger.add("asked about the program")
            return Approve()
        job = held.arguments["job"]
        effects = self._ledger.find("effect", job=job)
        is_declined = "unknown" in held.holds and effects and not is_bare(job)
        self._ledger.add("declined" if is_declined else "approved", job=job, holds=held.holds)
        self._reach("as a person decides")
        return Deny(f"Found <{effects[-1].receipt}>") if is_declined else Approve()


def _note_calls(record: Record, calls: list[str], results: list[str]) -> None:
    match record:
        case Nested():
            _note_calls(record.record, calls, results)
        case Reply():
            calls.extend(each.id for each in record.calls)
        case Opened():
            calls.append(record.call.id)
        case Result():
            results.append(record.call_id)
