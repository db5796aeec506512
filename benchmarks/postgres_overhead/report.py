"""The medians of each contender, and ferrule's lead over the best of its peers."""

import math
from statistics import median

from benchmarks.figures import duration, table, verdict
from benchmarks.postgres_overhead.bench import FERRULE

Samples = dict[str, list[dict[str, float]]]  # by contender

_TARGETS = {"cpu": ("Client CPU a step", 4), "bytes": ("Bytes stored", 3)}


def costs(samples: Samples) -> str:
    rows = []
    for name, each in samples.items():
        cpu = [sample["cpu"] for sample in each]
        times = [duration(_median(each, figure)) for figure in ("cpu", "server_cpu", "wall")]
        spread = f"{duration(min(cpu))} to {duration(max(cpu))}"
        rows.append([name, times[0], spread, *times[1:], f"{_median(each, 'bytes') / 1e3:,.0f} KB"])
    return table(
        ["", "Client CPU a step", "Its range", "Server CPU a step", "Time a step", "Stored a run"], rows
    )


def leads(samples: Samples) -> str:
    rows = []
    for figure, (title, target) in _TARGETS.items():
        peers = {name: _median(each, figure) for name, each in samples.items() if name != FERRULE}
        best = min(peers, key=peers.get)
        lead = peers[best] / _median(samples[FERRULE], figure)
        rows.append([title, best, f"{math.floor(lead * 10) / 10}x", f"{target}x", verdict(lead >= target)])
    return table(["", "Best peer", "Lead", "Target", ""], rows)


def _median(samples: list[dict[str, float]], figure: str) -> float:
    return median(sample[figure] for sample in samples)
