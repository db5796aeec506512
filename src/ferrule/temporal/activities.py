"""The activities. Each takes steps of the in-process runtime, on a copy of the transcript.

| Job       | What it does                                                                  |
|-----------|-------------------------------------------------------------------------------|
| `open`    | records a client's prompt or decisions                                        |
| `ask`     | takes every step up to the model's reply, and checks its calls or judges it   |
| `consult` | puts a held call to the `approve` function                                    |
| `call`    | runs one call                                                                 |
| `recover` | says what becomes of a call whose worker was lost                             |
"""

import asyncio
import inspect
import time
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from ferrule.core.records import Prompt
from ferrule.core.steps import Ask, Check, next_step
from ferrule.errors import FerruleError, ModelError
from ferrule.runtime.config import AgentConfig
from ferrule.runtime.observers import observers_of
from ferrule.runtime.opening import begin_run, recover_call, resume_run
from ferrule.runtime.overrides import ConversationConfig
from ferrule.runtime.ports import TimeLimit
from ferrule.runtime.prompts import make_prompt
from ferrule.runtime.recorder import Recorder, logger
from ferrule.runtime.state import RunState
from ferrule.runtime.steps import LocalSteps
from ferrule.secrets import mask
from ferrule.slots import Slots
from ferrule.temporal import sizes, wire
from ferrule.temporal.activity_log import ActivityLocks, ActivityLog
from ferrule.temporal.call_job import has_concurrent_writer, heartbeat_seconds, run_call
from ferrule.temporal.connection import has_store, patiently
from ferrule.temporal.tracing import continue_trace, invocation
from ferrule.temporal.transcript_cache import TranscriptCache
from ferrule.temporal.wire import Command, Failure, Job, JobResult, WorkerInfo
from ferrule.threads import in_thread
from ferrule.tools.failures import describe

MOST_CONVERSATIONS = 500  # that a worker keeps in memory
_TRACED_JOBS = ("ask", "call")


@dataclass
class _Conversation:
    """What a worker keeps of a conversation between jobs."""

    config: ConversationConfig
    transcripts: TranscriptCache = field(default_factory=TranscriptCache)
    deps: "asyncio.Future[Any] | None" = None
    call_slots: Slots | None = None  # the workflow counts jobs, and one job's program or agent has many calls


@dataclass
class _Work:
    """All that one job works with."""

    job: Job
    config: ConversationConfig
    agent: AgentConfig
    log: ActivityLog
    locks: ActivityLocks
    steps: LocalSteps


_Handler = Callable[[_Work], Awaitable[JobResult | None]]


class Activities:
    """Those of one worker. `deps` and `lost_after` are as for `Worker`."""

    def __init__(self, agent: AgentConfig, deps: Callable[..., Any] | None, lost_after: float) -> None:
        self._agent = agent
        self._deps_factory = deps
        self._has_deps_per_conversation = deps is not None and _takes_an_argument(deps)
        self._shared_deps: Any = None
        self._lost_after = lost_after
        self._conversation = lru_cache(MOST_CONVERSATIONS)(
            lambda run_id: _Conversation(ConversationConfig(agent))
        )

    async def prepare(self) -> list[Callable[..., Any]]:
        """Build any shared deps, and return the activities to register."""
        if self._deps_factory and not self._has_deps_per_conversation:
            self._shared_deps = await _awaited(self._deps_factory())
        handlers: dict[str, _Handler] = {
            "open": self._open,
            "ask": _ask,
            "consult": _consult,
            "call": _call,
            "recover": _recover,
        }
        return [self._as_activity(kind, handler) for kind, handler in handlers.items()]

    def _as_activity(self, kind: str, handler: _Handler) -> Callable[..., Any]:
        @activity.defn(name=f"ferrule.{kind}")
        async def run(job: Job) -> JobResult:
            heartbeats = asyncio.create_task(_send_heartbeats())
            try:
                return await self._do(kind, handler, job)
            except Exception as error:
                reason = describe(error)
            finally:
                heartbeats.cancel()
            raise ApplicationError(reason)  # out here, so that the history gets no unmasked cause

        return run

    async def _do(self, kind: str, handler: _Handler, job: Job) -> JobResult:
        info = activity.info()
        workflow = activity.client().get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)
        conversation = self._conversation(workflow.run_id)
        if kind == "open" and job.command is None:
            query = partial(workflow.query, wire.OPENING_COMMAND, result_type=Command)
            job = replace(job, command=await patiently(query))
        async with conversation.transcripts.at(job.position, workflow) as transcript:
            log = ActivityLog(job, transcript, workflow)
            reporting = asyncio.create_task(_report_now_and_then(log))
            try:
                result = await handler(await self._work(kind, conversation, log)) or JobResult()
            except Exception as error:
                result = _failed(kind, log, error)
            finally:
                reporting.cancel()
            return replace(result, report=await log.last_report(), version=2)

    async def _work(self, kind: str, conversation: _Conversation, log: ActivityLog) -> _Work:
        job, conversation_id = log.job, wire.conversation_id(log.workflow.id)
        config = conversation.config
        if job.command and job.command.system is not None:
            config = ConversationConfig(self._agent, job.command.system)
        agent = config.resolve(log.transcript)
        deps = await self._deps_of(conversation, conversation_id)
        continue_trace(job.traceparent)
        recorder = Recorder(log, conversation_id, observers_of(agent, kind in _TRACED_JOBS), agent.toolbox)
        locks = ActivityLocks(log)
        run = RunState(
            agent.calls, recorder, locks, deps, emit=log.emit if job.streams else None, planner=agent.planner
        )
        if kind == "call":
            run.is_plan_contended = partial(has_concurrent_writer, log, agent)
            if agent.calls.max_parallel and conversation.call_slots is None:
                conversation.call_slots = Slots(agent.calls.max_parallel)
            run.call_slots = conversation.call_slots
        return _Work(job, config, agent, log, locks, LocalSteps(agent, run))

    async def _deps_of(self, conversation: _Conversation, conversation_id: str) -> Any:
        factory = self._deps_factory
        if factory is None or not self._has_deps_per_conversation:
            return self._shared_deps

        async def build() -> Any:
            return await _awaited(await in_thread(lambda: factory(conversation_id)))  # heartbeats must go on

        conversation.deps = conversation.deps or asyncio.ensure_future(build())
        try:
            return await asyncio.shield(conversation.deps)
        except Exception as error:
            conversation.deps = None
            raise FerruleError(f"the deps factory failed: {describe(error)}") from None

    async def _open(self, work: _Work) -> JobResult:
        command, run = work.job.command, work.steps.run
        assert command is not None
        worker = self._info()
        if command.has_store != worker.has_store:
            owner = "worker" if worker.has_store else "client"
            raise ValueError(f"only the {owner} has a store; give both the same one, or neither")
        overrides = work.config.overrides(work.log.transcript)
        if isinstance(command.prompt, Prompt):
            prompt = make_prompt(command.prompt.parts, command.tool_choice, work.agent.toolbox.choices)
            await begin_run(work.agent, run, prompt, overrides)
        else:
            await resume_run(work.agent, run, work.steps.checker, command.decisions, overrides)
        _require_fit("the prompt with the tools' definitions", work)
        traceparent = command.traceparent
        if not traceparent and self._agent.telemetry:
            # No client waits in a span, so this one marks the start.
            with invocation(self._agent.name, run.recorder.conversation_id) as traceparent:
                pass
        return JobResult(worker=worker, traceparent=traceparent)

    def _info(self) -> WorkerInfo:
        tools = self._agent.toolbox.own.values()
        return WorkerInfo(
            limits=self._agent.limits,
            consults=self._agent.calls.approve is not None,
            timeouts={tool.name: tool.timeout for tool in tools if tool.options.get("locks")},
            lost_after=self._lost_after,
            has_store=has_store(activity.client()),
            version=2,
            long_history=sizes.LONG_HISTORY,
            full_history=sizes.FULL_HISTORY,
            full_transcript=sizes.bounds(has_store=False).transcript,
            full_stored_transcript=sizes.bounds(has_store=True).transcript,
            largest_input=sizes.bounds(has_store=False).record,
            page=sizes.PAGE,
            most_losses=sizes.MOST_LOSSES,
            max_parallel=min(self._agent.calls.max_parallel or sizes.MOST_CALLS, sizes.MOST_CALLS),
        )


async def _ask(work: _Work) -> None:
    transcript, time_limit = work.log.transcript, TimeLimit(work.job.out_of_time)
    steps_before = transcript.run.steps
    while isinstance(step := next_step(transcript, (), out_of_time=False), Ask):
        if transcript.run.steps > steps_before and transcript.run.reply is None:
            break  # the answer was sent back, and the next request is a job of its own
        await work.steps.ask(time_limit)
    if isinstance(step, Check):
        await work.steps.check(step.calls, TimeLimit())
    _require_fit("the model's reply", work)


async def _consult(work: _Work) -> None:
    records = await work.steps.consult(work.log.transcript.calls[work.job.call_id])
    work.steps.run.recorder.record_all(records)


async def _call(work: _Work) -> None:
    await run_call(work.steps.run, work.log, work.locks)


async def _recover(work: _Work) -> None:
    recover_call(work.steps.run, work.job.call_id)


def _failed(kind: str, log: ActivityLog, error: Exception) -> JobResult:
    if not isinstance(error, FerruleError) and kind != "open":  # that one's errors are the client's mistakes
        trace = mask("".join(traceback.format_exception(error)))
        logger.warning("a step of %r failed\n%s", wire.conversation_id(log.workflow.id), trace)
    # What a call has done counts, and so does a pruning before a request that then failed.
    if kind != "call" and not isinstance(error, ModelError):
        log.forget()
    return JobResult(failure=Failure.of(error))


def _require_fit(what: str, work: _Work) -> None:
    size = sum(map(sizes.size_of, work.log.transcript.records[work.job.position :]))
    sizes.require_fit(what, size, has_store(activity.client()))


async def _send_heartbeats() -> None:
    while True:
        await asyncio.sleep(heartbeat_seconds())
        activity.heartbeat()


async def _report_now_and_then(log: ActivityLog) -> None:
    """Tell followers what is going on: ever less often, since each report lengthens the history."""
    began = time.monotonic()
    shortest = 0.25 if log.job.streams else 1
    while not log.is_refused:
        await asyncio.sleep(max(shortest, (time.monotonic() - began) / 20))
        if log.has_news:
            await asyncio.shield(log.report())  # one that is under way must arrive before the job's result


def _takes_an_argument(function: Callable[..., Any]) -> bool:
    return any(
        parameter.default is parameter.empty and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        for parameter in inspect.signature(function).parameters.values()
    )


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
