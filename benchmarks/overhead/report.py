"""From samples to medians, leads and tables."""

from dataclasses import dataclass
from itertools import cycle
from statistics import median

from benchmarks.figures import table, verdict
from benchmarks.overhead.environments import PEERS, TITLES, versions
from benchmarks.overhead.rows import ROWS, Row

Samples = dict[str, dict[str, list[dict[str, float]]]]  # by job and contender, one for each round


@dataclass
class Outcome:
    row: Row
    rounds: dict[str, list[float]]  # by contender

    @property
    def medians(self) -> dict[str, float]:
        return {name: median(self.rounds[name]) for name in TITLES if name in self.rounds}

    @property
    def cheapest(self) -> str | None:
        return min(self.rounds.keys() & PEERS.keys(), key=self.medians.__getitem__, default=None)

    def lead(self, contender: str = "ferrule") -> float:
        return self.medians[self.cheapest] / self.medians[contender]


def outcomes(samples: Samples) -> list[Outcome]:
    return [
        Outcome(row, {name: [each[row.figure] / row.units for each in got] for name, got in taken.items()})
        for row in ROWS
        if (taken := samples.get(row.job))
    ]


def times(ratio: float) -> str:
    """Rounded down, so that a missed target never looks met."""
    return f"{int(ratio * 10) / 10}x"


def costs(results: list[Outcome]) -> str:
    head = ["Work", *(TITLES[name] for name in results[0].medians)]
    return table(head, [[each.row.title, *map(each.row.show, each.medians.values())] for each in results])


def leads(results: list[Outcome]) -> str:
    head = ["Work", "Cheapest peer", "ferrule's lead", "Target", "Result", "By round", "Floor's lead"]
    return table(head, list(map(_lead_cells, results)))


def _lead_cells(outcome: Outcome) -> list[str]:
    target, rounds = outcome.row.target, outcome.rounds
    # A peer whose one long measurement was enough has it stand for every round.
    ratios = [peer / own for peer, own in zip(cycle(rounds[outcome.cheapest]), rounds["ferrule"])]
    return [
        outcome.row.title,
        TITLES[outcome.cheapest],
        times(outcome.lead()),
        f"{target}x" if target else "none",
        verdict(outcome.lead() >= target) if target else "",
        f"{times(min(ratios))} to {times(max(ratios))} in {len(ratios)}" if ratios[1:] else "one round",
        times(outcome.lead("floor")) if "floor" in rounds else "",
    ]


def packages() -> str:
    rows = [[TITLES[name], *map(str, versions(name))] for name in ("ferrule", *PEERS)]
    return table(["Environment", "Versions", "Packages in all"], rows)
