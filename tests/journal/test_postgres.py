"""What is particular to PostgreSQL: its set-up, its failures, and replicas that stall or are cut off.

Two URLs that differ in `application_name` have their own connections and leases, as two replicas would.
"""

import asyncio
import os
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from ferrule import Agent, BusyError, Journal, JournalError, tool
from ferrule.extend import Reply, ToolResults
from ferrule.testing import ScriptedModel, call
from tests.postgres import PASSWORD, Postgres, Proxy

pytestmark = pytest.mark.usefixtures("postgres")


def paying(request):
    return "Done." if isinstance(request.messages[-1], ToolResults) else call("pay", account=1)


class Bank:
    """Its tool stops before its effect, on a thread, for as long as `may_go_on` is clear."""

    def __init__(self):
        self.payments, self.has_begun, self.may_go_on = [], threading.Event(), threading.Event()
        self.may_go_on.set()

    def agent(self, journal, name="replica", waits=False, **options):
        @tool.write(locks=["account:{account}"], **options)
        def pay(account: int) -> None:
            """Pay."""
            if waits:
                self.has_begun.set()
                self.may_go_on.wait()
            self.payments.append(name)

        return Agent(ScriptedModel(paying), [pay], journal=f"{journal}&application_name={name}")


@pytest.fixture
def bank():
    bank = Bank()
    yield bank
    bank.may_go_on.set()


@pytest.fixture
def proxy(postgres):
    with Proxy(postgres) as proxy:
        yield proxy


@pytest.fixture
def schema():
    return f"test_{os.urandom(6).hex()}"


@pytest.fixture
def apart(monkeypatch):
    """Replicas share no memory, so only the server may keep them apart."""
    from ferrule.journal.postgres import named_locks
    from ferrule.locks import ProcessLocks

    class Unshared:
        async def acquire(self, *arguments):
            return await ProcessLocks().acquire(*arguments)

    monkeypatch.setattr(named_locks, "PROCESS_LOCKS", Unshared())


async def until(condition):
    async with asyncio.timeout(30):
        while not await asyncio.to_thread(condition):
            await asyncio.sleep(0.02)


def is_interrupted(agent):
    return lambda: agent.journal.conversations(status="interrupted")


def test_replicas_that_start_together_all_get_the_tables(postgres_url):
    with ThreadPoolExecutor(6) as pool:
        journals = list(pool.map(lambda n: Journal(f"{postgres_url}&application_name=r{n}"), range(6)))
    assert [journal.conversations() for journal in journals] == [[]] * 6


def test_a_role_needs_only_a_schema_that_it_may_use(postgres, schema, bank):
    postgres.execute(f"CREATE ROLE {schema} LOGIN PASSWORD '{PASSWORD}'")
    url = postgres.url(schema, schema=schema)
    with pytest.raises(JournalError, match="permission denied"):
        Journal(url)
    postgres.execute(f"CREATE SCHEMA {schema} AUTHORIZATION {schema}; CREATE TABLE {schema}.records (x int)")
    assert bank.agent(url).run_sync("Pay").output == "Done."


async def test_tables_that_were_dropped_are_made_anew(postgres, schema, bank):
    for _ in range(2):
        assert (await bank.agent(postgres.url(schema=schema)).conversation("t").run("Pay")).output == "Done."
        postgres.execute(f"DROP SCHEMA {schema} CASCADE")


def test_a_newer_format_is_refused(postgres, schema):
    Journal(postgres.url(schema=schema))
    postgres.execute(f"UPDATE {schema}.ferrule_format SET version = 2")
    with pytest.raises(JournalError, match="format version 2, not 1: upgrade"):
        Journal(postgres.url(schema=schema))


def test_a_database_that_cannot_hold_every_text_is_refused(postgres, schema):
    postgres.execute(f"CREATE DATABASE {schema} OWNER app ENCODING LATIN1 TEMPLATE template0")
    with pytest.raises(JournalError, match="LATIN1"):
        Journal(postgres.url(database=schema))


def test_nothing_is_made_without_create(postgres, schema):
    with pytest.raises(ValueError, match="there is no journal"):
        Journal(postgres.url(schema=schema), create=False)
    assert not postgres.execute("SELECT 1 FROM pg_namespace WHERE nspname = %s", schema)


@pytest.mark.parametrize(
    ("options", "cause"), [({"user": "nobody"}, "password"), ({"colour": "red"}, "colour")]
)
def test_a_failure_names_its_cause_and_not_the_password(postgres, options, cause):
    with pytest.raises((JournalError, ValueError), match=cause) as raised:
        Journal(postgres.url(**options))
    assert "s3cret" not in "".join(traceback.format_exception(raised.value))


def test_any_text_comes_back_whole(postgres_url):
    text = "\0 é 🙂 \\u0000 \n $1 %s ' @records \u2028" * 20_000
    reply = Reply(text, native={"b": 1, "a": 10**30})
    agent = Agent(ScriptedModel([reply], 10**7), journal=postgres_url, context_tokens=10**7)
    history = agent.conversation("'; --", owner="%").run_sync(text).conversation.history
    stored = agent.conversation("'; --", owner="%").history
    assert repr(stored) == repr(history) and "s3cret" not in repr(agent.journal)


async def test_a_yes_that_reaches_many_replicas_counts_once(postgres_url, bank):
    agents = [bank.agent(postgres_url, f"r{n}", approval=True) for n in range(4)]
    (held,) = (await agents[0].conversation("t").run("Pay")).pending
    resumes = [agent.conversation("t").resume(approve=[held.id]) for agent in agents]
    outcomes = await asyncio.gather(*resumes, return_exceptions=True)
    assert all(isinstance(each, BusyError) or each.status == "done" for each in outcomes)
    assert len(bank.payments) == 1


async def test_a_blocked_event_loop_keeps_its_lease(postgres, bank):
    url = postgres.new_journal(lease=1)
    other, seen = bank.agent(url, "other"), []

    @tool.write
    async def pay(account: int) -> None:
        """Pay."""
        time.sleep(2.5)
        seen.append(other.journal.summary("t").status)

    run = await Agent(ScriptedModel(paying), [pay], journal=url).conversation("t").run("Pay")
    assert (run.output, seen) == ("Done.", ["running"])


@pytest.mark.parametrize("is_taken_over", [True, False])
async def test_a_replica_that_was_cut_off_starts_no_write(postgres, proxy, schema, bank, is_taken_over):
    other = bank.agent(postgres.url(schema=schema), "other")

    async def answer_late(request):
        proxy.is_open.clear()
        await until(is_interrupted(other))
        if is_taken_over:
            await other.conversation("t").resume()
        proxy.is_open.set()
        return paying(request)

    tools = bank.agent(postgres.url(schema=schema), "stale").tools
    stale = Agent(ScriptedModel([answer_late, "Done."]), tools, journal=proxy.url(schema=schema, lease=1))
    with pytest.raises(JournalError, match="lost its lease") as raised:
        await stale.conversation("t").run("Pay")
    assert bank.payments == ["other"] * is_taken_over
    assert (await raised.value.conversation.resume()).output == "Done."
    assert bank.payments == ["other" if is_taken_over else "stale"]


async def stalled_in_a_write(postgres, proxy, schema, bank, **options):
    bank.may_go_on.clear()
    stale = bank.agent(proxy.url(schema=schema, lease=1), "stale", waits=True, **options)
    other = bank.agent(postgres.url(schema=schema), "other", **options)
    stalled = asyncio.create_task(stale.conversation("t").run("Pay"))
    await until(bank.has_begun.is_set)
    proxy.is_open.clear()
    await until(is_interrupted(other))
    waiting = asyncio.create_task(
        bank.agent(postgres.url(schema=schema), "next").conversation("u").run("Pay")
    )
    return stalled, other, waiting


async def ends_as_lost(stalled, proxy, bank):
    bank.may_go_on.set()
    proxy.is_open.set()
    with pytest.raises(JournalError, match="lost its lease"):
        await stalled


async def test_the_lock_of_a_stalled_write_stays_until_a_person_decides(postgres, proxy, schema, bank, apart):
    stalled, other, waiting = await stalled_in_a_write(postgres, proxy, schema, bank)
    (held,) = (await other.conversation("t").resume()).pending
    assert held.holds == ("unknown",)
    assert not (await asyncio.wait([waiting], timeout=1.5))[0] and not bank.payments
    await other.conversation("t").resume(deny={held.id: "It went through."})
    assert (await waiting).output == "Done."
    await ends_as_lost(stalled, proxy, bank)
    assert [write.outcome for write in other.journal.audit("t")] == ["unknown"]


async def test_an_idempotent_rerun_takes_over_the_place_of_its_call(postgres, proxy, schema, bank, apart):
    stalled, other, waiting = await stalled_in_a_write(postgres, proxy, schema, bank, idempotent=True)
    await until(lambda: len(postgres.execute(f"SELECT 1 FROM {schema}.ferrule_locks")) == 2)
    assert (await other.conversation("t").resume()).output == "Done."
    await waiting
    assert bank.payments == ["other", "next"]
    await ends_as_lost(stalled, proxy, bank)


async def test_deleting_its_conversation_frees_a_lock(postgres, proxy, schema, bank, apart):
    stalled, other, waiting = await stalled_in_a_write(postgres, proxy, schema, bank)
    assert await asyncio.to_thread(other.journal.delete, "t")
    assert (await waiting).output == "Done."
    await ends_as_lost(stalled, proxy, bank)
    assert "t" not in other.journal


async def test_a_lock_that_was_swept_away_lets_no_write_start(postgres, schema, bank, monkeypatch):
    from ferrule.runtime import shutdown

    async def begin_late(*arguments, begin=shutdown.begin_write):
        postgres.execute(f"DELETE FROM {schema}.ferrule_locks")
        return await begin(*arguments)

    monkeypatch.setattr(shutdown, "begin_write", begin_late)
    with pytest.raises(JournalError, match="lost a named lock"):
        await bank.agent(postgres.url(schema=schema)).run("Pay")
    assert not bank.payments


@pytest.mark.parametrize(
    "statement", [b"ferrule_leases AS old", b"ferrule_enqueue($1", b'"Started"', b'"Ended"']
)
async def test_a_statement_whose_answer_was_lost_counts_once(postgres, proxy, schema, bank, statement):
    agent = bank.agent(proxy.url(schema=schema, sslmode="disable"))
    await asyncio.to_thread(agent.journal.conversations)
    proxy.loses_answer_to = statement
    run = await agent.conversation("t").run("Pay")
    assert proxy.loses_answer_to is None and bank.payments == ["replica"]
    assert repr(await agent.conversation("t").read_history()) == repr(run.conversation.history)
    assert not postgres.execute(
        f"SELECT 1 FROM {schema}.ferrule_locks UNION SELECT 1 FROM {schema}.ferrule_leases"
    )


@pytest.mark.parametrize("mode", ["fast", "immediate"])
async def test_a_run_goes_on_across_a_restart_that_outlasts_its_lease(bank, mode):
    with Postgres() as server:
        bank.may_go_on.clear()
        running = asyncio.create_task(bank.agent(server.new_journal(lease=2), waits=True).run("Pay"))
        await until(bank.has_begun.is_set)
        server.stop(mode)
        bank.may_go_on.set()
        await asyncio.sleep(2.5)
        await asyncio.to_thread(server.start)
        assert [each.outcome for each in (await running).calls] == ["ok"]


async def test_a_server_that_stops_answering_is_an_error_in_time(proxy, schema):
    from ferrule.journal.postgres.address import parse
    from ferrule.journal.postgres.pool import Pool

    pool = Pool(parse(proxy.url(schema=schema)), size=1)
    assert await pool.query("SELECT 1") == [(1,)]
    proxy.is_open.clear()
    for _ in ("on an open connection", "while it connects"):
        with pytest.raises(JournalError, match=r"did not answer within 0\.3 s"):
            await pool.query("SELECT 1", seconds=0.3)


async def test_a_run_gives_a_lost_server_its_full_time_only_once(bank, monkeypatch):
    from ferrule.journal.postgres import pool

    async def answer(request):
        server.stop()
        monkeypatch.setattr(pool, "_SHORT_PATIENCE_SECONDS", 0.3)
        return paying(request)

    monkeypatch.setattr(pool, "_PATIENCE_SECONDS", 1.5)
    gave_up, failure = [], pool.Pool._failure
    monkeypatch.setattr(pool.Pool, "_failure", lambda *given: gave_up.append(time.time()) or failure(*given))
    with Postgres() as server:
        url = server.new_journal(lease=60)
        agent = Agent(ScriptedModel([answer, "Done."]), bank.agent(url).tools, journal=url)
        with pytest.raises(JournalError) as raised:
            await agent.run("Pay")
        assert time.time() - gave_up[0] < 1.5 and not bank.payments
        server.start()
        assert (await raised.value.conversation.resume()).output == "Done."


async def test_a_rerun_that_never_hears_of_its_lock_leaves_it_held(
    postgres, proxy, schema, bank, apart, monkeypatch
):
    from ferrule.journal.postgres.database import Database

    sent = []

    async def go_silent(database, statement, *values, query=Database.query):
        if sent and "@append" in statement:
            raise JournalError("the server did not answer")
        rows = await query(database, statement, *values)
        if "@enqueue" in statement and "t" in values:
            sent.append(statement)
            raise JournalError("the server did not answer")
        return rows

    stalled, other, waiting = await stalled_in_a_write(postgres, proxy, schema, bank, idempotent=True)
    await until(lambda: len(postgres.execute(f"SELECT 1 FROM {schema}.ferrule_locks")) == 2)
    with monkeypatch.context() as patch, pytest.raises(JournalError, match="did not answer"):
        patch.setattr(Database, "query", go_silent)
        await other.conversation("t").resume()
    assert postgres.execute(f"SELECT conversation FROM {schema}.ferrule_locks WHERE pinned") == [("t",)]
    await other.conversation("t").resume()
    await waiting
    assert bank.payments == ["other", "next"]
    await ends_as_lost(stalled, proxy, bank)


async def test_a_long_queue_is_not_asked_about_whole_at_each_turn(postgres, bank, monkeypatch):
    from ferrule.journal.postgres import named_locks

    sizes, poll = [], named_locks.LockQueue._poll
    monkeypatch.setattr(named_locks, "_FULL_POLL_SECONDS", 60)
    monkeypatch.setattr(
        named_locks.LockQueue, "_poll", lambda queue, asked: sizes.append(len(asked)) or poll(queue, asked)
    )
    agent = bank.agent(postgres.new_journal())
    await asyncio.gather(*(agent.run("Pay") for _ in range(40)))
    assert len(bank.payments) == 40 and sum(sizes) < 2 * len(sizes)


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
async def test_locks_hold_whatever_the_servers_isolation_level(postgres, schema, apart, level):
    postgres.execute(f"CREATE DATABASE {schema} OWNER app")
    postgres.execute(f"ALTER DATABASE {schema} SET default_transaction_isolation = '{level}'")
    balance = [0]

    @tool.write(locks=["account:{account}"])
    async def pay(account: int) -> None:
        """Pay."""
        before = balance[0]
        await asyncio.sleep(0.005)
        balance[0] = before + 1

    urls = [postgres.url(database=schema, application_name=f"r{n}") for n in range(3)]
    agents = [Agent(ScriptedModel(paying), [pay], journal=url) for url in urls]
    await asyncio.gather(*(agent.run("Pay") for agent in agents * 8))
    assert balance == [24]


async def test_the_async_api_goes_on_while_the_server_is_silent(proxy, schema, bank):
    proxy.is_open.clear()
    agent = bank.agent(proxy.url(schema=schema))
    chats = [agent.conversation(name) for name in "abc"]
    waiting = asyncio.gather(chats[0].run("Pay"), chats[1].read_pending(), chats[2].read_history())
    await asyncio.sleep(0.2)  # which would not end if any of these held up the loop
    assert not waiting.done()
    proxy.is_open.set()
    run, pending, history = await waiting
    assert (run.output, pending, history) == ("Done.", [], [])


async def test_a_cancel_while_it_takes_the_lease_leaves_none(postgres, proxy, schema, bank):
    agent = bank.agent(proxy.url(schema=schema))
    await asyncio.to_thread(agent.journal.conversations)
    chat = agent.conversation()
    proxy.is_open.clear()
    running = asyncio.create_task(chat.run("Pay"))
    await asyncio.sleep(0.1)
    running.cancel()
    await asyncio.wait([running])
    proxy.is_open.set()
    await until(
        lambda: postgres.execute(f"SELECT is_called FROM {schema}.ferrule_leases_fence_seq") == [(True,)]
    )
    await until(lambda: not postgres.execute(f"SELECT 1 FROM {schema}.ferrule_leases"))
    assert (await chat.run("Pay")).output == "Done."


async def test_a_run_that_is_closed_while_it_takes_the_lease_leaves_none(postgres, proxy, schema, bank):
    from ferrule.journal.log import JournalLog

    store = (await asyncio.to_thread(Journal, proxy.url(schema=schema))).store
    proxy.is_open.clear()
    entering = JournalLog(store, "t").lease().__aenter__()
    entering.send(None)
    with pytest.raises(GeneratorExit):
        entering.throw(GeneratorExit())
    proxy.is_open.set()
    sequence = f"{schema}.ferrule_leases_fence_seq"
    await until(lambda: postgres.execute(f"SELECT is_called FROM {sequence}") == [(True,)])
    await until(lambda: not postgres.execute(f"SELECT 1 FROM {schema}.ferrule_leases"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_connections_of_its_own(postgres_url, bank):
    agent = bank.agent(postgres_url)
    agent.conversation("before").run_sync("Pay")
    if not (child := os.fork()):
        try:
            agent.conversation("child").run_sync("Pay")
        finally:
            os._exit(0)
    agent.conversation("parent").run_sync("Pay")
    os.waitpid(child, 0)
    assert {each.id for each in agent.journal.conversations(status="done")} == {"before", "child", "parent"}
