"""Prints what `ferrule eval` found."""

from typing import NamedTuple

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ferrule.cli.terminal import clipped
from ferrule.quality.display import counted, duration, exact
from ferrule.quality.evals import Comparison, Evaluation
from ferrule.quality.evals.judging import VERDICTS

_MAX_LISTED = 10
_MAX_REASONS = 4  # for each failed case
_MAX_MATRIX_TOOLS = 10


class _Entry(NamedTuple):
    """An item of a list, with the dim lines below it."""

    title: str
    details: list[str]


def print_scores(result: Evaluation | Comparison) -> None:
    """Print the failed cases, the uncovered near misses, the confusion matrix and last the figures."""
    console = Console(highlight=False)
    evaluation = result.candidate if isinstance(result, Comparison) else result

    def say(text: str = "", style: str = "") -> None:
        console.print(Text(exact(text), style), soft_wrap=True)

    def section(heading: str, entries: list[_Entry]) -> None:
        if not entries:
            return
        say(heading, "bold")
        for entry in entries[:_MAX_LISTED]:
            say(f"  {entry.title}")
            for line in entry.details:
                say(f"    {line}", "dim")
        if len(entries) > _MAX_LISTED:
            say(f"  and {len(entries) - _MAX_LISTED:,} more; --html and --json have them all", "dim")
        say()

    section("Failed cases", _failed_cases(evaluation))
    section("Near-miss pairs that no case covers", _uncovered_pairs(evaluation))
    if evaluation.mistakes:
        say("Confusion: each row is what was expected, each column what was called", "bold")
        console.print(_matrix(evaluation), "")
    score = evaluation.score
    say(f"{evaluation.model}: {score} on {counted(score.cases, 'case')}", "bold")
    for line in _figures(evaluation):
        say(f"  {line}")
    if isinstance(result, Comparison):
        say(f"Baseline, {result.baseline.model}: {result.baseline.score}")
        say(str(result), "bold")


def _failed_cases(evaluation: Evaluation) -> list[_Entry]:
    entries = []
    for case in evaluation.failures:
        reasons = list(dict.fromkeys(reason for trial in case.trials for reason in trial.reasons))
        details = [clipped(reason, 400) for reason in reasons[:_MAX_REASONS]]
        entries.append(_Entry(f"{case.place}  {clipped(case.prompt, 90)}", details))
    return entries


def _uncovered_pairs(evaluation: Evaluation) -> list[_Entry]:
    entries = []
    for gap in evaluation.uncovered:
        pair = " / ".join(gap.pair)
        untested = " and one for ".join(gap.untested)
        entries.append(_Entry(f"{pair}: add a case for {untested}", []))
    return entries


def _figures(evaluation: Evaluation) -> list[str]:
    lines = []
    by_file = evaluation.by_file
    if len(by_file) > 1:
        lines += [f"{file}: {score} on {score.cases:,}" for file, score in by_file.items()]
    counts = evaluation.verdicts
    lines.append(", ".join(f"{label.lower()} {counts[verdict]:,}" for verdict, label in VERDICTS.items()))
    if evaluation.right_but_invalid:
        lines.append(f"{evaluation.right_but_invalid:,} of the right replies would fail validation in a run")
    times = ", ".join(f"{name} {duration(seconds)}" for name, seconds in evaluation.seconds.items())
    cached = f"{evaluation.cached:,} of {len(evaluation.trials):,} replies from the cache"
    return [*lines, f"time per case: {times}; {evaluation.usage.total_tokens:,} tokens; {cached}"]


def _matrix(evaluation: Evaluation) -> Table:
    names, rows = evaluation.matrix(_MAX_MATRIX_TOOLS)
    table = Table("", *map(str, range(1, len(names) + 1)), box=None, header_style="dim")
    for column in table.columns[1:]:
        column.justify = "right"
    for row_number, (name, counts) in enumerate(zip(names, rows, strict=True)):
        cells = [_cell(count, is_right=column == row_number) for column, count in enumerate(counts)]
        table.add_row(Text(f"{row_number + 1:2} {clipped(name, 32)}"), *cells)
    return table


def _cell(count: int, *, is_right: bool) -> Text:
    if count == 0:
        return Text("·", "dim")
    return Text(str(count), "green" if is_right else "red")
