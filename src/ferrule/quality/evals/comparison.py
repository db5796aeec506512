"""Compares two evaluations case by case, which takes far fewer cases than comparing their totals."""

import math
from dataclasses import dataclass, field
from statistics import fmean

from ferrule.core.records import JsonObject
from ferrule.quality.evals.results import CaseResult, Evaluation, Z

Pair = tuple[CaseResult, CaseResult]


@dataclass(frozen=True)
class Comparison:
    """`pairs` holds the cases that both sides answered without an error, the baseline's result first."""

    baseline: Evaluation
    candidate: Evaluation
    pairs: list[Pair] = field(repr=False)

    @property
    def better(self) -> list[Pair]:
        return [(old, new) for old, new in self.pairs if new.score > old.score]

    @property
    def worse(self) -> list[Pair]:
        return [(old, new) for old, new in self.pairs if new.score < old.score]

    @property
    def difference(self) -> float:
        """The candidate's accuracy less the baseline's."""
        return fmean(new.score - old.score for old, new in self.pairs)

    @property
    def interval(self) -> tuple[float, float]:
        """At 95%. As Bonett and Price do, add one case for each side, so that few cases give a wide one."""
        changes = [1, -1, *(new.score - old.score for old, new in self.pairs)]
        mean = fmean(changes)
        reach = Z * math.sqrt(fmean((change - mean) ** 2 for change in changes) / len(changes))
        return max(-1.0, mean - reach), min(1.0, mean + reach)

    @property
    def p_value(self) -> float:
        """The exact two-sided sign test on the cases that changed. Without repeats, it is McNemar's."""
        better, worse = len(self.better), len(self.worse)
        tail = sum(math.comb(better + worse, k) for k in range(min(better, worse) + 1))
        return min(1.0, 2 * tail / (1 << (better + worse)))

    @property
    def conclusion(self) -> str:
        low, high = self.interval
        if self.p_value >= 0.05 or low <= 0 <= high:
            return "no clear difference"
        return "better than the baseline" if low > 0 else "worse than the baseline"

    def __str__(self) -> str:
        low, high = self.interval
        return (
            f"{100 * self.difference:+.1f} points (95% interval {100 * low:+.1f} to {100 * high:+.1f}) on "
            f"{len(self.pairs):,} paired cases: {len(self.better):,} better, {len(self.worse):,} worse, "
            f"p = {self.p_value:.2g}; {self.conclusion}"
        )

    def as_json(self) -> JsonObject:
        """The candidate's own JSON, with a `comparison`."""
        figures = {name: getattr(self, name) for name in ("difference", "interval", "p_value", "conclusion")}
        changed = {name: [new.place for _, new in getattr(self, name)] for name in ("better", "worse")}
        comparison = {"pairs": len(self.pairs), **figures, **changed, "baseline": self.baseline.as_json()}
        return self.candidate.as_json() | {"comparison": comparison}


def compare(baseline: Evaluation, candidate: Evaluation) -> Comparison:
    """Cases pair up by id and prompt, so the two sides may give their tools different names."""
    old, new = (
        {(c.id, c.prompt): c for c in side.cases if all(trial.verdict != "error" for trial in c.trials)}
        for side in (baseline, candidate)
    )
    if not (pairs := [(old[key], new[key]) for key in new if key in old]):
        raise ValueError("the two evaluations have no answered case in common")
    return Comparison(baseline, candidate, pairs)
