"""Puts each case to a model, once for each repeat."""

import asyncio
import os
import time
from collections.abc import Callable, Coroutine, Iterable
from contextlib import closing
from dataclasses import replace
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

from ferrule.core import messages
from ferrule.core.content import encodable
from ferrule.core.records import Call, Reply
from ferrule.core.request import Model, Request
from ferrule.core.transcript import Transcript
from ferrule.errors import ModelError
from ferrule.providers import resolve
from ferrule.providers.identity import identity
from ferrule.quality.evals.cache import Cache, digest
from ferrule.quality.evals.case import Case
from ferrule.quality.evals.judging import attempt, judge
from ferrule.quality.evals.offering import Catalogue
from ferrule.quality.evals.reading import Sources, read_cases
from ferrule.quality.evals.results import CaseResult, Evaluation, Trial
from ferrule.runtime.agent import Agent
from ferrule.runtime.blocking import wait_for
from ferrule.runtime.config import AgentConfig
from ferrule.runtime.prompts import make_prompt
from ferrule.tools.tool import Tool
from ferrule.tools.toolbox import STARTERS, Toolbox

P = ParamSpec("P")
T = TypeVar("T")
_Path = str | os.PathLike[str]

_MOST_ERRORS_IN_A_ROW = 10


async def evaluate(
    model: str | Model,
    cases: Sources,
    tools: Iterable[Tool] = (),
    *,
    system: str | None = None,
    instructions: str = messages.INSTRUCTIONS,
    repeats: int = 1,
    concurrency: int | None = None,
    sample: int | None = None,
    skip: int = 0,
    seed: int = 0,
    offer: int | None = None,
    cache: _Path | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Evaluation:
    """Ask the model what an Agent with these tools would ask it first, and judge the calls that it makes.

    Args:
        cases: A file, or a list of files and of cases given as dicts.
        concurrency: Requests at a time. The default is 8, or 1 for the embedded model.
        sample: Take this many cases from each file, in an order that `seed` decides.
        skip: Pass over this many in that order, which keeps a test sample apart from a tuning one.
        offer: Give each case about this many tools. By default all, unless an Agent would search for them.
        cache: A file that keeps replies, so that none is asked for twice.
        progress: Called with the replies done and their total.
    """
    counts = {"repeats": repeats, "concurrency": concurrency, "sample": sample, "offer": offer, "skip": skip}
    for name, count in counts.items():
        least = 0 if name == "skip" else 1
        if count is not None and not (isinstance(count, int) and count >= least):
            raise ValueError(f"{name} must be a whole number from {least} up, not {count!r}")
    model, toolbox = resolve(model), Toolbox(tools)
    chosen = read_cases(cases, toolbox.own, sample, skip, seed)
    if offer is None and Agent(model, toolbox.own.values()).config.toolbox.searching:
        offer = STARTERS
    catalogue = Catalogue(toolbox)
    offers = [catalogue.offer(case, offer, seed) for case in chosen]
    jobs = [(case, offers[n], repeat) for repeat in range(repeats) for n, case in enumerate(chosen)]
    workers = concurrency or (1 if model.name.partition(":")[0] == "local" else 8)
    with closing(_Trials(model, system, instructions, cache)) as runner:
        trials = await runner.try_all(jobs, workers, progress or (lambda done, total: None))
    results = [_result(case, len(offers[n]), trials[n :: len(chosen)]) for n, case in enumerate(chosen)]
    return Evaluation(model.name, results, catalogue.gaps(chosen))


def _blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    return wraps(function)(lambda *args, **kwargs: wait_for(function(*args, **kwargs)))


evaluate_sync = _blocking(evaluate)


class _Trials:
    """Sends the requests of one evaluation, through its cache."""

    def __init__(self, model: Model, system: str | None, instructions: str, cache: _Path | None) -> None:
        self.model = model
        self.system = system
        self.instructions = instructions
        self.identity = identity(model) if cache else ""
        self.cache = Cache(cache) if cache else None
        self.errors_in_a_row = 0
        self._agent_for = lru_cache(8)(self._make_agent)
        self._digest = lru_cache(8)(digest)

    def close(self) -> None:
        if self.cache:
            self.cache.close()

    async def try_all(
        self, jobs: list[Any], workers: int, report: Callable[[int, int], object]
    ) -> list[Trial]:
        trials: dict[int, Trial] = {}
        todo = enumerate(jobs)

        async def work() -> None:
            for number, job in todo:
                trials[number] = await self.try_case(*job)
                report(len(trials), len(jobs))

        report(0, len(jobs))
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(workers, len(jobs))):
                    group.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [trials[number] for number in range(len(jobs))]

    async def try_case(self, case: Case, tools: tuple[Tool, ...], repeat: int) -> Trial:
        agent = self._agent_for(tools, case.system)
        request = _first_request(agent, case)
        key, cached = "", None
        if self.cache:
            key = digest(self.identity, self._digest(request.setup), request.messages, repeat)
            cached = self.cache.get(key)
        if cached:
            reply, seconds = cached
        else:
            began = time.perf_counter()
            try:
                reply = _encodable(await self.model.respond(request))
            except ModelError as error:
                return self._failed(error)
            seconds = time.perf_counter() - began
            self.errors_in_a_row = 0
            if self.cache:
                self.cache.put(key, reply, seconds)
        calls = [attempt(call, agent.toolbox) for call in reply.calls]
        return Trial(*judge(case, reply, calls), calls, reply.text, seconds, reply.usage, bool(cached))

    def _make_agent(self, tools: tuple[Tool, ...], own_system: str) -> AgentConfig:
        system = "\n\n".join(filter(None, (self.system, own_system)))
        return Agent(
            self.model, tools, system=system, instructions=self.instructions, tool_search=False
        ).config

    def _failed(self, error: ModelError) -> Trial:
        if not error.overflow:  # which is the case's own fault
            self.errors_in_a_row += 1
        if self.errors_in_a_row >= _MOST_ERRORS_IN_A_ROW:
            raise ModelError(
                f"stopped after {_MOST_ERRORS_IN_A_ROW} errors in a row: {error}", status=error.status
            )
        return Trial("error", [encodable(str(error))])


def _first_request(agent: AgentConfig, case: Case) -> Request:
    """What a run of this agent would send first, after the case's history. No loop runs, so no tool can."""
    transcript = Transcript([agent.setup, make_prompt(case.prompt, "auto", agent.toolbox.own)])
    request = transcript.view.request("auto")
    return replace(request, messages=[*case.history, *request.messages])


def _encodable(reply: Reply) -> Reply:
    calls = tuple(Call("", encodable(call.name), encodable(call.arguments)) for call in reply.calls)
    return replace(reply, text=encodable(reply.text), calls=calls, detail=encodable(reply.detail))


def _result(case: Case, offered: int, trials: list[Trial]) -> CaseResult:
    expected = None if case.calls is None else [(call.name, call.arguments) for call in case.calls]
    return CaseResult(case.id, case.prompt, case.file, case.place, expected, offered, trials)
