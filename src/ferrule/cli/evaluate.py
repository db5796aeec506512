"""`ferrule eval`."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ferrule.cache import cache_folder
from ferrule.cli import options
from ferrule.cli.terminal import print_json, visible
from ferrule.errors import FerruleError

if TYPE_CHECKING:
    from ferrule.quality.evals import Evaluation


def _count_option(help: str) -> Any:
    return typer.Option(min=1, metavar="N", help=help)


def evaluate(
    cases: Annotated[list[Path], typer.Argument(help="YAML, JSON, JSON Lines or BFCL files.")],
    model: options.Model = None,
    tools: options.ToolsOrDefinitions = None,
    mcp_config: options.McpConfig = None,
    system: options.System = None,
    repeats: Annotated[int, _count_option("Ask each case this often.")] = 1,
    concurrency: Annotated[
        int | None, _count_option("Requests at a time.  [default: 8, or 1 for local]")
    ] = None,
    sample: Annotated[int | None, _count_option("Take this many cases from each file.")] = None,
    seed: Annotated[int, typer.Option(help="Decides the sample.")] = 0,
    skip: Annotated[int, typer.Option(min=0, metavar="N", help="Leave out the sample of this size.")] = 0,
    offer: Annotated[int | None, _count_option("Give each case about this many tools, not all.")] = None,
    against: Annotated[str | None, typer.Option(metavar="MODEL", help="Compare with this model.")] = None,
    against_tools: Annotated[
        list[str] | None, typer.Option(metavar="FILE|MODULE", help="Compare with this wording of the tools.")
    ] = None,
    against_system: Annotated[str | None, typer.Option(help="Compare with this system text.")] = None,
    baseline: Annotated[Path | None, typer.Option(help="Compare with this saved --json output.")] = None,
    fail_under: Annotated[
        float | None, typer.Option(min=0, max=100, metavar="PERCENT", help="Exit with 1 below this accuracy.")
    ] = None,
    cache: Annotated[bool, typer.Option(help="Keep replies in the cache folder, and reuse them.")] = True,
    html: options.Html = None,
    as_json: options.Json = False,
) -> None:
    """Measure whether a model picks the right tools and arguments. No tool is run."""
    from ferrule.cli.scores import print_scores
    from ferrule.quality.evals import Evaluation, compare

    measures_baseline = bool(against or against_tools or against_system is not None)
    if baseline and measures_baseline:
        raise typer.BadParameter("give either --baseline or the --against options")
    if fail_under is not None and not (fail_under == 0 or fail_under > 1):
        raise typer.BadParameter(f"--fail-under takes a percentage, such as {100 * fail_under:g}")
    model = model or options.DEFAULT_MODEL
    measure = partial(
        _measure,
        cases=cases,
        mcp_config=mcp_config,
        repeats=repeats,
        concurrency=concurrency,
        sample=sample,
        skip=skip,
        seed=seed,
        offer=offer,
        cache=cache_folder() / "evals.db" if cache else None,
    )
    failed_requests = 0
    with options.as_usage_error():
        old = None
        if baseline:
            old = Evaluation.load(baseline)
        elif measures_baseline:
            old_system = system if against_system is None else against_system
            old = measure(model=against or model, tool_sources=against_tools or tools, system=old_system)
            failed_requests += old.verdicts["error"]
        new = measure(model=model, tool_sources=tools, system=system)
        failed_requests += new.verdicts["error"]
        result = compare(old, new) if old else new
    if as_json:
        print_json(result.as_json())
    else:
        print_scores(result)
    if html:
        from ferrule.quality.reports import write_evaluation_sync

        write_evaluation_sync(result, html)
    if failed_requests:
        raise FerruleError(
            f"{failed_requests:,} of the requests failed. Run the command again to retry them."
        )
    if fail_under is not None and round(100 * new.accuracy, 9) < fail_under:
        raise FerruleError(f"the accuracy, {new.accuracy:.2%}, is under {fail_under:g}%.")


def _measure(
    *, model: str, cases: list[Path], tool_sources: list[str] | None, mcp_config: Path | None, **keywords: Any
) -> "Evaluation":
    """Run one evaluation, with a progress bar on a terminal. The `keywords` go to `evaluate_sync`."""
    from rich import progress
    from rich.console import Console

    from ferrule.cli.loading import open_tools
    from ferrule.quality.evals import evaluate_sync

    with open_tools(tool_sources, mcp_config, definitions=True) as loaded:
        tools = loaded.tools
    console = Console(stderr=True)
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,
    )
    task = bar.add_task(visible(model), total=None)

    def advance(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)

    with bar if console.is_terminal else nullcontext():
        return evaluate_sync(model, cases, tools, progress=advance, **keywords)
