"""A SQLite journal's locks between processes: order of arrival, several names, cancels and deaths."""

import asyncio
import random
import sys

import pytest

from ferrule import Journal, JournalError
from ferrule.locks import PROCESS_LOCKS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and process groups")


@pytest.fixture
def locks(tmp_path):
    return Journal(tmp_path / "runs.db").store.locks_for("chat")


@pytest.fixture
def rival(start):
    """Starts a process that asks for names and never gives them back. Returns once it is in the queue."""

    def rival(names, exclusive):
        process = start(f"""
            import asyncio
            async def main():
                locks = Journal("runs.db").store.locks_for("chat")
                request = asyncio.create_task(locks.acquire({names}, {exclusive}))
                await asyncio.sleep(0.05)
                print("granted" if request.done() else "waiting", flush=True)
                await request
                print("granted", flush=True)
                time.sleep(60)
            asyncio.run(main())
        """)
        return process, process.stdout.readline().strip()

    return rival


async def is_free(locks, names, exclusive):
    try:
        release = await asyncio.wait_for(locks.acquire(names, exclusive), 0.3)
    except TimeoutError:
        return False
    release()
    return True


def kill(process):
    process.kill()
    process.wait()


async def test_readers_share_but_do_not_pass_a_waiting_writer(locks, rival):
    reader, state = rival(("a",), False)
    assert state == "granted" and await is_free(locks, ("a",), False)
    writer, state = rival(("a", "b"), True)
    assert state == "waiting"
    assert [await is_free(locks, (name,), False) for name in "abc"] == [False, False, True]
    kill(reader)
    assert writer.stdout.readline() == "granted\n"


async def test_a_waiter_that_dies_gives_up_its_place_and_no_more(locks, rival):
    reader, _ = rival(("a",), False)
    writer, _ = rival(("a",), True)
    next_reader = asyncio.create_task(locks.acquire(("a",), False))
    await asyncio.sleep(0.05)
    assert not next_reader.done()
    kill(writer)
    (await next_reader)()
    assert not await is_free(locks, ("a",), True)
    kill(reader)
    assert await is_free(locks, ("a",), True)


async def test_a_cancelled_wait_holds_nothing(locks, rival):
    rival(("a",), True)
    assert not await is_free(locks, ("a", "b"), True)
    assert await is_free(PROCESS_LOCKS, ("a", "b"), True)
    assert rival(("b",), True)[1] == "granted"


async def test_a_failed_wait_holds_nothing(locks, tmp_path):
    (tmp_path / "runs.db-locks").mkdir()
    with pytest.raises(JournalError, match="cannot lock"):
        await locks.acquire(("a",), True)
    assert await is_free(PROCESS_LOCKS, ("a",), True)


async def test_conversations_without_a_journal_contend_too(locks):
    release = await PROCESS_LOCKS.acquire(("a",), True)
    assert not await is_free(locks, ("a",), False)
    release()


async def test_the_queue_stays_small_and_keeps_its_holders_whatever_it_began_with(locks, rival, tmp_path):
    queue = tmp_path / "runs.db-locks"
    queue.write_bytes(random.Random(22).randbytes(1001))
    rival(("held",), True)
    for n in range(1000):
        (await locks.acquire((str(n),), True))()
    assert queue.stat().st_size < 4096 and not await is_free(locks, ("held",), False)


@pytest.mark.parametrize("ofd", [True, False])
def test_random_requests_exclude_each_other_and_all_end(run, ofd):
    run(f"""
        import asyncio, random
        from ferrule.journal.sqlite import byte_locks
        byte_locks.HAS_OFD_LOCKS &= {ofd}
        async def requests(seed):
            chance, locks = random.Random(seed), Journal("runs.db").store.locks_for("chat")
            for _ in range(30):
                names, exclusive = chance.sample("abcd", chance.randint(1, 3)), chance.random() < 0.4
                release = await locks.acquire(tuple(names), exclusive)
                marks = [Path(f"{{name}}.{{'write' if exclusive else 'read'}}.{{seed}}") for name in names]
                for name, mark in zip(names, marks):
                    assert not list(Path().glob(name + (".*" if exclusive else ".write.*")))
                    mark.touch()
                await asyncio.sleep(0.001)
                for mark in marks:
                    mark.unlink()
                release()
        async def main(n):
            await asyncio.gather(requests(n), requests(n + 100))
        together(lambda n: asyncio.run(main(n)), 4)
    """)
