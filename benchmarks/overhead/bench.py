"""Starts the server, and measures one client process at a time against it."""

import json
import resource
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Self

from benchmarks.figures import ROOT, clean_environment
from benchmarks.overhead.client import Job

_NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
_LONGEST_SECONDS = 900


class Bench:
    def __enter__(self) -> Self:
        command = [sys.executable, "-m", "benchmarks.overhead.server"]
        self._server = subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._port = int(self._server.stdout.readline())
        self.url = f"http://127.0.0.1:{self._port}/v1"
        return self

    def __exit__(self, *_: object) -> None:
        self._server.communicate()

    def measure(self, contender: str, python: Path | str, job: Job) -> dict[str, float]:
        """The `cpu` of the timed runs, the `whole_cpu` of the process, and its peak `memory`."""
        model = {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": "unused"}
        before = _children_cpu()
        done = subprocess.run(
            [python, "-m", "benchmarks.overhead.client", contender, json.dumps(job)],
            cwd=ROOT,
            env=clean_environment() | _NO_TELEMETRY | model,
            capture_output=True,
            text=True,
            timeout=_LONGEST_SECONDS,
        )
        whole_cpu, tally = _children_cpu() - before, self.tally()
        if done.returncode:
            raise RuntimeError(f"{contender} failed:\n{done.stderr[-3000:]}")
        sample = json.loads(done.stdout.splitlines()[-1])
        steps = sum(script.steps for script in job.warm_up + job.scripts * sample.pop("batches"))
        if tally != {"answered": steps}:
            raise RuntimeError(f"{contender} should have made {steps} requests, but the server has {tally}")
        return sample | {"whole_cpu": whole_cpu}

    def tally(self) -> dict[str, int]:
        """The requests that were answered and refused since the last tally."""
        with closing(HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request("GET", "/tally")
            return json.load(connection.getresponse())


def _children_cpu() -> float:
    """Counts only children that have ended, so never the server."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
