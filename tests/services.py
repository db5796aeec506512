"""A Temporal server for tests and benchmarks, and agents that are served through it."""

import asyncio
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

# Left alone, the development server hands out tasks only 20 times a second.
OPTIONS = (
    "--headless",
    "--ip",
    "127.0.0.1",
    "--dynamic-config-value",
    "history.transferProcessorMaxPollRPS=1000",
)
BIN = Path(__file__).parents[1] / ".tools" / "temporal" / "bin"


def temporal_program():
    return shutil.which("temporal") or shutil.which("temporal", path=BIN)


@contextmanager
def temporal_server(*options):
    """The address of a new server on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [temporal_program(), "server", "start-dev", *OPTIONS, "--port", str(port)]
    with subprocess.Popen(
        [*command, *options], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            address, deadline = f"127.0.0.1:{port}", time.monotonic() + 60
            ready = [
                temporal_program(),
                "operator",
                "namespace",
                "describe",
                "-n",
                "default",
                "--address",
                address,
            ]
            while subprocess.run(ready, capture_output=True).returncode:
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError("the Temporal server did not start")
                time.sleep(0.2)
            yield address
        finally:
            server.kill()


class Workers:
    """Serves agents from this event loop, each on a queue of its own."""

    def __init__(self, address):
        self.address = address
        self._tasks = []

    def serve(self, agent, *, queue=None, output_type=str, store=None, **options):
        from ferrule.temporal import RemoteAgent, Worker

        queue = queue or os.urandom(8).hex()
        worker = Worker(agent, self.address, queue=queue, store=store, **{"drain": 0, **options})
        self._tasks.append(asyncio.create_task(worker.run()))
        return RemoteAgent(self.address, queue=queue, output_type=output_type, store=store)

    async def stop(self):
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        for outcome in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome
