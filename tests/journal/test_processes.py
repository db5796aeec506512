"""The journal between real processes, and on a disk that really refuses."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ferrule import Journal

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork, signals and resource limits")

ROOT = Path(__file__).parents[2]


def effects(folder):
    return (folder / "effects").read_text().split()


def crashes(*options):
    command = [sys.executable, "-m", "benchmarks.crashes", *options]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_killed_processes_repeat_nothing_and_lose_nothing():
    done = crashes("--kills", "50")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "decisions on a hold: unknown" in done.stdout and "calls at depth 2" in done.stdout


def test_the_crash_check_can_fail():
    assert "FAULT: an effect was repeated unasked" in crashes("--kills", "200", "--defeat", "hold").stdout


def test_r13_r14_many_processes_approve_at_once_and_each_call_runs_once(run, tmp_path):
    run('agent([call("mail"), Call("p", "pay", "{}")]).conversation("t").run_sync("go")')
    assert effects(tmp_path) == ["mail"]
    run("""
        def approve(n):
            while True:
                try:
                    done = agent().conversation("t").resume_sync(approve=["p"])
                    assert [each.outcome for each in done.calls] == ["ok", "ok"] and done.output == "done"
                    return
                except BusyError:
                    pass
        together(approve, 6)
    """)
    assert effects(tmp_path) == ["mail", "pay"]


@pytest.mark.parametrize(("locks", "whole"), [('["balance"]', True), ("[]", False)])
def test_a_named_lock_loses_no_update_between_processes(run, locks, whole):
    balance = run(f"""
        @tool.write(locks={locks})
        def deposit():
            before = os.path.getsize("balance")
            time.sleep(0.01)
            os.truncate("balance", before + 1)
        Path("balance").touch()
        together(lambda n: agent(*[call("deposit")] * 10, tools=[deposit]).run_sync("go"), 4)
        print(os.path.getsize("balance"))
    """)
    assert (balance == "40") is whole


def test_a_live_holder_blocks_and_a_dead_one_does_not(start, run, tmp_path):
    holder = start("""
        hang = tool.write(lambda: print(flush=True) or time.sleep(60), name="mail", locks=["box"])
        agent(call("mail"), tools=[hang]).conversation("t").run_sync("go")
    """)
    holder.stdout.readline()
    rival = """
        tools = [mail.replace(locks=["box"], timeout=%s)]
        print(agent(call("mail"), tools=tools).run_sync("go").calls[0].outcome)
        try:
            print(agent(tools=tools).conversation("t").resume_sync().pending[0].holds[0])
        except BusyError:
            print("busy")
    """
    assert run(rival % 0.3).split() == ["not_run", "busy"]
    holder.kill()
    holder.wait()
    assert Journal(tmp_path / "runs.db").conversations()[-1].status == "interrupted"
    assert run(rival % 30).split() == ["ok", "unknown"]


def test_many_processes_create_one_journal_at_once(run, tmp_path):
    run('together(lambda n: agent(call("mail")).conversation(str(n)).run_sync("go"), 16)')
    assert [each.status for each in Journal(tmp_path / "runs.db").conversations()] == ["done"] * 16


def test_on_a_full_disk_no_write_runs_unrecorded_and_the_run_can_go_on(run):
    run("""
        import resource
        def fill(room):
            os.mkdir(str(room))
            os.chdir(str(room))
            ran = []
            note = tool.write(lambda n: ran.append(n), name="note")
            chat = agent(*[call("note", n=n) for n in range(12)], tools=[note]).conversation("t")
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, -1))
            try:
                chat.run_sync("go")
            except JournalError as error:
                assert "disk" in str(error) and "runs.db" in str(error), error
            else:
                raise AssertionError("the disk never filled")
            resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
            stored = [type(record).__name__ for _, record in Journal("runs.db").read("t")]
            assert len(ran) <= stored.count("Started")
            done = chat.resume_sync()
            assert done.output == "done" and len(Journal("runs.db").read("t")) == len(chat.history)
            assert ran == [each.arguments["n"] for each in done.calls if each.outcome == "ok"]
        join([fork(fill, room) for room in range(10_000, 160_000, 15_000)])
    """)


def test_a_forked_child_goes_on_after_its_parent_has_gone(run, start, tmp_path):
    parent = start("""
        shared = agent("one", "two", "three")
        shared.conversation("parent").run_sync("go")
        def child():
            shared.conversation("first").run_sync("go")
            Path("ready").touch()
            until("others have been")
            shared.conversation("second").run_sync("go")
        fork(child)
        until("ready")
    """)
    assert parent.wait() == 0
    try:
        run("""
            import sqlite3
            other = sqlite3.connect("runs.db")
            other.execute("SELECT * FROM records").fetchall()
            other.close()
        """)
    finally:
        (tmp_path / "others have been").touch()
    parent.stdout.read()
    assert {each.id for each in Journal(tmp_path / "runs.db").conversations()} == {
        "parent",
        "first",
        "second",
    }


def test_forking_while_the_journal_is_being_written(run):
    run("""
        import signal, threading
        def child():
            signal.alarm(20)
            agent().run_sync("go")
        child()
        done = False
        def keep_writing():
            while not done:
                Journal("runs.db").set_notes("busy", {})
        writer = threading.Thread(target=keep_writing)
        writer.start()
        try:
            join([fork(child) for _ in range(8) if not time.sleep(0.02)])
        finally:
            done = True
    """)


def test_after_a_clean_exit_the_one_file_holds_everything(run, tmp_path):
    run('agent().conversation("t").run_sync("go")')
    assert "t" in Journal(shutil.copy(tmp_path / "runs.db", tmp_path / "copy.db"))
