"""Cases that are whole processes."""

import resource
import subprocess
import sys
from pathlib import Path

from benchmarks.wide.clock import timed

FERRULE = Path(sys.executable).with_name("ferrule")
_FUNCTION = '''
@tool.read
def get_part_{n}(code: str, limit: int = 10, unit: Literal["cm", "in"] = "cm") -> list[Part]:
    """Look up parts of kind {n}. Use it for questions on stock. Returns their names and sizes.

    Args:
        code: The catalogue's code.
        limit: How many, from 1 to 50.
        unit: The unit of the sizes.
    """
'''
_HEADER = """
from dataclasses import dataclass
from typing import Literal
from ferrule import tool

@dataclass
class Part:
    name: str
    size: float
"""


def show_help(_size: int) -> None:
    subprocess.run([FERRULE, "--help"], capture_output=True)  # writes the bytecode that an install has
    assert "Usage:" in _timed_output("--help")


def lint(size: int) -> None:
    Path("one.py").write_text(_HEADER + _FUNCTION.format(n=0))
    subprocess.run([FERRULE, "lint", "-t", "one.py"], capture_output=True)  # the peak that more tools add to
    Path("parts.py").write_text(_HEADER + "".join(_FUNCTION.format(n=n) for n in range(size)))
    assert _timed_output("lint", "-t", "parts.py").replace(",", "").endswith(f" {size} tools loaded.\n")


def _timed_output(*arguments: str) -> str:
    with timed(resource.RUSAGE_CHILDREN):
        return subprocess.run([FERRULE, *arguments], stdout=subprocess.PIPE, text=True).stdout
