"""Code that reads the journal's files, in the very process that uses the journal, does no harm."""

import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from ferrule import Journal
from ferrule.journal.sqlite.database import database_at
from tests.helpers import scripted

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs OFD locks")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def journal(path):
    """It holds a lease, as during a run, and so stays open."""
    journal = Journal(path)
    release = journal.store.try_lease("running")
    yield journal
    release()


def read_files(path):
    for file in path.parent.iterdir():
        file.read_bytes()


def elsewhere(path, statement):
    """Run a statement in another program, which waits for no lock."""
    code = """if True:
        import sqlite3, sys
        other = sqlite3.connect(sys.argv[1], timeout=0, isolation_level=None)
        try:
            print(other.execute(sys.argv[2]).fetchall())
        except sqlite3.Error as error:
            print(error)
        other.close()
    """
    return subprocess.check_output([sys.executable, "-c", code, path, statement], text=True).strip()


async def test_leases_and_named_locks_hold(journal, path, run):
    release = await journal.store.locks_for("chat").acquire(("box",), True)
    read_files(path)
    outcome = run("""
        assert Journal("runs.db").store.try_lease("running") is None
        tools = [mail.replace(locks=["box"], timeout=0.2)]
        print(agent(call("mail"), tools=tools).run_sync("go").calls[0].outcome)
    """)
    release()
    assert outcome == "not_run"


def test_another_programs_last_close_leaves_the_log(journal, path):
    for count in (1, 2, 3):
        journal.set_notes(str(count), {})
        read_files(path)
        assert elsewhere(path, "SELECT count(*) FROM conversations") == f"[({count},)]"


def test_nobody_writes_during_a_transaction(journal, path):
    def change(_):
        read_files(path)
        return elsewhere(path, "DELETE FROM conversations")

    assert database_at(journal.path).submit(change).result() == "database is locked"
    assert elsewhere(path, "DELETE FROM conversations") == "[]"


def test_the_log_is_checkpointed_as_it_grows(journal, path):
    for n in range(200):
        journal.set_notes("t", {"text": chr(97 + n % 26) * 100_000})
    assert path.with_name("runs.db-wal").stat().st_size < 8_000_000


def test_a_query_keeps_its_snapshot_through_a_checkpoint(journal, path):
    seen = []

    class Interruption:
        """SQLite adapts this inside the journal's read."""

        def __conform__(self, protocol):
            read_files(path)
            seen.append(elsewhere(path, "PRAGMA wal_checkpoint(TRUNCATE)"))
            return 1

    journal.set_notes("t", {})
    database_at(journal.path).read("SELECT ?", Interruption())
    assert seen[0].startswith("[(1, ") and seen[0].endswith(", 0)]")  # blocked, and nothing was moved
    assert elsewhere(path, "PRAGMA wal_checkpoint(TRUNCATE)") == "[(0, 0, 0)]"


def test_a_sqlite3_connection_may_stay_open_while_the_journal_is_idle(path):
    journal = Journal(path)
    with closing(sqlite3.connect(path)) as ours:
        ours.execute("SELECT * FROM conversations").fetchall()
        read_files(path)
        time.sleep(1.6)
        elsewhere(path, "SELECT * FROM conversations")
        scripted([], journal=journal).run_sync("go")
        assert elsewhere(path, "SELECT status FROM conversations") == "[('done',)]"
    deadline = time.monotonic() + 20
    while path.with_name("runs.db-wal").exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_connection_whose_log_was_deleted_before_the_journal_opened_is_reported(run):
    run('Journal("runs.db")')
    run("""
        import sqlite3, subprocess
        ours = sqlite3.connect("runs.db")
        ours.execute("SELECT * FROM records").fetchall()
        Path("runs.db").read_bytes()
        subprocess.run([sys.executable, "-c", "import ferrule; ferrule.Journal('runs.db')"], check=True)
        try:
            Journal("runs.db")
        except JournalError as error:
            assert "close it" in str(error)
        else:
            raise AssertionError("it would write to a deleted log")
        ours.close()
        agent().run_sync("go")
    """)


@pytest.mark.parametrize(
    "child", ["fork(time.sleep, 30)", "subprocess.Popen(['sleep', '30'], close_fds=False).pid"]
)
def test_a_child_does_not_keep_its_dead_parents_locks(start, path, child):
    parent = start(f"""
        import subprocess
        def hang():
            {child}
            time.sleep(0.2)
            print(flush=True)
            time.sleep(60)
        agent(call("hang"), tools=[tool.write(hang, locks=["box"])]).conversation("t").run_sync("go")
    """)
    parent.stdout.readline()
    journal = Journal(path)
    assert journal.conversations()[0].status == "running"
    parent.kill()  # the fixture ends the child
    deadline = time.monotonic() + 10
    while journal.conversations()[0].status != "interrupted":
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_nothing_is_lost_when_all_of_it_happens_at_once(run, path):
    run("""
        import contextlib, sqlite3, threading
        Journal("runs.db")
        def query(statement):
            with contextlib.suppress(sqlite3.OperationalError):
                with contextlib.closing(sqlite3.connect("runs.db", timeout=0, isolation_level=None)) as other:
                    other.execute(statement).fetchall()
        def read_files():
            while True:
                for file in Path().iterdir():
                    with contextlib.suppress(FileNotFoundError):
                        file.open().close()
                query("SELECT count(*) FROM conversations")
                time.sleep(0.0002)
        def other_program():
            while not os.path.exists("stop"):
                query("PRAGMA wal_checkpoint(TRUNCATE)")
                query("INSERT INTO tombstones VALUES (randomblob(16))")
                time.sleep(0.002)
        def work(n):
            journal = Journal("runs.db")
            threading.Thread(target=read_files, daemon=True).start()
            for step in range(300):
                notes = {"text": str(step) * 3000}
                journal.set_notes(f"{n}-{step}", notes)
                assert journal.notes(f"{n}-{step}") == notes
                if step % 10 == 0:
                    assert journal.delete(f"{n}-{step}")
        other = fork(other_program)
        try:
            together(work, 3)
        finally:
            Path("stop").touch()
        join([other])
    """)
    assert len(Journal(path).conversations()) == 810
    assert elsewhere(path, "PRAGMA integrity_check") == "[('ok',)]"
