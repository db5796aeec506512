"""Times one contender's runs of one program, short and long, and prints the CPU of each."""

import asyncio
import gc
import json
import os
import sys
from importlib import import_module
from importlib.metadata import version
from typing import Any

from benchmarks.programs.cpu import clock, work

_LEAST_SECONDS = 0.3
_LEAST_RUNS = 3


async def cpu_of_a_run(contender: Any, shape: str, calls: int) -> clock.Cpu:
    code, expected = work.SHAPES[shape].format(calls=calls), work.answer(calls)
    await contender.run(code)  # untimed, for late imports and a first worker
    gc.collect()
    start, runs = clock.now(), 0
    while runs < _LEAST_RUNS or sum(clock.now().since(start)) < _LEAST_SECONDS:
        # A comment makes each program new to the type checker, as a model's would be.
        if (answer := await contender.run(f"# {runs}\n{code}")) != expected:
            raise RuntimeError(f"wrong answer: {answer[:500]}")
        runs += 1
    return clock.now().since(start, runs)


async def measure(name: str, shape: str, style: str, calls: int) -> dict[str, Any]:
    module = import_module(f"benchmarks.programs.cpu.with_{name}")
    contender = module.Contender(work.function_for(style), calls)
    return {
        "short": await cpu_of_a_run(contender, shape, 1),
        "long": await cpu_of_a_run(contender, shape, calls),
        "packages": ", ".join(f"{each} {version(each)}" for each in module.PACKAGES),
    }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(measure(*json.loads(sys.argv[1])))), flush=True)
    os._exit(0)  # the peer's sandbox can abort Python as it shuts down
