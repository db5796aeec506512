"""Each of these takes one protection out of ferrule, to show that the oracle notices."""

import asyncio
import os
from dataclasses import replace
from functools import partialmethod

from ferrule import Agent, Context
from ferrule.core import aborted_results, scheduler
from ferrule.core.records import Interrupted, Nested, Record, Started
from ferrule.journal.log import JournalLog
from ferrule.runtime import conversation, opening, recorder, shutdown
from ferrule.runtime.calls import checker, claims, execution, results


def _is_start(record: Record) -> bool:
    return _is_start(record.record) if isinstance(record, Nested) else isinstance(record, Started)


def intent() -> None:
    """A write starts before that is on disk."""
    JournalLog.is_flushed = property(lambda log: all(_is_start(record) for _, record in log._unsaved))


def hold() -> None:
    """A write that a crash cut off simply runs again."""
    opening.after_crash = lambda state, is_idempotent: Interrupted(state.call.id)
    checker.hold_for_unsafe_rerun = lambda state, is_idempotent: None


def saving() -> None:
    """The model is asked before the results are on disk."""
    JournalLog.is_flushed = property(lambda log: not any(_is_start(record) for _, record in log._unsaved))


def key() -> None:
    """Each process makes its own idempotency keys."""
    Context.idempotency_key = property(lambda context: f"{os.getpid()} {context.call_id}")


def wrapped() -> None:
    """A lost answer counts only if it is a bare TimeoutError."""
    execution.may_have_taken_effect = lambda error: isinstance(error, TimeoutError)


def values() -> None:
    """An approved call runs with whatever its arguments validate to now."""
    checker.recorded_values = lambda tool, checked, fresh: fresh


def inner() -> None:
    """An inner agent's calls stay open when the call that runs it ends."""
    recorder.abort_inner_calls = aborted_results.abort_inner_calls = lambda *arguments: ()


def order() -> None:
    """No call waits for an earlier one."""
    scheduler._groups_in_conflict_with = lambda state: []


def locks() -> None:
    """No call takes its locks."""
    claims.Claim.acquire = lambda *arguments: asyncio.sleep(0)


def guard() -> None:
    """Outside text holds no call."""
    Agent.__init__ = partialmethod(Agent.__init__, guard=False)


def masking() -> None:
    """The model reads errors as they are."""
    results.describe = lambda error, secrets: repr(error)


def setup() -> None:
    """A deploy's system text and tools apply inside a paused run."""
    resume_run = conversation.resume_run

    async def resume_with_new_setup(agent, run, *arguments, **keywords):
        await resume_run(agent, run, *arguments, **keywords)
        run.recorder.record(replace(agent.setup))

    conversation.resume_run = resume_with_new_setup


def signals() -> None:
    """A first signal does not wait for writes."""
    shutdown._live_writes = list


DEFEATS = {
    "intent": intent,
    "hold": hold,
    "results": saving,
    "key": key,
    "wrapped": wrapped,
    "values": values,
    "inner": inner,
    "order": order,
    "locks": locks,
    "guard": guard,
    "masking": masking,
    "setup": setup,
    "signals": signals,
}
