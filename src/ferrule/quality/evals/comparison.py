"""Compares two evaluations case by case, which takes far fewer cases than comparing their totals."""

import math
from dataclasses import dataclass, field
from statistics import fmean

from ferrule.core.records import JsonObject
from ferrule.quality.evals.results import Z_95, CaseResult, Evaluation

Pair = tuple[CaseResult, CaseResult]


@dataclass(frozen=True)
class Comparison:
    """Two evaluations. `pairs` has the cases that both answered without an error, the baseline's first."""

    baseline: Evaluation
    candidate: Evaluation
    pairs: list[Pair] = field(repr=False)

    @property
    def better(self) -> list[Pair]:
        """The pairs in which the candidate scored higher."""
        return [(old, new) for old, new in self.pairs if new.score > old.score]

    @property
    def worse(self) -> list[Pair]:
        """The pairs in which the candidate scored lower."""
        return [(old, new) for old, new in self.pairs if new.score < old.score]

    @property
    def difference(self) -> float:
        """The candidate's accuracy less the baseline's."""
        return fmean(new.score - old.score for old, new in self.pairs)

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of the difference.

        As Bonett and Price do, this adds one case for each side, so that few cases give a wide
        interval.
        """
        changes = [1, -1, *(new.score - old.score for old, new in self.pairs)]
        mean = fmean(changes)
        margin = Z_95 * math.sqrt(fmean((change - mean) ** 2 for change in changes) / len(changes))
        return max(-1.0, mean - margin), min(1.0, mean + margin)

    @property
    def p_value(self) -> float:
        """The exact two-sided sign test on the cases that changed. Without repeats, it is McNemar's."""
        better, worse = len(self.better), len(self.worse)
        outcomes: int = 2 ** (better + worse)
        tail = sum(math.comb(better + worse, k) for k in range(min(better, worse) + 1))
        return min(1.0, 2 * tail / outcomes)

    @property
    def conclusion(self) -> str:
        """In words. One side is called better only if the test and the interval agree."""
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
        comparison = {
            "pairs": len(self.pairs),
            "difference": self.difference,
            "interval": self.interval,
            "p_value": self.p_value,
            "conclusion": self.conclusion,
            "better": [new.place for _, new in self.better],
            "worse": [new.place for _, new in self.worse],
            "baseline": self.baseline.as_json(),
        }
        return self.candidate.as_json() | {"comparison": comparison}


def compare(baseline: Evaluation, candidate: Evaluation) -> Comparison:
    """Compare two evaluations. Raises ValueError if they have no answered case in common.

    Cases pair up by id and prompt, so the two sides may give their tools different names.
    """
    old = _answered_cases(baseline)
    new = _answered_cases(candidate)
    pairs = [(old[key], new[key]) for key in new if key in old]
    if not pairs:
        raise ValueError("the two evaluations have no answered case in common")
    return Comparison(baseline, candidate, pairs)


def _answered_cases(evaluation: Evaluation) -> dict[tuple[str, str], CaseResult]:
    """The cases with no model error, by id and prompt."""
    return {
        (case.id, case.prompt): case
        for case in evaluation.cases
        if all(trial.verdict != "error" for trial in case.trials)
    }
