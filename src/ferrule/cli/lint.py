"""`ferrule lint`."""

import gc
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ferrule.cli import options
from ferrule.cli.terminal import print_json
from ferrule.quality.display import counted, exact

if TYPE_CHECKING:
    from ferrule.quality.linter.findings import Report


def lint(
    tools: options.ToolsOrDefinitions = None,
    mcp_config: options.McpConfig = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="CODE,...", help="Rules to switch off. Repeatable.")
    ] = None,
    provider: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Report every limit that it drops. Repeatable.")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="[default: the nearest pyproject.toml]")] = None,
    as_json: options.Json = False,
) -> None:
    """Check tools' names, descriptions and schemas, without a model."""
    from ferrule.cli.loading import is_definitions_file, open_tools
    from ferrule.quality import linter

    if not tools and not mcp_config:
        raise typer.BadParameter("name the tools with -t or --mcp-config")
    gc.set_threshold(100_000)  # nearly every object made here lives to the end, so collecting is wasted
    # The linter reads definition files itself, so that one invalid definition does not hide the rest.
    files = [source for source in tools or () if is_definitions_file(source)]
    python_sources = [source for source in tools or () if source not in files]
    ignored = [code.strip() for codes in ignore or () for code in codes.split(",")]
    with open_tools(python_sources, mcp_config) as loaded, options.as_usage_error():
        report = linter.lint(
            [*loaded.tools, *files], ignore=ignored, providers=provider or (), config=config or True
        )
    if as_json:
        print_json(report.as_json())
    else:
        lines = _cost_lines(report) + _approval_lines(report) + _finding_lines(report)
        print("\n".join(exact(line) for line in lines))
    gc.freeze()  # spares the collection at exit
    raise typer.Exit(1 if report.findings else 0)


def _cost_lines(report: "Report") -> list[str]:
    costs = sorted(report.costs, key=lambda cost: cost.tokens, reverse=True)
    rows = [f"{cost.tokens:>7,}  {cost.tool}" for cost in costs]
    return [f"Tokens in every request, estimated at 4 characters each: {report.tokens:,}", *rows, ""]


def _approval_lines(report: "Report") -> list[str]:
    if not report.approvals:
        return []
    rows = []
    for approval in report.approvals:
        rows.append(f"  {approval.tool}: {approval.when}")
        if approval.advice:
            rows.append(f"    {approval.advice}")
    if any(approval.asks != "always" for approval in report.approvals):
        sources = [_source_of_outside_text(name, report) for name in report.outside]
        rows += [
            f"Outside text comes from the results of: {', '.join(sources) or 'none of these tools'}.",
            "It also comes from the errors of tools that are not trusted, and from Outside(...) in a prompt.",
            "A plan fixes a value from the user's words, the system text or a trusted field.",
            'For fewer questions, declare the fields that your system fills in, as in trusted=["id"],',
            "or give a tool an allow= rule.",
        ]
    return ["Asks for approval", *rows, ""]


def _source_of_outside_text(tool: str, report: "Report") -> str:
    if tool not in report.trusted_fields:
        return tool
    return f"{tool} (all but {', '.join(report.trusted_fields[tool])})"


def _finding_lines(report: "Report") -> list[str]:
    lines = []
    for (place, tool), findings in groupby(report.findings, lambda finding: (finding.place, finding.tool)):
        lines.append(f"{place}: {tool}" if place else tool)
        for finding in findings:
            parameter = f" ({finding.parameter})" if finding.parameter else ""
            lines += [f"  {finding.code}{parameter}: {finding.reason}", f"    Fix: {finding.fix}"]
        lines.append("")
    lines.append(f"{counted(len(report.findings), 'finding')}; {counted(len(report.costs), 'tool')} loaded.")
    return lines
