"""`ferrule worker` and its clients, as processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.temporal.support import script

ROOT = Path(__file__).parents[2]


def test_run_follow_resume_and_cancel(temporal, tmp_path):
    def ferrule(*words):
        command = [sys.executable, "-m", "ferrule", *words, "--temporal", temporal]
        return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)

    queue, book = os.urandom(8).hex(), tmp_path / "book"
    prompt = script([["approved", {"book": str(book)}]])
    serve = ["worker", "--temporal", temporal, "--queue", queue, "--agent", "tests.temporal.doomed:agent"]
    with subprocess.Popen([sys.executable, "-m", "ferrule", *serve], cwd=ROOT) as worker:
        try:
            paused = ferrule("run", prompt, "--queue", queue, "--id", queue)
            assert paused.returncode == 3 and f"ferrule resume --temporal {temporal} {queue}" in paused.stderr
            (held,) = json.loads(ferrule("follow", queue, "--json").stdout)["pending"]
            done = ferrule("resume", queue, "--approve", held["id"])
            assert (done.returncode, done.stdout) == (0, "done\n")
            assert ferrule("run", prompt, "--queue", queue, "--id", queue).returncode == 3
            assert ferrule("cancel", queue).returncode == 0
            assert ferrule("resume", queue).returncode == 0 and len(book.read_text().split()) == 1
            refused = ferrule("run", "Go.", "-t", "tools.py")
            assert refused.returncode == 2 and "ferrule worker" in refused.stderr
        finally:
            worker.terminate()
    assert worker.returncode == 0
