"""The job that runs one call on a worker, and what it does when its activity is cancelled."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import TemporalError

from ferrule.core import messages
from ferrule.core.scheduler import conflict
from ferrule.errors import FerruleError, JournalError
from ferrule.runtime.calls.checker import Checker
from ferrule.runtime.calls.execution import Execution
from ferrule.runtime.config import AgentConfig, NestingFunction
from ferrule.runtime.state import RunState
from ferrule.temporal.activity_log import ActivityLocks, ActivityLog
from ferrule.tools.failures import describe

HEARTBEATS = 5  # in the time after which a worker counts as lost
_POLL_SECONDS = 0.05


async def run_call(run: RunState, log: ActivityLog, locks: ActivityLocks) -> None:
    """Returns when the call's code has let go of its locks, which may be after its result was reported."""
    state = log.transcript.calls[log.job.call_id]
    ended: asyncio.Queue[BaseException | None] = asyncio.Queue()
    execution = Execution(run, Checker(run), state, lambda _, crash: ended.put_nowait(crash), log.job.waited)
    work = asyncio.create_task(_see_through(execution, log, ended))
    try:
        await asyncio.shield(work)
    except asyncio.CancelledError:
        _interrupt(execution, log)
        while not (work.done() or (log.is_abandoned and _is_shutting_down())):
            with suppress(TemporalError):
                await locks.keep_alive()
            await asyncio.wait([work], timeout=heartbeat_seconds())
        if log.is_abandoned:
            work.cancel()
            raise
        work.result()


def has_concurrent_writer(log: ActivityLog, agent: AgentConfig) -> bool:
    """Whether another worker may be deciding on a write just now, which this job's transcript would not show.

    The calls of a turn are checked together. Only an inner agent, a program or the hook adds one later.
    """
    own = log.transcript.calls[log.job.call_id]
    for other in log.transcript.open_calls:
        tool = agent.toolbox.by_name.get(other.call.name)
        may_bring_calls = agent.calls.hook is not None or (
            tool and isinstance(tool.function, NestingFunction)
        )
        if other is not own and other.writes and may_bring_calls and not conflict(own, other):
            return True
    return False


def heartbeat_seconds() -> float:
    """How often the current activity must show that it is alive."""
    return (activity.info().heartbeat_timeout or timedelta()).total_seconds() / HEARTBEATS


async def _see_through(
    execution: Execution, log: ActivityLog, ended: "asyncio.Queue[BaseException | None]"
) -> None:
    """Code that ignores its cancel keeps its locks, so the activity lasts as long, while the run goes on."""
    crash = await ended.get()
    if log.claims_in_use:
        await asyncio.wait([execution.task], timeout=_POLL_SECONDS)
    if log.claims_in_use:
        await log.report()
    while log.claims_in_use:
        await asyncio.sleep(_POLL_SECONDS)
    if crash and not isinstance(crash, JournalError):
        raise FerruleError(f"the call to {execution.state.call.name} failed: {describe(crash)}")


def _interrupt(execution: Execution, log: ActivityLog) -> None:
    """The workflow has given the call up, or is gone; or this worker is shutting down."""
    state = execution.state
    if state.result:
        return
    runs_an_agent = state.inner is not None
    if runs_an_agent and not _is_shutting_down():
        execution.drain()
        return
    may_finish = _is_shutting_down() and state.is_running and state.writes and not runs_an_agent
    if not may_finish:
        log.is_abandoned = True
        execution.abort("the call was stopped", messages.CANCELLED)


def _is_shutting_down() -> bool:
    details = activity.cancellation_details()
    return details is None or details.worker_shutdown
