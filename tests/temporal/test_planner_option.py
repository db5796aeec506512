"""`ferrule worker --planner`, and a group of its held calls that a client decides."""

import json
import os
import subprocess

from tests.cli.test_commands import PROGRAM, ferrule
from tests.cli.test_held_calls import PLAN, TOOLS, script, sends
from tests.mocks import MockProvider


def test_a_workers_planner_and_a_group_of_held_calls(temporal, tmp_path, monkeypatch):
    (tmp_path / "tools.py").write_text(TOOLS)
    monkeypatch.chdir(tmp_path)
    queue = os.urandom(8).hex()
    where = f"--temporal {temporal} --queue {queue}"
    with MockProvider("openai-chat") as mock:
        monkeypatch.setenv("OPENAI_BASE_URL", mock.url)
        script(mock, sends(3))
        planner = mock.name.partition(":")[0] + ":the-planner"
        serve = f"worker {where} -t tools.py -m {mock.name} --planner {planner}"
        with subprocess.Popen([*PROGRAM, *serve.split()]) as worker:
            try:
                paused = ferrule(f"run {where} --json 'Tell ana@corp.example'")
                done = ferrule(paused.stderr.splitlines()[-1].strip().removeprefix("ferrule "))
            finally:
                worker.terminate()
    assert json.loads(paused.stdout)["plan"] == PLAN and "--approve 3-calls-" in paused.stderr
    assert done.stdout == "Done.\n" and len((tmp_path / "sent").read_text().split()) == 3
    assert [b"the-planner" in body for body in mock.bodies] == [False, False, True, False]
