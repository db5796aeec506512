"""Runs one case in this process, and prints what its timed part cost."""

import json
import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from benchmarks.figures import peak_bytes


@contextmanager
def timed(who: int = resource.RUSAGE_SELF) -> Iterator[None]:
    wall, cpu, memory = time.perf_counter(), sum(resource.getrusage(who)[:2]), peak_bytes(who)
    yield
    wall, cpu = time.perf_counter() - wall, sum(resource.getrusage(who)[:2]) - cpu
    print(json.dumps({"cpu": cpu, "wall": wall, "peak": peak_bytes(who), "added": peak_bytes(who) - memory}))


if __name__ == "__main__":
    case, arguments = json.loads(sys.argv[1])
    module, function = case.split(".")
    run = getattr(import_module(f"benchmarks.wide.{module}"), function)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if coroutine := run(*arguments):
            import asyncio  # here, so that the parent of a timed command stays small

            asyncio.run(coroutine)
