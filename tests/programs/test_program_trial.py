"""A short run of the trial in benchmarks/programs/kills."""

import re
import subprocess
import sys

import pytest

from benchmarks.figures import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the trial finds workers through /proc")


def trial(*options):
    """In a process of its own, since it forks, and this one has threads and may have a sandbox."""
    command = [sys.executable, "-m", "benchmarks.programs.kills", *options]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=100)


def test_kills_in_programs_repeat_and_lose_nothing():
    done = trial("--kills", "20")
    assert done.returncode == 0, done.stdout + done.stderr
    tally = {name: int(times) for times, name in re.findall(r"(?m)^ *(\d+) (.+)$", done.stdout)}
    assert tally["kills"] == 20
    assert tally["workers that ended with their killed host"] > 0


def test_the_trial_notices_a_cut_off_write_that_runs_again():
    done = trial("--kills", "100", "--defeat", "hold")
    assert done.returncode == 1
    assert "FAULT: a write was repeated unasked" in done.stdout, done.stdout + done.stderr
