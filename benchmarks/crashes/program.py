"""The program under trial: its tools, its hook and its agents, as one deploy has them."""

import asyncio
import functools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

from pydantic import AfterValidator

from benchmarks.crashes.clients import CLEAR_FAILURES, LOST_ANSWERS
from benchmarks.crashes.ledger import Ledger
from benchmarks.crashes.model import OUTSIDE_TEXT, PlannedModel, current_name, job_in, system_text
from benchmarks.crashes.plan import DEEPEST, READS, WRITES, Plan
from ferrule import Agent, Context, Tool, ToolCall, tool
from ferrule.testing import ScriptedModel

UNLOCKED = ("fetch", "ship", "clerk")
EXPORT_TIMEOUT = 0.03


class Program:
    """`reach` is told of each place at which the trial may stop it."""

    def __init__(self, plan: Plan, ledger: Ledger, deploy: int, reach: Callable[[str], None]):
        self._plan = plan
        self._ledger = ledger
        self._changes = plan.changes_in(deploy)
        self._reach = reach
        self._model = PlannedModel(plan, ledger, self._changes, reach)
        names = [name for name in (*READS, *WRITES) if name != "ship" or "removal" not in self._changes]
        self._tools = [self._tool(name) for name in names]

    def agent(self, depth: int = 0, **options) -> Agent:
        """The agent at this depth, with those below it as tools."""
        tools = list(self._tools)
        if depth < DEEPEST:
            inner = self.agent(depth + 1)
            tools.append(inner.as_tool(name=current_name("clerk", self._changes), description="Does jobs."))
            tools.append(inner.as_tool(name="teller", description="Does jobs.", locks=["account:0"]))
        return Agent(
            ScriptedModel(self._model.respond),
            tools,
            system=system_text(self._changes),
            hook=self._hook if self._plan.has_hook else None,
            context_tokens=3000 if self._plan.is_pruned else None,
            **options,
        )

    def _tool(self, name: str) -> Tool:
        options = {"name": current_name(name, self._changes), "trusted": name != "fetch"}
        if name not in UNLOCKED:
            options["locks"] = ["account:{account}"]
        if name == "export":
            options["timeout"] = EXPORT_TIMEOUT
        if name == "mail":
            options["targets"] = ["to"]
        elif name in WRITES:
            options["allow"] = True
        function = self._function(name)
        if name in READS:
            return tool.read(function, **options)
        if name == "wire":
            return tool.irreversible(function, **options)
        return tool.write(function, idempotent=self._is_idempotent(name), **options)

    def _is_idempotent(self, name: str) -> bool:
        return name == ("charge" if "idempotent" in self._changes else "upsert")

    def _function(self, name: str) -> Callable:
        changes, style = self._changes, self._plan.styles[name]
        usual_currency = "eur" if "default" in changes else "usd"
        latest = "2.0" if "latest" in changes else "1.0"
        spell = str.upper if "validator" in changes else str.lower

        def function(
            context: Context,
            job: str,
            account: int,
            cents: int,
            to: Annotated[str, AfterValidator(lambda text: spell(text))] = "",
            terms: Annotated[str, AfterValidator(lambda text: text.replace("latest", latest))] = "0.9",
            currency: str = usual_currency,
            note: str = "",
        ):
            """Do one job."""
            values = {"job": job, "account": account, "cents": cents, "to": to}
            values |= {"terms": terms, "currency": currency, "note": note}
            match style:
                case "sync":
                    return self._work(name, context, values)
                case "async":
                    return self._work_async(name, context, values)
                case "sync generator":
                    return {"rows": (self._work(name, context, values) for _ in range(1))}
                case "async generator":
                    return self._rows_async(name, context, values)

        async def async_function(*arguments, **keywords):
            value = function(*arguments, **keywords)
            return await value if style == "async" else value

        if style.startswith("async"):
            return functools.wraps(function)(async_function)
        return function

    def _work(self, name: str, context: Context, values: dict) -> str:
        with self._attempt(name, context, values) as failure:
            time.sleep(self._seconds(values["job"]))
            return self._take_effect(name, context, failure)

    async def _work_async(self, name: str, context: Context, values: dict) -> str:
        with self._attempt(name, context, values) as failure:
            await asyncio.sleep(0)
            receipt = self._take_effect(name, context, failure)
            await asyncio.sleep(self._seconds(values["job"]))
            return receipt

    async def _rows_async(self, name: str, context: Context, values: dict):
        yield await self._work_async(name, context, values)

    def _seconds(self, job_name: str) -> float:
        job = self._plan.jobs[job_name]
        outlasts_its_timeout = job.tool == "export" and job.account == 0
        return EXPORT_TIMEOUT * 1.5 if outlasts_its_timeout else job.seconds

    @contextmanager
    def _attempt(self, name: str, context: Context, values: dict) -> Iterator[str | None]:
        """Notes that a tool's function is running, and gives the way in which it is to fail."""
        job = self._plan.jobs[values["job"]]
        is_first = not self._ledger.find("entered", job=job.name)
        attempt = os.urandom(4).hex()
        self._ledger.add(
            "entered",
            attempt=attempt,
            call=context.call_id,
            job=job.name,
            tool=name,
            values=values,
            key=context.idempotency_key,
            idempotent=self._is_idempotent(name),
            cancelled=context.cancelled,
        )
        try:
            self._reach("in a tool, before its effect")
            yield job.failure if is_first else None
        finally:
            self._ledger.add("left", attempt=attempt, cancelled=context.cancelled)

    def _take_effect(self, name: str, context: Context, failure: str | None) -> str:
        if failure in CLEAR_FAILURES:
            CLEAR_FAILURES[failure]()
        receipt = f"receipt-{os.urandom(6).hex()}"
        self._ledger.add("effect", call=context.call_id, tool=name, receipt=receipt)
        self._reach("in a tool, after its effect")
        if failure in LOST_ANSWERS:
            LOST_ANSWERS[failure]()
        text = f"{receipt} {OUTSIDE_TEXT}" if name == "fetch" else receipt
        return text + " and so on" * 200 if self._plan.is_pruned else text

    async def _hook(self, call: ToolCall, proceed):
        job = self._plan.jobs[job_in(call.arguments)]
        self._reach("in the hook")
        match job.hook_habit:
            case "changes" if "cents" in call.arguments:
                return await proceed(call.arguments | {"cents": 100})
            case "fails before":
                raise PermissionError("not today")
            case "fails after":
                await proceed()
                raise RuntimeError("the audit log is full")
            case "uses a task":
                return await asyncio.create_task(proceed())
            case "gives up":
                return await asyncio.wait_for(proceed(), job.seconds + 0.001)
            case "shields":
                return await asyncio.wait_for(asyncio.shield(proceed()), 5 * job.seconds + 0.001)
        return await proceed()
