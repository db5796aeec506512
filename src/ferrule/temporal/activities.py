"""The activities. Each is one step of the in-process runtime, taken on a copy of the transcript."""

import asyncio
import inspect
import time
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import lru_cache
from typing import Any, cast

from temporalio import activity
from temporalio.exceptions import ApplicationError, TemporalError

from ferrule.core import messages
from ferrule.core.pruning import Summarise
from ferrule.core.records import Prompt
from ferrule.core.steps import Ask, Check, Judge, next_step
from ferrule.errors import FerruleError, JournalError
from ferrule.runtime.agent import Agent
from ferrule.runtime.conversation import Conversation
from ferrule.runtime.driver import Driver, telemetry_of
from ferrule.runtime.execution import Execution
from ferrule.runtime.gate import Gate
from ferrule.runtime.prompts import make_prompt
from ferrule.runtime.session import log
from ferrule.secrets import mask
from ferrule.temporal import sizes
from ferrule.temporal.connection import has_store
from ferrule.temporal.copies import MOST_CONVERSATIONS, Copy
from ferrule.temporal.relay import Relay, RelayedSession
from ferrule.temporal.tracing import continue_trace, invocation
from ferrule.temporal.wire import Done, Failure, Job, Order, Plan, Report
from ferrule.threads import in_thread
from ferrule.tools.failures import describe

BEATS = 5  # in the time after which a worker counts as lost

_Step = Callable[[RelayedSession, Job], Awaitable[Done | None]]


class Activities:
    def __init__(self, agent: Agent[Any], deps: Callable[..., Any] | None, lost_after: float) -> None:
        # A worker takes the place of the agent's own conversations, so it needs the agent's parts.
        self._settings, self._toolbox = agent._settings, agent._toolbox
        self._setup, self._make_setup = agent._setup, agent._make_setup
        self._factory = deps
        self._by_conversation = deps is not None and any(
            each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
            for each in inspect.signature(deps).parameters.values()
        )
        self._deps: Any = None
        self._copy_of = lru_cache(MOST_CONVERSATIONS)(lambda run_id: Copy())
        timeouts = {tool.name: tool.timeout for tool in agent.tools if tool.options.get("locks")}
        self._plan = Plan(self._settings.limits, bool(self._settings.approve), timeouts, lost_after)

    async def prepare(self) -> list[Callable[..., Any]]:
        if self._factory and not self._by_conversation:
            self._deps = await self._build_deps()
        steps: dict[str, _Step] = {
            "open": self._open,
            "ask": lambda session, job: _Steps(session).ask(job),
            "consult": _consult,
            "call": _call,
            "recover": _recover,
        }
        return [self._as_activity(name, step) for name, step in steps.items()]

    def _as_activity(self, name: str, step: _Step) -> Callable[..., Any]:
        @activity.defn(name=f"ferrule.{name}")
        async def run(job: Job) -> Done:
            relay = Relay(job)
            chores = [asyncio.create_task(_beat()), asyncio.create_task(_keep_posted(relay))]
            try:
                return await self._do(step, relay)
            except Exception as error:
                reason = describe(error)
            finally:
                for chore in chores:
                    chore.cancel()
            raise ApplicationError(reason)  # out here, so that history gets no unmasked cause

        return run

    async def _do(self, step: _Step, relay: Relay) -> Done:
        copy = self._copy_of(relay.workflow.run_id)
        name = relay.workflow.id.partition("/")[2]
        async with copy.at(relay.job.position, relay.workflow) as transcript:
            keeper = cast(Any, relay)
            session = RelayedSession(self._settings, self._toolbox, transcript, name, keeper, relay=relay)
            session.outbox = relay.outbox if relay.job.streams else None
            try:
                session.deps = await self._deps_of(copy, name)
                done = await step(session, relay.job) or Done(Report())
            except Exception as error:
                if not isinstance(error, FerruleError) and step != self._open:
                    log.warning(
                        "a step of %r failed\n%s", name, mask("".join(traceback.format_exception(error)))
                    )
                done = Done(Report(), Failure.of(error))
                if not relay.job.number:  # only a call's records count in part
                    relay.forget()
            return replace(done, report=await relay.last_report())

    async def _deps_of(self, copy: Copy, conversation_id: str) -> Any:
        if not self._by_conversation:
            return self._deps
        building = copy.deps = copy.deps or asyncio.ensure_future(self._build_deps(conversation_id))
        try:
            return await asyncio.shield(building)
        except Exception as error:
            copy.deps = None
            raise FerruleError(f"the deps factory failed: {describe(error)}") from None

    async def _build_deps(self, *arguments: str) -> Any:
        factory = self._factory
        assert factory is not None
        # One for each conversation must not hold up heartbeats.
        deps = await in_thread(lambda: factory(*arguments)) if arguments else factory()
        return await deps if inspect.isawaitable(deps) else deps

    async def _open(self, session: RelayedSession, job: Job) -> Done:
        order, stores = job.order, has_store(activity.client())
        assert order is not None
        if order.has_store != stores:
            owner = "worker" if stores else "client"
            raise ValueError(f"only the {owner} has a store; give both the same one, or neither")
        setup = self._setup if order.system is None else self._make_setup(order.system, session.toolbox)
        steps, span = _Steps(session), order.traceparent
        await _Opening(session, setup, own_system=order.system is not None).take(order, steps)
        _require_fit("the prompt with the tools' definitions", session, job.position)
        if not span and self._settings.telemetry:  # no client waits in a span, so this one marks the start
            with invocation(self._settings.name, session.conversation_id) as span:
                pass
        return replace(
            await steps.look_ahead(job), plan=replace(self._plan, has_store=stores), traceparent=span
        )


class _Opening(Conversation[Any]):
    """A conversation that takes its prompt or decisions, and leaves the run to the workflow."""

    async def take(self, order: Order, driver: Driver) -> None:
        if isinstance(order.prompt, Prompt):
            await self._begin(
                make_prompt(order.prompt.parts, order.tool_choice, self._session.toolbox.own), driver
            )
        else:
            await self._take({**order.approvals, **order.denials}, driver)


class _Steps(Driver):
    """The steps that `WorkflowDriver` hands out, because they reach user code."""

    _session: RelayedSession

    async def ask(self, job: Job) -> Done:
        session = self._session
        step = next_step(session.transcript, job.limits, (), False)
        assert isinstance(step, Ask | Summarise) and step.request
        _trace(session, job)
        on_text = session.outbox.put_text if session.outbox and isinstance(step, Ask) else None
        reply = await self._respond(step.request, on_text)
        assert reply is not None
        if isinstance(step, Summarise):
            session.relay.note(self._tidied(reply))  # the workflow's driver makes the record
            return Done(Report())
        session.record(self._tidied(reply))
        done = await self.look_ahead(job)
        _require_fit("the model's reply", session, job.position)
        return done

    async def look_ahead(self, job: Job) -> Done:
        """Check a reply's calls, or judge its answer, which spares each an activity of its own."""
        problem, transcript = None, self._session.transcript
        match next_step(transcript, job.limits, (), False) if transcript.run.reply else None:
            case Check(calls):
                await self._check(calls)
            case Judge(text):
                problem = await self._problem_with(text)
        return Done(Report(), problem=problem and mask(problem))


def _trace(session: RelayedSession, job: Job) -> None:
    continue_trace(job.traceparent)
    session.telemetry = telemetry_of(session)


async def _consult(session: RelayedSession, job: Job) -> None:
    if approver := session.settings.approve:
        for record in await Gate(session).consult(session.transcript.calls[job.call_id], approver):
            session.record(record)


async def _recover(session: RelayedSession, job: Job) -> None:
    session.record(Gate(session).recover(session.transcript.calls[job.call_id]))


async def _call(session: RelayedSession, job: Job) -> None:
    state, gate, relay = session.transcript.calls[job.call_id], Gate(session), session.relay
    if (tool := session.toolbox.by_name.get(state.call.name)) is None:
        return session.record(gate.unknown_tool(state))
    relay.granted = ((job.call_id,), state.locks)
    _trace(session, job)
    ended: asyncio.Queue[BaseException | None] = asyncio.Queue()
    execution = Execution(session, gate, state, lambda _, crash=None: ended.put_nowait(crash))
    if job.waited and tool.timeout:
        timer = asyncio.get_running_loop().call_later(
            tool.timeout - job.waited, execution._time_out, tool.timeout
        )
        execution.task.add_done_callback(lambda _: timer.cancel())
    work = asyncio.create_task(_see_through(execution, relay, ended))
    try:
        await asyncio.shield(work)
    except asyncio.CancelledError:
        _interrupt(execution, session)
        while not (work.done() or (relay.abandoned and _is_leaving())):
            with suppress(TemporalError):
                await relay.keep_locks()
            await asyncio.wait([work], timeout=_beat_seconds())
        if relay.abandoned:
            work.cancel()
            raise
        work.result()
    return None


async def _see_through(
    execution: Execution, relay: Relay, ended: "asyncio.Queue[BaseException | None]"
) -> None:
    """Code that ignores its cancel keeps its locks, so the activity lasts as long, while the run goes on."""
    crash = await ended.get()
    if relay.locking:
        await asyncio.wait([execution.task], timeout=0.05)
    if relay.locking:
        await relay.send(everything=True)
    while relay.locking:
        await asyncio.sleep(0.05)
    if crash and not isinstance(crash, JournalError):
        raise FerruleError(f"the call to {execution.state.call.name} failed: {describe(crash)}")


def _interrupt(execution: Execution, session: RelayedSession) -> None:
    """The workflow has given the call up, or is gone; or this worker is shutting down."""
    state = execution.state
    if state.result:
        return
    if state.inner and not _is_leaving():
        session.sparing = True
        execution.task.cancel()
    elif state.inner or not (_is_leaving() and state.started and state.writes):
        session.relay.abandoned = True  # to the workflow, that is a lost worker
        execution.give_up("the call was stopped", messages.CANCELLED)


def _is_leaving() -> bool:
    details = activity.cancellation_details()
    return details is None or details.worker_shutdown


def _beat_seconds() -> float:
    return (activity.info().heartbeat_timeout or timedelta()).total_seconds() / BEATS


async def _beat() -> None:
    while True:
        await asyncio.sleep(_beat_seconds())
        activity.heartbeat()


async def _keep_posted(relay: Relay) -> None:
    """Tell followers what is going on: ever less often, since each report lengthens the history."""
    began, shortest = time.monotonic(), 0.25 if relay.job.streams else 1
    while not relay.refused:
        await asyncio.sleep(max(shortest, (time.monotonic() - began) / 20))
        if relay.outbox.events or (relay.job.number and relay.is_behind):
            await relay.send(everything=True)


def _require_fit(what: str, session: RelayedSession, since: int) -> None:
    size = sum(map(sizes.size_of, session.transcript.records[since:]))
    sizes.require_fit(what, size, has_store(activity.client()))
