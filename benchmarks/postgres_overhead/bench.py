"""The contenders, their environments, and one measurement of one of them."""

import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.figures import ROOT, clean_environment
from benchmarks.overhead.environments import pinned_python
from tests.postgres import Postgres

FERRULE = "ferrule"
CONTENDERS = {FERRULE: ["ferrule"]} | {
    f"LangGraph, {graph} graph, {saver} saver": ["langgraph", graph, saver]
    for graph in ("bare", "usual")
    for saver in ("sync", "async")
}
PINS = Path(__file__).with_name("pins.txt")

_HOME = ROOT / ".tools" / "postgres_overhead"
_LONGEST_SECONDS = 900


def measure(server: Postgres, contender: str, steps: int, runs: int) -> dict[str, float]:
    """In a new process and a new database. See `client.measure`."""
    side, *options = CONTENDERS[contender]
    database = f"bench_{os.urandom(6).hex()}"
    postmaster = int((server.folder / "data" / "postmaster.pid").read_text().split()[0])
    job = {"url": server.url(database=database), "postmaster": postmaster, "side": side, "options": options}
    server.execute(f"CREATE DATABASE {database} OWNER app")
    try:
        done = subprocess.run(
            [sys.executable if side == FERRULE else _peer_python(), "-m", f"{__package__}.client"],
            input=json.dumps(job | {"steps": steps, "runs": runs}),
            cwd=ROOT,
            env=clean_environment() | {"LANGSMITH_TRACING": "false"},
            capture_output=True,
            text=True,
            timeout=_LONGEST_SECONDS,
        )
    finally:
        server.execute(f"DROP DATABASE {database} WITH (FORCE)")
    if done.returncode:
        raise RuntimeError(f"{contender} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout)


def _peer_python() -> Path:
    return pinned_python("LangGraph", _HOME, PINS)
