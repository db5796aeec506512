"""Runs per second of one worker process, with a model that answers at once. Linux only.

    python -m benchmarks.temporal_throughput [--runs 300]

The server, the worker and this client share the machine, so the CPU that each spends on a run is given too.
"""

import argparse
import asyncio
import os
import tempfile
import time
from pathlib import Path

from temporalio.client import Client

from benchmarks.temporal_bank import Bank, start_worker
from ferrule.temporal import RemoteAgent
from tests.services import temporal_server

PROMPTS = {
    "one read": "rate",
    "a read, then a write with its own lock": "rate {n}:{n}",
    "a read, then a write with one shared lock": "rate {n}:shared",
}


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


async def measure(address, prompt, runs, pids):
    agent, doors = RemoteAgent(address), asyncio.Semaphore(30)

    async def one(number):
        async with doors:
            run = await agent.run(prompt.format(n=number))
            assert run.output == "done" and not any(call.is_error for call in run.calls)
            return run.conversation.id

    await asyncio.gather(*map(one, range(10)))
    before, began = {name: cpu_seconds(pid) for name, pid in pids.items()}, time.monotonic()
    ids = await asyncio.gather(*map(one, range(runs)))
    rate = runs / (time.monotonic() - began)
    cpu = [f"{name} {1000 * (cpu_seconds(pid) - before[name]) / runs:.0f} ms" for name, pid in pids.items()]
    history = await (await Client.connect(address)).get_workflow_handle(f"ferrule/{ids[0]}").fetch_history()
    size = sum(event.ByteSize() for event in history.events) / 1000
    return f"{rate:.1f} runs/s; CPU a run: {', '.join(cpu)}; {len(history.events)} events, {size:.0f} KB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    runs = parser.parse_args().runs
    with temporal_server() as address, tempfile.TemporaryDirectory() as folder:
        (server,) = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
        with start_worker(address, "ferrule", Bank(Path(folder, "bank.db")).create()) as worker:
            try:
                pids = {"worker": worker.pid, "server": server, "client": os.getpid()}
                for name, prompt in PROMPTS.items():
                    print(f"{name}: {asyncio.run(measure(address, prompt, runs, pids))}", flush=True)
            finally:
                worker.kill()
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
