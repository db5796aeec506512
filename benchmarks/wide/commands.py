"""Cases that are whole processes."""

import resource
import subprocess
import sys
from pathlib import Path

from benchmarks.wide.clock import timed

FERRULE = Path(sys.executable).with_name("ferrule")


def show_help(_size: int) -> None:
    assert "Usage:" in _timed_output("--help")


def lint(size: int) -> None:
    from benchmarks.lint_speed import FUNCTION, HEADER

    Path("one.py").write_text(HEADER + FUNCTION.format(n=0))
    subprocess.run([FERRULE, "lint", "-t", "one.py"], capture_output=True)  # the peak that more tools add to
    Path("parts.py").write_text(HEADER + "".join(FUNCTION.format(n=n) for n in range(size)))
    assert _timed_output("lint", "-t", "parts.py").replace(",", "").endswith(f" {size} tools loaded.\n")


def _timed_output(*arguments: str) -> str:
    with timed(resource.RUSAGE_CHILDREN):
        return subprocess.run([FERRULE, *arguments], stdout=subprocess.PIPE, text=True).stdout
