"""Measures one contender, in its own environment, on an empty database. Its job comes on standard input."""

import gc
import json
import os
import sys
import time
import uuid
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import psycopg

from benchmarks.postgres_overhead.work import ANSWER, read_page

# Each table with its indexes, its TOAST and its maps.
_BYTES = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables"


def stored_bytes(url: str) -> int:
    with psycopg.connect(url) as connection:
        return connection.execute(_BYTES).fetchone()[0]


def server_cpu(postmaster: int) -> float:
    """Of all the server's processes, those that have ended included. It is 0 where there is no /proc."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = path.read_text().rpartition(")")[2].split()
            if postmaster in (int(path.parent.name), int(fields[1])):
                ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def measure(url: str, postmaster: int, side: str, options: list[str], steps: int, runs: int) -> dict:
    """Seconds are for a step, and bytes for a run. One earlier run pays for imports and first pages."""
    contender = import_module(f"benchmarks.postgres_overhead.with_{side}").Contender(url, steps, *options)
    warm_up, *names = (uuid.uuid4().hex for _ in range(runs + 1))
    contender.run(warm_up)
    size = stored_bytes(url)
    gc.collect()
    server, cpu, began = server_cpu(postmaster), time.process_time(), time.perf_counter()
    answers = [contender.run(name) for name in names]
    spent = {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - began}
    spent["server_cpu"] = server_cpu(postmaster) - server
    size = stored_bytes(url) - size
    pages = [read_page(page) for page in range(steps)]
    if set(answers) != {ANSWER} or any(contender.stored_results(name) != pages for name in names):
        raise RuntimeError("a run gave the wrong answer, or its results were not all stored")
    return {name: seconds / (steps * runs) for name, seconds in spent.items()} | {"bytes": size / runs}


if __name__ == "__main__":
    print(json.dumps(measure(**json.load(sys.stdin))))
