"""Puts one contender through one job, in that contender's environment, and prints its CPU and memory."""

import asyncio
import gc
import json
import os
import sys
import time
from importlib import import_module
from typing import Any, Literal, NamedTuple

from benchmarks.figures import peak_bytes
from benchmarks.overhead.work import Script


class Job(NamedTuple):
    script: Script
    runs: int = 1
    mode: Literal["cold", "in turn", "together", "streamed"] = "in turn"
    least_cpu: float = 0  # seconds; the runs are repeated until they have used as much

    @property
    def warm_up(self) -> list[Script]:
        """Runs that are not timed, so that late imports and first connections count only in a cold start."""
        short = self.script._replace(steps=min(self.script.steps, 5), words=8, latency=0)
        return [] if self.mode == "cold" else [short] * 3

    @property
    def scripts(self) -> list[Script]:
        return [self.script._replace(run=number) for number in range(self.runs)]


async def perform(contender: Any, mode: str, script: Script) -> None:
    prompt, expected = json.dumps(script), script.answer()
    if mode == "streamed":
        pieces: list[str] = []
        await contender.stream(prompt, pieces.append)
        answer = list(filter(None, pieces))
    else:
        answer, expected = await contender.run(prompt), "".join(expected)
    if answer != expected:
        raise RuntimeError(f"wrong answer: {str(answer)[:500]}")


async def measure(name: str, job: Job) -> dict[str, float]:
    module = import_module(f"benchmarks.overhead.contenders.with_{name}")
    contender = module.Contender(os.environ["OPENAI_BASE_URL"], job.script.functions())
    for script in job.warm_up:
        await perform(contender, job.mode, script)
    scripts = job.scripts
    if job.warm_up:
        gc.collect()  # or a full collection that the imports made due could fall into a short measurement
    start, cpu, batches = time.process_time(), 0.0, 0
    while not batches or cpu < job.least_cpu:
        if job.mode == "together":
            await asyncio.gather(*(perform(contender, job.mode, script) for script in scripts))
        else:
            for script in scripts:
                await perform(contender, job.mode, script)
        cpu, batches = time.process_time() - start, batches + 1
    if hasattr(contender, "close"):
        await contender.close()
    return {"cpu": cpu / batches, "batches": batches, "memory": peak_bytes()}


if __name__ == "__main__":
    fields, *rest = json.loads(sys.argv[2])
    print(json.dumps(asyncio.run(measure(sys.argv[1], Job(Script(*fields), *rest)))))
