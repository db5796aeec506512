"""What every `Log` promises. Each log begins with the open call "a", a write that is cleared to start."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass

import pytest

from ferrule import BusyError, Journal, JournalError
from ferrule.extend import (
    Log,
    Nested,
    Prompt,
    Reply,
    Result,
    Started,
    Transcript,
    decode_record,
    encode_record,
)
from ferrule.journal.backend import settled
from ferrule.journal.log import JournalLog
from ferrule.runtime.blocking import wait_for
from ferrule.runtime.logs import InnerLog, MemoryLog
from tests.contracts.toy_journal import ToyJournal
from tests.core.support import begun, calling, inside, write

OPENING = begun(calling("a"), write("a")).records
RECORDS = [Started("a"), *inside("a", Reply("é" * 40_000), Prompt(("Again.",))), Result("a", "Done.")]


@dataclass
class Subject:
    log: Log
    kept: Callable[[], Awaitable[list]]  # the records at the place where this log keeps them


def keeping_its_own(log):
    async def kept():
        return log.transcript.records

    return Subject(log, kept)


async def in_journal(journal):
    async def kept():
        return [decode_record(text) for _, text in await settled(journal.read("chat"))]

    log = JournalLog(journal, "chat")
    async with log.lease():
        for record in OPENING:
            log.append(record)
    return Subject(log, kept)


async def inside_of(caller):
    async def kept():
        return Transcript(await caller.kept()).inner["a"].records

    async with caller.log.lease():
        caller.log.append(Started("a"))
        log = InnerLog(caller.log, caller.log.transcript.calls["a"], caller.log.append)
        for record in OPENING:
            log.append(record)
    return Subject(log, kept)


@pytest.fixture
def memory():
    return keeping_its_own(MemoryLog(OPENING))


@pytest.fixture
async def sqlite(tmp_path):
    return await in_journal(Journal(tmp_path / "runs.db").store)


@pytest.fixture
async def in_postgres(postgres):
    return await in_journal(Journal(postgres.new_journal()).store)


@pytest.fixture
async def through_pgbouncer(pgbouncer):
    return await in_journal(Journal(pgbouncer.new_journal()).store)


@pytest.fixture
async def inner_in_postgres(in_postgres):
    return await inside_of(in_postgres)


@pytest.fixture
async def toy():
    return await in_journal(ToyJournal())


@pytest.fixture
def workflow():
    pytest.importorskip("temporalio")
    from ferrule.temporal.wire import Start
    from ferrule.temporal.workflow_log import WorkflowLog

    return keeping_its_own(WorkflowLog(Start(keep=0, records=OPENING)))


@pytest.fixture
async def activity(call_jobs):
    job = await call_jobs.begin()
    return Subject(job.log, job.chat.history)


@pytest.fixture
async def inner_in_memory(memory):
    return await inside_of(memory)


@pytest.fixture
async def inner_in_sqlite(sqlite):
    return await inside_of(sqlite)


@pytest.fixture
async def inner_in_activity(activity):
    return await inside_of(activity)


@pytest.fixture(
    params=[
        *("memory", "sqlite", "in_postgres", "through_pgbouncer", "toy", "workflow", "activity"),
        *("inner_in_memory", "inner_in_sqlite", "inner_in_postgres", "inner_in_activity"),
    ]
)
def subject(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
async def leased(subject):
    async with subject.log.lease():
        yield


async def has_kept_all(subject):
    own = list(map(encode_record, subject.log.transcript.records))
    return list(map(encode_record, await subject.kept()))[: len(own)] == own


async def test_a_record_is_in_the_transcript_at_once(subject, leased):
    transcript = subject.log.transcript
    for record in RECORDS:
        subject.log.append(record)
        assert subject.log.transcript is transcript and transcript.records[-1] == record
    assert transcript.calls["a"].result.text == "Done."


@pytest.mark.parametrize("count", [0, 1, len(RECORDS) - 1, len(RECORDS)])
async def test_a_flush_keeps_every_record_once_and_in_order(subject, leased, count):
    for record in RECORDS[:count]:
        subject.log.append(record)
    for _ in range(2):
        await subject.log.flush()
        assert subject.log.is_flushed and await has_kept_all(subject)


async def test_it_says_that_it_is_flushed_only_if_it_is(subject, leased):
    subject.log.append(Started("a"))
    assert not subject.log.is_flushed or await has_kept_all(subject)


@pytest.mark.parametrize("invalid", [Started("b"), Prompt(("Too soon.",)), Nested("b", Started("c"))])
async def test_an_invalid_record_is_refused_and_leaves_no_trace(subject, leased, invalid):
    before = subject.log.transcript.records.copy()
    with pytest.raises(ValueError, match="call"):
        subject.log.append(invalid)
    assert subject.log.transcript.records == before and subject.log.is_flushed
    subject.log.append(Started("a"))
    await subject.log.flush()
    assert await has_kept_all(subject)


async def test_flushes_may_overlap_and_be_cancelled(subject, leased):
    flushes = []
    for record in RECORDS[:-1]:
        subject.log.append(record)
        flushes.append(asyncio.create_task(subject.log.flush()))
        await asyncio.sleep(0)
    flushes[0].cancel()
    await asyncio.gather(*flushes[1:])
    assert await has_kept_all(subject)


async def test_a_refresh_loses_nothing_of_its_own(subject, leased):
    subject.log.append(Started("a"))
    await subject.log.refresh()
    await subject.log.flush()
    await subject.log.refresh()
    assert subject.log.transcript.records[-1] == Started("a") and await has_kept_all(subject)


async def test_there_is_one_lease_at_a_time(subject):
    for _ in range(2):
        async with subject.log.lease():
            with pytest.raises(BusyError):
                await subject.log.lease().__aenter__()


@pytest.mark.parametrize("error", [None, KeyError, asyncio.CancelledError])
async def test_any_exit_from_a_lease_flushes_and_gives_it_back(subject, error):
    with pytest.raises(error) if error else nullcontext():
        async with subject.log.lease():
            subject.log.append(Started("a"))
            if error:
                raise error
    assert subject.log.is_flushed and await has_kept_all(subject)
    async with subject.log.lease():
        pass


@pytest.mark.parametrize("kind", ["sqlite", "in_postgres", "through_pgbouncer", "toy"])
def test_logs_that_share_a_journal_take_turns_and_catch_up(request, kind):
    first = request.getfixturevalue(kind).log
    wait_for(take_turns(first, JournalLog(first.journal, "chat")))


async def take_turns(first, second):
    async with first.lease():
        first.append(Started("a"))
        with pytest.raises(BusyError):
            await second.lease().__aenter__()
    async with second.lease():
        second.append(Result("a", "Done."))
    await first.refresh()
    assert first.transcript.records[-2:] == [Started("a"), Result("a", "Done.")]


async def test_a_flush_that_failed_can_be_repeated(monkeypatch):
    def refuse(*_):
        raise JournalError("the disk is full")

    subject = await in_journal(ToyJournal())
    subject.log.append(Started("a"))
    with monkeypatch.context() as patch:
        patch.setattr(ToyJournal, "append", refuse)
        with pytest.raises(JournalError):
            await subject.log.flush()
    assert not subject.log.is_flushed
    await subject.log.flush()
    assert await has_kept_all(subject)
