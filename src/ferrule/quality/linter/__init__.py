"""Checks tool definitions without a model.

Each tool, from Python, a file or a server, first becomes a `Subject`. A rule is a function that takes a
subject and yields findings; the rules are in one file for each topic. `pairs` then compares the tools that
are offered together. Last, `lint` drops the findings that are switched off, and adds to the report what
each tool costs and when it will ask for approval.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ferrule.core.tokens import definition_tokens
from ferrule.providers.services import SERVICES
from ferrule.quality.definitions import RawDefinition, definitions_in, read_definitions
from ferrule.quality.linter.approvals import approval_of, brings_outside_text
from ferrule.quality.linter.descriptions import check_description, check_effect
from ferrule.quality.linter.dialects import check_dialects
from ferrule.quality.linter.findings import CODES, Cost, Finding, Report
from ferrule.quality.linter.free_parameters import check_free_parameters
from ferrule.quality.linter.hidden import check_hidden
from ferrule.quality.linter.names import check_jobs, check_name, check_style
from ferrule.quality.linter.pairs import check_together
from ferrule.quality.linter.parameters import check_parameters
from ferrule.quality.linter.results import check_result
from ferrule.quality.linter.settings import LintSettings, checked_names, nearest_pyproject, read_settings
from ferrule.quality.linter.subjects import Subject, from_definition, from_tool
from ferrule.tools.tool import Tool, refuse_undeclared

Source = Tool | Mapping[str, Any] | str | os.PathLike[str]

_RULES = (
    check_name,
    check_jobs,
    check_style,
    check_description,
    check_effect,
    check_parameters,
    check_free_parameters,
    check_result,
)


def lint(
    tools: Source | Iterable[Source],
    *,
    ignore: Sequence[str] = (),
    providers: Sequence[str] = (),
    config: str | os.PathLike[str] | bool = True,
) -> Report:
    """Check tools, JSON definitions, and files of definitions given by their paths.

    `ignore` and `providers` add to the settings in `config`: a TOML file, True for the nearest
    pyproject.toml, or False for none. A file or setting that cannot be read raises ValueError.
    """
    settings = _load_settings(config)
    ignore = checked_names(ignore, CODES, "ignore")
    providers = checked_names(providers, SERVICES, "providers")
    providers = list(dict.fromkeys([*settings.providers, *providers]))
    sources = [tools] if isinstance(tools, Tool | Mapping | str | os.PathLike) else tools
    subjects, groups = _gather(sources)

    found = {subject: list(_check(subject, providers)) for subject in subjects}
    for group in groups:
        for subject, finding in check_together(group):
            found[subject].append(finding)

    report = Report(findings=[], costs=[], outside=[], approvals=[])
    for subject in subjects:
        where = f"{subject.place or subject.name}: its list of rules to ignore"
        ignored_by_tool = checked_names(subject.ignored, CODES, where)
        ignored = settings.ignored_for(subject.name).union(ignore, ignored_by_tool)
        for finding in dict.fromkeys(found[subject]):
            if finding.code not in ignored:
                report.findings.append(replace(finding, tool=subject.name, place=subject.place))
        if subject.tool is None:
            continue
        report.costs.append(Cost(subject.name, definition_tokens([subject.tool.definition])))
        if brings_outside_text(subject.tool):
            report.outside.append(subject.name)
            if subject.tool.trusted_fields:
                report.trusted_fields[subject.name] = list(subject.tool.trusted_fields)
        if approval := approval_of(subject, subject.tool):
            report.approvals.append(approval)
    return report


def _load_settings(config: str | os.PathLike[str] | bool) -> LintSettings:
    path = nearest_pyproject() if config is True else config
    if not path:
        return LintSettings()
    return read_settings(path)


def _gather(sources: Iterable[Source]) -> tuple[list[Subject], list[list[Subject]]]:
    """Each distinct tool once, and the lists in which they are offered together."""
    subjects: dict[object, Subject] = {}
    groups: dict[str, dict[object, Subject]] = {}
    for source in sources:
        for item in _expand(source):
            key = _identity(item)
            if key not in subjects:
                subjects[key] = from_tool(item) if isinstance(item, Tool) else from_definition(item)
            group_name = "" if isinstance(item, Tool) else item.group
            groups.setdefault(group_name, {})[key] = subjects[key]
    return list(subjects.values()), [list(group.values()) for group in groups.values()]


def _identity(item: Tool | RawDefinition) -> object:
    """A key that is equal for exact repeats."""
    if isinstance(item, Tool):
        return item
    try:
        return json.dumps(item.given, default=repr)
    except RecursionError:
        raise ValueError("a definition is nested too deeply") from None


def _expand(source: Source) -> Sequence[Tool | RawDefinition]:
    if isinstance(source, Tool):
        return [source]
    if isinstance(source, str | os.PathLike):
        return read_definitions(source)
    if isinstance(source, Mapping):
        return [RawDefinition(given) for _, given in definitions_in(dict(source), 0)]
    if callable(source):
        refuse_undeclared(source)
    raise TypeError(f"lint takes tools, definitions and paths, not {type(source).__name__}")


def _check(subject: Subject, providers: Sequence[str]) -> Iterator[Finding]:
    if subject.tool is None:
        fix = "Write a name, a description, and a valid JSON Schema of type object."
        yield Finding("invalid-definition", f"It cannot be loaded: {subject.load_error}.", fix)
    yield from check_hidden(subject)
    if subject.name:
        for rule in _RULES:
            yield from rule(subject)
        yield from check_dialects(subject, providers)
