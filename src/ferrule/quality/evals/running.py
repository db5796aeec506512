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
from ferrule.core.dispatch import searches
from ferrule.core.records import Call, Reply
from ferrule.core.request import Model, Request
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
        if count is not None and not (isinstance(count, int) and count >= (name != "skip")):
            raise ValueError(f"{name} must be a whole number from {int(name != 'skip')} up, not {count!r}")
    model, toolbox = resolve(model), Toolbox(tools)
    chosen = read_cases(cases, toolbox.own, sample, skip, seed)
    if offer is None and await _would_search(model, toolbox):
        offer = STARTERS
    catalogue = Catalogue(toolbox)
    offers = [catalogue.offer(case, offer, seed) for case in chosen]
    jobs = [(case, offers[n], repeat) for repeat in range(repeats) for n, case in enumerate(chosen)]
    workers = concurrency or (1 if model.name.partition(":")[0] == "local" else 8)
    with closing(_Examiner(model, system, instructions, cache)) as examiner:
        trials = await examiner.try_all(jobs, workers, progress or (lambda done, total: None))
    results = [_result(case, len(offers[n]), trials[n :: len(chosen)]) for n, case in enumerate(chosen)]
    return Evaluation(model.name, results, catalogue.gaps(chosen))


def _blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    return wraps(function)(lambda *args, **kwargs: wait_for(function(*args, **kwargs)))


evaluate_sync = _blocking(evaluate)


class _Intercepted(Exception):
    pass


class _Interceptor:
    """Stands in for the model, and ends the run at its first request. So no tool can ever run."""

    def __init__(self, model: Model) -> None:
        self.name, self.context_window = model.name, model.context_window
        self.max_tools = getattr(model, "max_tools", None)
        self.declares_deferred_tools = getattr(model, "declares_deferred_tools", False)

    async def respond(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        raise _Intercepted(request)


class _Examiner:
    def __init__(self, model: Model, system: str | None, instructions: str, cache: _Path | None) -> None:
        self.model, self.system, self.instructions = model, system, instructions
        self.identity = identity(model) if cache else ""
        self.cache = Cache(cache) if cache else None
        self.errors_in_a_row = 0
        self._prepare = lru_cache(8)(self._prepare_anew)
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
        agent, toolbox = self._prepare(tools, case.system)
        request = await _first_request(agent, case.prompt)
        request = replace(request, messages=[*case.history, *request.messages])
        key = (
            digest(self.identity, self._digest(request.setup), request.messages, repeat) if self.cache else ""
        )
        if kept := self.cache and self.cache.get(key):
            reply, seconds = kept
        else:
            began = time.perf_counter()
            try:
                reply = _encodable(await self.model.respond(request))
            except ModelError as error:
                return self._failed(error)
            seconds, self.errors_in_a_row = time.perf_counter() - began, 0
            if self.cache:
                self.cache.put(key, reply, seconds)
        calls = [attempt(call, toolbox) for call in reply.calls]
        return Trial(*judge(case, reply, calls), calls, reply.text, seconds, reply.usage, bool(kept))

    def _prepare_anew(self, tools: tuple[Tool, ...], own_system: str) -> tuple[Agent[str], Toolbox]:
        stand_in = _Interceptor(self.model)
        system = "\n\n".join(filter(None, (self.system, own_system)))
        options: Any = {"instructions": self.instructions, "tool_search": False, "telemetry": False}
        return Agent(stand_in, tools, system=system, **options), Toolbox(tools)

    def _failed(self, error: ModelError) -> Trial:
        self.errors_in_a_row += not error.overflow  # which is the case's own fault
        if self.errors_in_a_row >= _MOST_ERRORS_IN_A_ROW:
            raise ModelError(
                f"stopped after {_MOST_ERRORS_IN_A_ROW} errors in a row: {error}", status=error.status
            )
        return Trial("error", [encodable(str(error))])


async def _would_search(model: Model, toolbox: Toolbox) -> bool:
    agent: Agent[str] = Agent(_Interceptor(model), toolbox.own.values(), telemetry=False)
    return searches((await _first_request(agent, "?")).setup)


async def _first_request(agent: Agent[str], prompt: str) -> Request:
    try:
        await agent.run(prompt)
    except _Intercepted as stopped:
        request: Request = stopped.args[0]
        return request
    raise AssertionError("the run ended without a request")


def _encodable(reply: Reply) -> Reply:
    calls = tuple(Call("", encodable(call.name), encodable(call.arguments)) for call in reply.calls)
    return replace(reply, text=encodable(reply.text), calls=calls, detail=encodable(reply.detail))


def _result(case: Case, offered: int, trials: list[Trial]) -> CaseResult:
    expected = None if case.calls is None else [(call.name, call.arguments) for call in case.calls]
    return CaseResult(case.id, case.prompt, case.file, case.place, expected, offered, trials)
