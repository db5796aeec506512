"""The CPU time of this process and of its workers."""

import resource
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Cpu(NamedTuple):
    host: float
    workers: float

    def since(self, start: "Cpu", runs: int = 1) -> "Cpu":
        return Cpu((self.host - start.host) / runs, (self.workers - start.workers) / runs)


def children() -> set[int]:
    """The ids of this process's children, whichever thread started them."""
    if not Path("/proc/thread-self/children").exists():
        raise SystemExit("this needs Linux, with a kernel that lists a process's children in /proc")
    found = set()
    for path in Path("/proc/self/task").glob("*/children"):
        with suppress(OSError):  # the thread has ended
            found.update(map(int, path.read_text().split()))
    return found


def now() -> Cpu:
    """One contender keeps its worker and the other ends it, so both living and ended workers count."""
    while True:
        ended = _of_ended_children()
        with suppress(OSError):
            living = sum(time.clock_gettime(_clock_of(child)) for child in children())
            if ended == _of_ended_children():  # or one has moved from the living to the ended meanwhile
                return Cpu(time.process_time(), ended + living)


def _of_ended_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _clock_of(process: int) -> int:
    """As clock_getcpuclockid(3), which Python lacks."""
    return ~process << 3 | 2
