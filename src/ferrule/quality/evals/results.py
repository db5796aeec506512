"""What an evaluation found. It is plain data, so it can be saved and compared with a later one."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from statistics import fmean, median
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from ferrule.core.records import JsonObject, Usage
from ferrule.quality.evals.case import Attempt
from ferrule.quality.evals.judging import VERDICTS, Verdict
from ferrule.quality.files import read_documents

NO_CALL = "(no call)"
OTHERS = "(other tools)"
Z = 1.959964  # for 95%
_FORMAT = {"format": "ferrule.evaluation", "version": 1}


@dataclass(frozen=True, slots=True)
class Trial:
    """One reply to one case. A cached one keeps the time and tokens that it first took."""

    verdict: Verdict
    reasons: list[str]
    calls: list[Attempt] = field(default_factory=list)
    text: str = ""
    seconds: float = 0.0
    usage: Usage = field(default_factory=Usage)
    cached: bool = False


@dataclass(frozen=True, slots=True)
class CaseResult:
    """`expected` holds each call's tool and arguments, and is None where any call is right."""

    id: str
    prompt: str
    file: str
    place: str
    expected: list[tuple[str, JsonObject | None]] | None
    offered: int
    trials: list[Trial]

    @property
    def score(self) -> float:
        return fmean(trial.verdict == "right" for trial in self.trials)

    @property
    def distinct(self) -> list[tuple[Trial, int]]:
        """One of each set of trials that made the same calls, with their number."""
        keys = [(trial.verdict, *((call.name, call.text) for call in trial.calls)) for trial in self.trials]
        return [(self.trials[keys.index(key)], count) for key, count in Counter(keys).most_common()]


@dataclass(frozen=True, slots=True)
class Gap:
    """A near-miss pair, and those of its tools that no case expects in preference to the other."""

    pair: tuple[str, str]
    untested: list[str]


@dataclass(frozen=True, slots=True)
class Score:
    cases: int
    accuracy: float
    low: float
    high: float

    @staticmethod
    def of(cases: Sequence[CaseResult]) -> "Score":
        """Wilson's 95% interval, over cases: a case counts once, however often it was repeated."""
        n, p = len(cases), fmean(case.score for case in cases)
        centre = (p + Z**2 / (2 * n)) / (1 + Z**2 / n)
        reach = Z * math.sqrt(p * (1 - p) / n + Z**2 / (4 * n**2)) / (1 + Z**2 / n)
        return Score(n, p, max(0.0, centre - reach), min(1.0, centre + reach))

    def __str__(self) -> str:
        return f"{self.accuracy:.1%} (95% interval {self.low:.1%} to {self.high:.1%})"


@dataclass(frozen=True)
class Evaluation:
    model: str
    cases: list[CaseResult] = field(repr=False)
    uncovered: list[Gap] = field(repr=False)

    @cached_property
    def trials(self) -> list[Trial]:
        return [trial for case in self.cases for trial in case.trials]

    @property
    def score(self) -> Score:
        return Score.of(self.cases)

    @property
    def accuracy(self) -> float:
        """The share of replies that were right. A model's error counts as wrong."""
        return self.score.accuracy

    @property
    def failures(self) -> list[CaseResult]:
        return [case for case in self.cases if case.score < 1]

    @property
    def by_file(self) -> dict[str, Score]:
        files = dict.fromkeys(case.file for case in self.cases)
        return {file: Score.of([case for case in self.cases if case.file == file]) for file in files}

    @property
    def verdicts(self) -> dict[str, int]:
        counts = Counter(trial.verdict for trial in self.trials)
        return {verdict: counts[verdict] for verdict in VERDICTS}

    @property
    def confusion(self) -> Counter[tuple[str, str]]:
        """How often each (expected, called) pair of names came up, whatever the arguments."""
        return Counter(pair for case in self.cases for trial in case.trials for pair in _pairs(case, trial))

    @property
    def mistakes(self) -> list[tuple[tuple[str, str], int]]:
        return [((a, b), count) for (a, b), count in self.confusion.most_common() if a != b]

    @property
    def seconds(self) -> dict[str, float]:
        """The time for one reply to one case."""
        times = [trial.seconds for trial in self.trials if trial.verdict != "error"] or [0.0]
        return {"median": median(times), "mean": fmean(times), "longest": max(times)}

    @property
    def usage(self) -> Usage:
        return sum((trial.usage for trial in self.trials), Usage())

    @property
    def cached(self) -> int:
        return sum(trial.cached for trial in self.trials)

    @property
    def right_but_invalid(self) -> int:
        """Replies that BFCL's rules pass, although a run would refuse one of their calls."""
        return sum(t.verdict == "right" and any(call.problem for call in t.calls) for t in self.trials)

    def matrix(self, most: int) -> tuple[list[str], list[list[int]]]:
        """The names, and a row of counts for each. Beyond the `most` confused, tools are pooled."""
        confusion, mistakes = self.confusion, Counter[str]()
        for (a, b), count in confusion.items():
            mistakes.update(dict.fromkeys((a, b), count * (a != b)))
        mistakes.pop(NO_CALL, None)
        names = sorted(name for name, _ in mistakes.most_common(most))
        names += [OTHERS] * (len(mistakes) > most) + [NO_CALL]
        position = {name: number for number, name in enumerate(names)}
        rows = [[0] * len(names) for _ in names]
        for (a, b), count in confusion.items():
            if a == b or a in position or b in position:  # or two pooled tools would pass for one
                rows[position.get(a, -2)][position.get(b, -2)] += count
        return names, rows

    def as_json(self) -> JsonObject:
        names = ("model", "score", "by_file", "verdicts", "seconds", "usage", "cached", "right_but_invalid")
        confusion = [{"expected": a, "called": b, "count": n} for (a, b), n in self.confusion.most_common()]
        rest = {"confusion": confusion, "uncovered": self.uncovered, "cases": self.cases}
        whole = _FORMAT | {name: getattr(self, name) for name in names} | rest
        return dict(to_jsonable_python(whole, inf_nan_mode="strings"))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Evaluation":
        """From a file that holds `as_json()`, as `ferrule eval --json` prints it."""
        stored: Any = next((value for _, value in read_documents(path)), None)
        if not isinstance(stored, dict) or {key: stored.get(key) for key in _FORMAT} != _FORMAT:
            raise ValueError(f"{path} is not the output of this version's `ferrule eval --json`")
        try:
            return TypeAdapter(Evaluation).validate_python(stored)
        except ValidationError as error:
            problem = error.errors()[0]
            raise ValueError(f"{path}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None


def _pairs(case: CaseResult, trial: Trial) -> Iterator[tuple[str, str]]:
    if case.expected is None or trial.verdict in ("error", "cut_off"):
        return
    wanted, made = Counter(name for name, _ in case.expected), Counter(call.name for call in trial.calls)
    if not wanted and not made:
        yield NO_CALL, NO_CALL
    yield from ((name, name) for name in (wanted & made).elements())
    yield from zip_longest((wanted - made).elements(), (made - wanted).elements(), fillvalue=NO_CALL)
