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
Z_95 = 1.959964  # the standard deviations that take in 95% of a normal distribution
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
    """One case, with a trial for each repeat.

    `expected` has each call's tool and arguments, and is None where any call is right. `offered` is the
    number of tools that the model could choose from.
    """

    id: str
    prompt: str
    file: str
    place: str
    expected: list[tuple[str, JsonObject | None]] | None
    offered: int
    trials: list[Trial]

    @property
    def score(self) -> float:
        """The share of its trials that were right."""
        right = [trial for trial in self.trials if trial.verdict == "right"]
        return len(right) / len(self.trials)

    @property
    def distinct(self) -> list[tuple[Trial, int]]:
        """One of each set of trials that made the same calls, with their number."""
        groups: dict[object, list[Trial]] = {}
        for trial in self.trials:
            calls = tuple((call.name, call.text) for call in trial.calls)
            groups.setdefault((trial.verdict, calls), []).append(trial)
        largest_first = sorted(groups.values(), key=len, reverse=True)
        return [(group[0], len(group)) for group in largest_first]


@dataclass(frozen=True, slots=True)
class Gap:
    """A near-miss pair, and those of its tools that no case expects in preference to the other."""

    pair: tuple[str, str]
    untested: list[str]


@dataclass(frozen=True, slots=True)
class Score:
    """The accuracy on a number of cases, with the ends of its 95% interval."""

    cases: int
    accuracy: float
    low: float
    high: float

    @staticmethod
    def of(cases: Sequence[CaseResult]) -> "Score":
        """Wilson's 95% interval, over cases: a case counts once, however often it was repeated."""
        n = len(cases)
        p = fmean(case.score for case in cases)
        centre = (p + Z_95**2 / (2 * n)) / (1 + Z_95**2 / n)
        margin = Z_95 * math.sqrt(p * (1 - p) / n + Z_95**2 / (4 * n**2)) / (1 + Z_95**2 / n)
        return Score(cases=n, accuracy=p, low=max(0.0, centre - margin), high=min(1.0, centre + margin))

    def __str__(self) -> str:
        return f"{self.accuracy:.1%} (95% interval {self.low:.1%} to {self.high:.1%})"


@dataclass(frozen=True)
class Evaluation:
    """One model's results on a list of cases, and the near-miss pairs that those leave `uncovered`."""

    model: str
    cases: list[CaseResult] = field(repr=False)
    uncovered: list[Gap] = field(repr=False)

    @cached_property
    def trials(self) -> list[Trial]:
        """The trials of all cases."""
        return [trial for case in self.cases for trial in case.trials]

    @property
    def score(self) -> Score:
        """The accuracy over all cases, with its interval."""
        return Score.of(self.cases)

    @property
    def accuracy(self) -> float:
        """The share of replies that were right. A model's error counts as wrong."""
        return self.score.accuracy

    @property
    def failures(self) -> list[CaseResult]:
        """The cases with any trial that was not right."""
        return [case for case in self.cases if case.score < 1]

    @property
    def by_file(self) -> dict[str, Score]:
        """The score of each file of cases."""
        files = dict.fromkeys(case.file for case in self.cases)
        return {file: Score.of([case for case in self.cases if case.file == file]) for file in files}

    @property
    def verdicts(self) -> dict[str, int]:
        """The number of trials with each verdict, zeros included."""
        counts = Counter(trial.verdict for trial in self.trials)
        return {verdict: counts[verdict] for verdict in VERDICTS}

    @property
    def confusion(self) -> Counter[tuple[str, str]]:
        """How often each (expected, called) pair of names came up, whatever the arguments."""
        return Counter(
            pair for case in self.cases for trial in case.trials for pair in _expected_and_called(case, trial)
        )

    @property
    def mistakes(self) -> list[tuple[tuple[str, str], int]]:
        """The entries of `confusion` whose names differ, the most frequent first."""
        return [((a, b), count) for (a, b), count in self.confusion.most_common() if a != b]

    @property
    def seconds(self) -> dict[str, float]:
        """The median, mean and longest time for one reply."""
        times = [trial.seconds for trial in self.trials if trial.verdict != "error"] or [0.0]
        return {"median": median(times), "mean": fmean(times), "longest": max(times)}

    @property
    def usage(self) -> Usage:
        """The requests and tokens of all trials, cached ones included."""
        return sum((trial.usage for trial in self.trials), Usage())

    @property
    def cached(self) -> int:
        """How many replies came from the cache."""
        return len([trial for trial in self.trials if trial.cached])

    @property
    def right_but_invalid(self) -> int:
        """Replies that BFCL's rules pass, although a run would refuse one of their calls."""
        right = [trial for trial in self.trials if trial.verdict == "right"]
        return len([trial for trial in right if any(call.problem for call in trial.calls)])

    def matrix(self, most: int) -> tuple[list[str], list[list[int]]]:
        """The confusion matrix: its names, and a row for each expected one with a count for each called one.

        The `most` tools with the most mistakes have their own names, and the others are pooled.
        """
        confusion = self.confusion
        mistakes: Counter[str] = Counter()
        for (expected, called), count in confusion.items():
            wrong = 0 if expected == called else count  # a tool with no mistakes is listed too
            mistakes[expected] += wrong
            mistakes[called] += wrong
        mistakes.pop(NO_CALL, None)
        names = sorted(name for name, _ in mistakes.most_common(most))
        pooled = len(names)  # the position of OTHERS, if it is needed
        if len(mistakes) > most:
            names.append(OTHERS)
        names.append(NO_CALL)

        position = {name: number for number, name in enumerate(names)}
        rows = [[0] * len(names) for _ in names]
        for (expected, called), count in confusion.items():
            # One pooled tool called for another would land on the diagonal, and pass for right.
            if expected == called or expected in position or called in position:
                rows[position.get(expected, pooled)][position.get(called, pooled)] += count
        return names, rows

    def as_json(self) -> JsonObject:
        """What `ferrule eval --json` prints, and `load` reads."""
        confusion = [
            {"expected": expected, "called": called, "count": count}
            for (expected, called), count in self.confusion.most_common()
        ]
        whole = {
            **_FORMAT,
            "model": self.model,
            "score": self.score,
            "by_file": self.by_file,
            "verdicts": self.verdicts,
            "seconds": self.seconds,
            "usage": self.usage,
            "cached": self.cached,
            "right_but_invalid": self.right_but_invalid,
            "confusion": confusion,
            "uncovered": self.uncovered,
            "cases": self.cases,
        }
        return dict(to_jsonable_python(whole, inf_nan_mode="strings"))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Evaluation":
        """Read a file that `ferrule eval --json` or `as_json` gave. Raises ValueError for any other."""
        stored: Any = next((value for _, value in read_documents(path)), None)
        if not isinstance(stored, dict) or {key: stored.get(key) for key in _FORMAT} != _FORMAT:
            raise ValueError(f"{path} is not the output of this version's `ferrule eval --json`")
        try:
            return TypeAdapter(Evaluation).validate_python(stored)
        except ValidationError as error:
            problem = error.errors()[0]
            raise ValueError(f"{path}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None


def _expected_and_called(case: CaseResult, trial: Trial) -> Iterator[tuple[str, str]]:
    """Pair each expected name with a called one: equal names first, then the rest in their order."""
    if case.expected is None or trial.verdict in ("error", "cut_off"):
        return
    wanted = Counter(name for name, _ in case.expected)
    made = Counter(call.name for call in trial.calls)
    if not wanted and not made:
        yield NO_CALL, NO_CALL
    yield from ((name, name) for name in (wanted & made).elements())
    yield from zip_longest((wanted - made).elements(), (made - wanted).elements(), fillvalue=NO_CALL)
