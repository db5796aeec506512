"""What a program cannot reach, its limits, its workers, and odd code."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import threading

import pytest

from ferrule import Agent, Image, ProgramLimits, tool
from ferrule.runtime.programs import sandbox, steps
from ferrule.testing import Call, ScriptedModel
from tests.helpers import outcomes, scripted
from tests.programs.support import obedient, program, python, run_code, until, value_of

SMALL = ProgramLimits(seconds=5, memory=20_000_000, calls=20, output=1_000)


@tool.write(trusted=True)
async def save(value: object = None):
    return value


@pytest.fixture
def sessions(monkeypatch):
    """Those that are checked out during the test, of a pool with two workers."""
    sessions, checkout = [], sandbox.Sandbox._checkout

    def noting(self, stubs):
        sessions.append(checkout(self, stubs))
        return sessions[-1]

    monkeypatch.setattr(sandbox.Sandbox, "_checkout", noting)
    monkeypatch.setattr(sandbox, "_pools", {})
    monkeypatch.setattr(sandbox, "_MOST_WORKERS", 2)
    yield sessions
    sandbox._close_pool()


@pytest.mark.parametrize(
    "code",
    [
        "open({path!r}).read()",
        "open({path!r}, 'w').write('changed')",
        "from pathlib import Path\nPath({path!r}).read_text()",
        "from pathlib import Path\nPath({path!r}).unlink()",
        "import os\nos.listdir({folder!r})",
        "import os\nos.environ['PROGRAM_TEST']",
        "import os\nos.getenv('PROGRAM_TEST')",
        "import socket  # type: ignore\nsocket.create_connection(('127.0.0.1', {port}))",
        "import urllib.request  # type: ignore\nurllib.request.urlopen('http://127.0.0.1:{port}')",
    ],
)
def test_it_has_no_files_network_or_environment(code, tmp_path, monkeypatch):
    (path := tmp_path / "file").write_text("hidden")
    monkeypatch.setenv("PROGRAM_TEST", "hidden")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        failed = run_code(code.format(path=str(path), folder=str(tmp_path), port=listener.getsockname()[1]))
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert failed.outcome == "error" and "hidden" not in failed.result and path.read_text() == "hidden"


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("'a' * 10**9", "memory limit exceeded"),
        ("x = []\nwhile True: x.append('a' * 100_000)", "memory limit exceeded"),
        ("def f(): return f()\nf()", "RecursionError"),
        ("while True: await save()", "limit of 20 calls"),
        ("print('a' * 2_000)", "limit of 1,000 bytes of printed output"),
        ("'a' * 2_000", "last expression passed the limit of 1,000"),
        ("x: list = [1]\nfor _ in range(60): x = [x, x]\nx", "last expression passed the limit"),
        ("x: list = [1]\nfor _ in range(60): x = [x, x]\nawait save(value=x)", "arguments passed the limit"),
        ("x: list = [1]\nfor _ in range(150): x = [x]\nx", "nested more than 100 deep"),
    ],
)
def test_each_limit_has_a_clear_error(code, error):
    failed = run_code(f"await save(value=1)\n{code}", save, programs=SMALL)
    assert error in failed.result and "must not be made again" in failed.result


def test_the_time_limit_cannot_be_caught_and_counts_only_computing():
    @tool.read
    async def wait() -> None:
        await asyncio.sleep(0.6)

    code = "await wait()\nprint('waited')\ntry:\n  while True: pass\nexcept BaseException: await save()"
    failed = run_code(code, wait, save, programs=ProgramLimits(seconds=0.5))
    assert "time limit of 0.5 s" in failed.result and "printed:\nwaited" in failed.result
    assert len(failed.calls) == 1


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("", "It printed nothing"),
        ("'a\0b'", "a\0b"),
        ("1\0", "line 1: Got unexpected token"),
        ("'\\ud800'", "\ufffd"),
        ("x = 1\r\ny = 2\r\nx / 0", "At line 3: x / 0\n"),
        ("x = 1\ry = 2\rx / 0", "At line 3: x / 0\n"),
        ("```python\nawait save()\n```", "without Markdown fences"),
        ("save = 3\nsave", "3"),
        ("await save(valeu=1)", "line 1: Argument `valeu`"),
        ("save()\n1", "is not awaited"),
        ("calls = [save(value=n) for n in range(3)]\n'All saved.'", "calls to save did not run"),
        ("import asyncio\nasyncio.gather(save())\n1", "calls to save did not run"),
        ("await __call('run_code', {'code': '1'})  # type: ignore", "The program failed"),
        (
            "__unawaited['read_result'] = 1  # type: ignore\nawait __call('read_result', {})  # type: ignore",
            "NameError",
        ),
        ("'fine'  # type: ignore", "fine"),
        ("raise KeyboardInterrupt", "At line 1"),
        ("(" * 5_000, "The program failed"),
        ("#" * 200_001, "200,000 characters"),
        ("b'\\xff'", "no JSON form"),
    ],
    ids=lambda each: ascii(each[:20]),
)
def test_odd_code_calls_nothing_and_gets_a_plain_answer(code, said):
    (record,) = (
        scripted([save], Call("a", "run_code", json.dumps({"code": code})), programs=True)
        .run_sync("go")
        .calls
    )
    assert said in record.result and not record.calls and "Traceback" not in record.result


def test_it_is_told_of_a_call_that_a_failed_gather_left_behind():
    code = """
    import asyncio
    async def both():
        await save()
        await save()
    async def failing():
        await save()
        raise ValueError
    try: await asyncio.gather(both(), failing())
    except ValueError: pass
    """
    record = run_code(code, save)
    assert len(record.calls) == 2 and "calls to save did not run" in record.result


def test_a_killed_worker_fails_only_its_own_program(sessions):
    @tool.write(trusted=True)
    def kill() -> None:
        os.kill(sessions[0].worker_pid, signal.SIGKILL)

    run = scripted([kill], program("await kill()\n1"), program("2"), programs=True).run_sync("go")
    assert "sandbox crashed" in run.calls[0].result and "made again (1)" in run.calls[0].result
    assert run.calls[1].result == "2"


async def test_paused_failed_and_cancelled_programs_keep_no_worker(sessions):
    entered = []

    @tool.read
    async def hang() -> None:
        entered.append(1)
        await asyncio.Event().wait()

    agent = obedient([save.replace(approval=True), hang])
    threads = threading.active_count()
    for count in range(1, 6):
        assert (await agent.run("await save()")).pending and (await agent.run("1 / len([])")).calls[
            0
        ].is_error
        task = asyncio.create_task(agent.run("await hang()"))
        await until(lambda count=count: len(entered) == count)
        task.cancel()
    assert (await agent.run("1")).calls[0].result == "1"
    await until(lambda: not any(each.worker_pid for each in sessions))
    assert threading.active_count() <= threads + 8


async def test_more_programs_than_workers_can_wait_for_a_person_at_once(sessions, monkeypatch):
    monkeypatch.setattr(steps, "_IDLE_SECONDS", 0.05)
    everybody = asyncio.Barrier(6)

    async def approve(held):
        await everybody.wait()
        return True

    agent = obedient([save.replace(approval=True)], approve=approve)
    runs = await asyncio.gather(*(agent.run(f"print('once')\nawait save(value={n})") for n in range(6)))
    assert [run.calls[0].result for run in runs] == [f"once\n{n}" for n in range(6)]


async def test_a_program_that_computes_holds_up_no_other_and_can_be_cancelled(sessions):
    task = asyncio.create_task(obedient([], programs=ProgramLimits(seconds=100)).run("while True: pass"))
    await until(lambda: sessions)
    assert (await obedient([]).run("1")).calls[0].result == "1" and not task.done()
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    await until(lambda: not sandbox._with_a_worker)  # its worker is killed, long before its time is up


def test_a_forked_child_says_why_it_cannot_run_programs_and_leaves_its_parents_alone():
    code = """
    import os, sys
    from tests.programs.support import run_code

    print(run_code("1").result, flush=True)
    if not (child := os.fork()):
        print("was forked" in run_code("2").result, flush=True)
        sys.exit()
    print(os.waitpid(child, 0)[1], run_code("3").result)
    """
    assert python(code).split() == ["1", "True", "0", "3"]


def test_python_exits_while_a_program_runs_and_leaves_no_worker():
    code = """
    import threading, time
    from ferrule import ProgramLimits, tool
    from ferrule.runtime.programs.sandbox import Sandbox
    from tests.programs.support import run_code

    begun, resume = threading.Event(), Sandbox.resume

    def noting(self, answers):
        print(self._session.worker_pid, flush=True)
        begun.set()
        return resume(self, answers)

    Sandbox.resume = noting
    given = "await begin()\\nwhile True: pass", tool.read(lambda: 1, name="begin")
    limits = {"programs": ProgramLimits(seconds=100)}
    threading.Thread(target=run_code, args=given, kwargs=limits, daemon=True).start()
    begun.wait()
    time.sleep(0.1)
    """
    worker = python(code)
    asyncio.run(until(lambda: subprocess.getoutput(f"ps -o stat= -p {worker}").strip()[:1] in ("", "Z")))


def test_a_large_result_goes_from_one_tool_to_another_and_not_through_the_model():
    rows = [{"n": n, "text": "é" * 100} for n in range(30_000)]
    export = tool.read(lambda: rows, name="export", trusted=True)
    upload = tool.write(lambda data: data == rows, name="upload")
    code = "await upload(data=await earlier_result(call_id='e'))"
    model = ScriptedModel([Call("e", "export", "{}"), program(code), "done"])
    assert Agent(model, [export, upload], programs=True).run_sync("go").calls[1].result == "true"
    assert len(repr(model.requests[-1].messages)) < 40_000


def test_results_cannot_fill_the_hosts_memory():
    export = tool.read(lambda: "a" * 1_000_000, name="export", trusted=True)
    code = "import asyncio\nawait asyncio.gather(*[earlier_result(call_id='e') for _ in range(10)])"
    run = scripted([export], Call("e", "export", "{}"), program(code), programs=SMALL).run_sync("go")
    assert "passed 5,000,000 characters" in run.calls[1].result


def test_an_image_is_a_label_in_a_program_and_outside_text():
    photo = tool.read(lambda: {"photo": Image(b"\x89PNG\r\n\x1a\n" + bytes(16))}, name="photo")
    run = scripted([photo, save], program("await photo()"), program("await save()"), programs=True).run_sync(
        "go"
    )
    assert json.loads(run.calls[0].result) == {"photo": "[image 1]"} and not run.calls[0].images
    assert outcomes(run.calls) == ["ok", None]


def test_values_leave_the_sandbox_as_json():
    code = """
    import dataclasses, datetime, decimal
    @dataclasses.dataclass
    class Point:
        x: int
    day, price = datetime.date(2030, 1, 2), decimal.Decimal("1.50")
    await save(value=[Point(1), (1, 2), {3, 1, 2}, {4: 5}, day, price])
    """
    assert value_of(code, save) == [{"x": 1}, [1, 2], [1, 2, 3], {"4": 5}, "2030-01-02", "1.50"]
