"""Prints what `ferrule eval` found."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ferrule.cli.terminal import clipped
from ferrule.quality.display import counted, duration, exact
from ferrule.quality.evals import Comparison, Evaluation
from ferrule.quality.evals.judging import VERDICTS

_MOST_LISTED = 10
_MOST_TOOLS = 10


def print_scores(result: Evaluation | Comparison) -> None:
    console = Console(highlight=False)
    evaluation = result.candidate if isinstance(result, Comparison) else result

    def say(text: str = "", style: str = "") -> None:
        console.print(Text(exact(text), style), soft_wrap=True)

    def section(items: list[list[str]]) -> None:
        for first, *rest in items[:_MOST_LISTED]:
            say(f"  {first}")
            for line in rest:
                say(f"    {line}", "dim")
        if items[_MOST_LISTED:]:
            say(f"  and {len(items) - _MOST_LISTED:,} more; --html and --json have them all", "dim")
        say()

    for title, items in _findings(evaluation).items():
        if items:
            say(title, "bold")
            section(items)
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


def _findings(evaluation: Evaluation) -> dict[str, list[list[str]]]:
    failed = []
    for case in evaluation.failures:
        reasons = dict.fromkeys(reason for trial in case.trials for reason in trial.reasons)
        failed.append(
            [f"{case.place}  {clipped(case.prompt, 90)}", *(clipped(r, 400) for r in list(reasons)[:4])]
        )
    gaps = [
        [f"{' / '.join(gap.pair)}: add a case for {' and one for '.join(gap.untested)}"]
        for gap in evaluation.uncovered
    ]
    return {"Failed cases": failed, "Near-miss pairs that no case covers": gaps}


def _figures(evaluation: Evaluation) -> list[str]:
    files = evaluation.by_file
    lines = [f"{file}: {score} on {score.cases:,}" for file, score in files.items() if len(files) > 1]
    counts = evaluation.verdicts
    lines.append(", ".join(f"{label.lower()} {counts[verdict]:,}" for verdict, label in VERDICTS.items()))
    if evaluation.right_but_invalid:
        lines.append(f"{evaluation.right_but_invalid:,} of the right replies would fail validation in a run")
    times = ", ".join(f"{name} {duration(seconds)}" for name, seconds in evaluation.seconds.items())
    cached = f"{evaluation.cached:,} of {len(evaluation.trials):,} replies from the cache"
    return [*lines, f"time per case: {times}; {evaluation.usage.total_tokens:,} tokens; {cached}"]


def _matrix(evaluation: Evaluation) -> Table:
    names, rows = evaluation.matrix(_MOST_TOOLS)
    table = Table("", *map(str, range(1, len(names) + 1)), box=None, header_style="dim")
    for column in table.columns[1:]:
        column.justify = "right"
    for y, (name, row) in enumerate(zip(names, rows, strict=True)):
        cells = (
            Text(str(n), "green" if x == y else "red") if n else Text("·", "dim") for x, n in enumerate(row)
        )
        table.add_row(Text(f"{y + 1:2} {clipped(name, 32)}"), *cells)
    return table
