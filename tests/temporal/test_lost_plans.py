"""The plan, and what has been used of it, outlive the worker that asked for it."""

import asyncio
import os
import sys
from pathlib import Path

import pytest

from ferrule.temporal import RemoteAgent
from tests.runtime.guarded import ANA, BO
from tests.temporal import doomed_planner


@pytest.mark.parametrize(
    ("name", "dies", "plans"), [("agent", "hook", 1), ("outer", "hook", 1), ("agent", "plan", 2)]
)
async def test_a_lost_worker(workers, temporal, tmp_path, monkeypatch, name, dies, plans):
    monkeypatch.setenv("BOOK", str(tmp_path / "book"))
    queue = os.urandom(8).hex()
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "ferrule", "worker", "--temporal", temporal, "--queue", queue),
        *("--agent", f"tests.temporal.doomed_planner:{name}", "--lost-after", "3"),
        cwd=Path(__file__).parents[2],
        env=os.environ | {"DIES": dies},
    )
    try:
        chat = RemoteAgent(temporal, queue=queue).conversation()
        await chat.start(f"Mail {ANA} and {BO}")
        await asyncio.wait_for(process.wait(), 60)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    workers.serve(getattr(doomed_planner, name), queue=queue)
    run = await chat.result()
    assert (tmp_path / "book").read_text().split() == ["plan"] * plans + [ANA, BO]
    assert "already been done" in run.pending[0].reason
