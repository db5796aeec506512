"""What every `Locks` promises.

Each adapter's `ask` returns once the request is in line, with a task whose result gives the locks back.
"""

import asyncio
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from ferrule import Journal
from ferrule.locks import ProcessLocks


class InThisProcess:
    patience = 0.05  # seconds in which a request that could be granted would be

    def __init__(self, locks, patience=patience):
        self._locks = locks
        self.patience = patience

    async def ask(self, names, exclusive):
        request = asyncio.create_task(self._locks.acquire(names, exclusive, ("a",)))
        await asyncio.sleep(self.patience / 2)
        return request


class InOtherProcesses:
    patience = 0.3

    def __init__(self, path):
        self._path = path
        self.processes = []

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        for each in self.processes:
            each.kill()
            await each.wait()

    async def ask(self, names, exclusive):
        arguments = (self._path, "exclusive" if exclusive else "shared", *names)
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, Path(__file__).with_name("lock_holder.py"), *arguments),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
        )
        self.processes.append(process)
        assert await process.stdout.readline() == b"asked\n"
        loop = asyncio.get_running_loop()

        def let_go():
            loop.call_soon_threadsafe(process.stdin.write, b"\n")

        async def granted():
            assert await process.stdout.readline() == b"granted\n"
            return let_go

        request = asyncio.create_task(granted())
        request.add_done_callback(lambda _: let_go() if request.cancelled() else None)
        return request


class OnTemporal:
    """Each request is a call. As in an `Execution`, its records name the locks, and it ends with them."""

    patience = 1.2

    def __init__(self, call_jobs):
        self._call_jobs = call_jobs

    async def ask(self, names, exclusive):
        job, loop = await self._call_jobs.begin(), asyncio.get_running_loop()
        checked = job.log.transcript.calls["a"].checked
        job.log.append(replace(checked, locks=names, effect="write" if exclusive else "read"))

        async def granted():
            release = await job.locks.acquire(names, exclusive, ("a",))

            def release_and_end():
                release()
                loop.call_soon_threadsafe(job.is_over.set)

            return release_and_end

        request = asyncio.create_task(granted())
        request.add_done_callback(lambda _: job.is_over.set() if request.cancelled() else None)
        if names:
            await self._call_jobs.until_a_shard_has_heard(job, names)
        return request


@pytest.fixture
def process():
    return InThisProcess(ProcessLocks())


@pytest.fixture
def journal(tmp_path):
    return InThisProcess(Journal(tmp_path / "runs.db").store.locks_for("chat"))


@pytest.fixture
def in_postgres(postgres):
    return InThisProcess(Journal(postgres.new_journal()).store.locks_for("chat"), patience=0.3)


@pytest.fixture
def through_pgbouncer(pgbouncer):
    return InThisProcess(Journal(pgbouncer.new_journal()).store.locks_for("chat"), patience=0.3)


@pytest.fixture
async def journal_between_processes(tmp_path):
    async with InOtherProcesses(tmp_path / "runs.db") as adapter:
        yield adapter


@pytest.fixture
async def between_replicas(postgres):
    async with InOtherProcesses(postgres.new_journal()) as adapter:
        yield adapter


@pytest.fixture
async def between_replicas_through_pgbouncer(pgbouncer):
    async with InOtherProcesses(pgbouncer.new_journal()) as adapter:
        yield adapter


@pytest.fixture
def on_temporal(call_jobs):
    return OnTemporal(call_jobs)


class Requests:
    """Each letter is a name, and is this test's own."""

    def __init__(self, adapter):
        self._adapter = adapter
        self._prefix = os.urandom(4).hex()

    async def write(self, letters):
        return await self._adapter.ask(self._names(letters), exclusive=True)

    async def read(self, letters):
        return await self._adapter.ask(self._names(letters), exclusive=False)

    async def still_wait(self, *requests):
        done, _ = await asyncio.wait(requests, timeout=self._adapter.patience)
        return not done

    def _names(self, letters):
        return tuple(self._prefix + letter for letter in letters)


@pytest.fixture(
    params=[
        *("process", "journal", "journal_between_processes", "on_temporal"),
        *("in_postgres", "through_pgbouncer", "between_replicas", "between_replicas_through_pgbouncer"),
    ]
)
def locks(request):
    return Requests(request.getfixturevalue(request.param))


async def granted(*requests):
    async with asyncio.timeout(30):
        await asyncio.gather(*requests)


async def give_back(*requests):
    """Once all have been granted, and from another thread."""
    await granted(*requests)
    for request in requests:
        await asyncio.to_thread(request.result())


async def test_reads_share_a_name_and_a_write_has_it_alone_in_order_of_arrival(locks):
    reads = [await locks.read("x"), await locks.read("x")]
    await granted(*reads)
    write, late_read, late_write = await locks.write("x"), await locks.read("x"), await locks.write("x")
    await give_back(reads[0])
    assert await locks.still_wait(write, late_read, late_write)
    await give_back(reads[1])
    await granted(write)
    assert await locks.still_wait(late_read, late_write)
    await give_back(write)
    await granted(late_read)
    assert await locks.still_wait(late_write)
    await give_back(late_read)
    await give_back(late_write)


async def test_a_request_waits_for_all_of_its_names_and_for_no_others(locks):
    x, y = await locks.write("x"), await locks.write("y")
    both = await locks.write("xy")
    await give_back(await locks.write("z"), x)
    assert await locks.still_wait(both)
    await give_back(y)
    await give_back(both)


async def test_a_cancelled_wait_holds_no_name(locks):
    holder = await locks.read("x")
    await granted(holder)
    cancelled = await locks.write("uvwxyz")
    behind = await locks.read("uvwyz")
    cancelled.cancel()
    await give_back(behind, await locks.read("x"), holder)
    await give_back(await locks.write("uvwxyz"))


async def test_names_in_any_order_do_not_deadlock(locks):
    holder = await locks.write("xyz")
    await granted(holder)
    requests = [await locks.write(letters) for letters in ("xy", "zy", "zx", "yx")]
    await give_back(holder)
    await asyncio.gather(*map(give_back, requests))


@pytest.mark.parametrize("letters", ["", "xx"])
async def test_a_request_does_not_wait_for_itself(locks, letters):
    await give_back(await locks.write(letters))
