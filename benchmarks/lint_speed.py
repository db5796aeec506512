"""Times `ferrule lint`, as a whole process, on BFCL's live definitions and on generated Python tools.

python -m benchmarks.lint_speed
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import yaml

from benchmarks.bfcl import cases

FUNCTION = '''
@tool.read
def get_part_{n}(code: str, limit: int = 10, unit: Literal["cm", "in"] = "cm") -> list[Part]:
    """Look up parts of kind {n}. Use it for questions on stock. Returns their names and sizes.

    Args:
        code: The catalogue's code.
        limit: How many, from 1 to 50.
        unit: The unit of the sizes.
    """
'''
HEADER = """
from dataclasses import dataclass
from typing import Literal
from ferrule import tool

@dataclass
class Part:
    name: str
    size: float
"""


def sources(count: int) -> dict[str, str]:
    real = {json.dumps(each): each for case in cases("live_multiple") for each in case["function"]}
    tools = [
        each | {"name": f"{each['name']}_{n}"} for n, each in enumerate(islice(cycle(real.values()), count))
    ]
    return {
        "tools.json": json.dumps(tools, indent=2),
        "tools.yaml": yaml.safe_dump(json.loads(json.dumps(tools))),
        "tools.py": HEADER + "".join(FUNCTION.format(n=n) for n in range(count)),
    }


def timed(path: Path) -> tuple[float, float]:
    """Seconds on the clock, and of CPU."""
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(
        [sys.executable, "-m", "ferrule", "lint", "-t", path], capture_output=True, text=True
    )
    if not done.stdout.endswith(" loaded.\n"):
        sys.exit(done.stderr)
    return time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(
        before[:2]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for count in map(int, sys.argv[1:] or [1000]):
            for name, text in sources(count).items():
                Path(folder, name).write_text(text, encoding="utf-8")
                wall, cpu = sorted(timed(Path(folder, name)) for _ in range(3))[1]
                print(f"{count:>6} in {name:<10} {wall:5.2f} s, {cpu:5.2f} s of CPU (median of 3)")
