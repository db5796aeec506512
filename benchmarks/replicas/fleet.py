"""The replicas' processes, and the harm that is done to them and to the server."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Self

from benchmarks.figures import ROOT, clean_environment
from benchmarks.replicas.ledger import Ledger
from benchmarks.replicas.plan import IDEMPOTENT, REPLICAS, WRITES
from tests.postgres import Postgres

LEASE_SECONDS = 1

_AIMING_SECONDS = 3
_STARTING_SECONDS = 60


class Fleet:
    """`settings` are those of `replica.main`. `harms` has a function for each kind of harm."""

    def __init__(self, server: Postgres, ledger: Ledger, log: Path, settings: dict):
        self._server = server
        self._ledger = ledger
        self._log = log
        self._settings = settings
        self._chance = random.Random(f"fleet {settings['seed']}")
        self._processes: dict[int, subprocess.Popen] = {}
        self.harms = {
            "kill": partial(self._kill, None),
            "kill before a write lands": partial(self._kill, "entered"),
            "kill after a write lands": partial(self._kill, "wrote"),
            "freeze": partial(self._freeze_one, None),
            "freeze before a write lands": partial(self._freeze_one, "entered"),
            "freeze all": self._freeze_all,
            "fast restart": partial(self._restart, "fast"),
            "immediate restart": partial(self._restart, "immediate"),
        }

    def __enter__(self) -> Self:
        for number in range(REPLICAS):
            self._start(number)
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes.values():
            with process:
                process.kill()

    def wait_until_up(self) -> None:
        deadline = time.monotonic() + _STARTING_SECONDS
        pids = {process.pid for process in self._processes.values()}
        while not pids <= {entry.process for entry in self._ledger.find("up")}:
            self.require_alive()
            if time.monotonic() > deadline:
                raise TimeoutError("a replica did not start")
            time.sleep(0.02)

    def require_alive(self) -> None:
        if any(process.poll() is not None for process in self._processes.values()):
            raise RuntimeError(f"a replica has ended by itself:\n{self._log.read_text()[-3000:]}")

    def _start(self, number: int) -> None:
        with self._log.open("a") as log:
            process = self._processes[number] = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.replicas.replica"],
                cwd=ROOT,
                env=clean_environment(),
                stdin=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        print(json.dumps({"number": number, **self._settings}), file=process.stdin, flush=True)

    def _kill(self, moment: str | None) -> None:
        number = self._stop_one(moment)
        with self._processes[number] as victim:
            victim.kill()
        self._note_writes_caught("killed", [victim.pid])
        self._ledger.add("died", victim=victim.pid)
        self._start(number)

    def _freeze_one(self, moment: str | None) -> None:
        self._thaw_past_the_lease([self._processes[self._stop_one(moment)]])

    def _freeze_all(self) -> None:
        """Nobody takes over meanwhile, so only the fence stands in the way of each when it wakes."""
        self._stop_one("entered")
        for process in self._processes.values():
            process.send_signal(signal.SIGSTOP)
        self._thaw_past_the_lease(list(self._processes.values()))

    def _thaw_past_the_lease(self, victims: list[subprocess.Popen]) -> None:
        time.sleep(LEASE_SECONDS * self._chance.uniform(1.7, 2.2))
        self._note_writes_caught("frozen", [each.pid for each in victims])
        for victim in victims:
            self._ledger.add("thawed", victim=victim.pid)
            victim.send_signal(signal.SIGCONT)

    def _restart(self, mode: str) -> None:
        self._wait_a_random_time()
        self._server.stop(mode)
        time.sleep(self._chance.choice([0, 1.5 * LEASE_SECONDS]))
        self._server.start()

    def _stop_one(self, moment: str | None) -> int:
        """Stop a replica, if possible one in a write whose last entry is of the kind `moment`."""
        self._wait_a_random_time()
        deadline = time.monotonic() + _AIMING_SECONDS
        while moment and time.monotonic() < deadline:
            for number, process in self._processes.items():
                if self._is_writing(process.pid, moment):
                    _stop(process)
                    if self._is_writing(process.pid, moment):
                        return number
                    process.send_signal(signal.SIGCONT)
            time.sleep(0.002)
        number = self._chance.randrange(REPLICAS)
        _stop(self._processes[number])
        return number

    def _wait_a_random_time(self) -> None:
        time.sleep(self._chance.uniform(0.1, 0.3))

    def _is_writing(self, pid: int, moment: str) -> bool:
        return any(
            each.process == pid and each.kind == moment and each.tool in WRITES and each.tool != IDEMPOTENT
            for each in self._ledger.calls_under_way()
        )

    def _note_writes_caught(self, how: str, pids: list[int]) -> None:
        for each in self._ledger.calls_under_way():
            if each.process in pids and each.kind != "starting" and each.tool in WRITES:
                self._ledger.add("caught", how=how, has_landed=each.kind == "wrote")


def _stop(process: subprocess.Popen) -> None:
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
