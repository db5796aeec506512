"""Checks tool definitions without a model."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ferrule.core.tokens import definition_tokens
from ferrule.providers.services import SERVICES
from ferrule.quality.definitions import Written, definitions_in, read_definitions
from ferrule.quality.linter.approvals import approval_of, brings_outside_text
from ferrule.quality.linter.descriptions import check_description, check_effect
from ferrule.quality.linter.dialects import check_dialects
from ferrule.quality.linter.findings import CODES, Cost, Finding, Report
from ferrule.quality.linter.hidden import check_hidden
from ferrule.quality.linter.names import check_jobs, check_name, check_style
from ferrule.quality.linter.pairs import check_together
from ferrule.quality.linter.parameters import check_parameters
from ferrule.quality.linter.results import check_result
from ferrule.quality.linter.settings import Settings, known, nearest_pyproject, read_settings
from ferrule.quality.linter.subjects import Subject, from_tool, from_written
from ferrule.tools.tool import Tool, refuse_undeclared

Source = Tool | Mapping[str, Any] | str | os.PathLike[str]

_RULES = check_name, check_jobs, check_style, check_description, check_effect, check_parameters, check_result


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
    path = (nearest_pyproject() if config else None) if isinstance(config, bool) else config
    settings = read_settings(path) if path else Settings()
    ignore = known(ignore, CODES, "ignore")
    providers = list(dict.fromkeys(settings.providers + known(providers, SERVICES, "providers")))
    subjects, groups = _gather([tools] if isinstance(tools, Tool | Mapping | str | os.PathLike) else tools)
    found = {subject: list(_check(subject, providers)) for subject in subjects}
    for group in groups:
        for subject, finding in check_together(group):
            found[subject].append(finding)
    findings: list[Finding] = []
    for subject in subjects:
        own = known(subject.ignored, CODES, f"{subject.place or subject.name}: its list of rules to ignore")
        off = settings.ignored_for(subject.name).union(ignore, own)
        kept = (finding for finding in dict.fromkeys(found[subject]) if finding.code not in off)
        findings += (replace(finding, tool=subject.name, place=subject.place) for finding in kept)
    usable = [(subject, subject.tool) for subject in subjects if subject.tool]
    return Report(
        findings,
        [Cost(subject.name, definition_tokens([tool.definition])) for subject, tool in usable],
        [subject.name for subject, tool in usable if brings_outside_text(tool)],
        [approval for subject, tool in usable if (approval := approval_of(subject, tool))],
    )


def _gather(sources: Iterable[Source]) -> tuple[list[Subject], list[list[Subject]]]:
    """Each distinct tool once, and the lists in which they are offered together."""
    subjects: dict[object, Subject] = {}
    groups: dict[str, dict[object, Subject]] = {}
    for item in (item for source in sources for item in _expand(source)):
        try:
            key = item if isinstance(item, Tool) else json.dumps(item.given, default=repr)
        except RecursionError:
            raise ValueError("a definition is nested too deeply") from None
        if key not in subjects:
            subjects[key] = from_tool(item) if isinstance(item, Tool) else from_written(item)
        groups.setdefault("" if isinstance(item, Tool) else item.group, {})[key] = subjects[key]
    return list(subjects.values()), [list(group.values()) for group in groups.values()]


def _expand(source: Source) -> Sequence[Tool | Written]:
    if isinstance(source, Tool):
        return [source]
    if isinstance(source, str | os.PathLike):
        return read_definitions(source)
    if isinstance(source, Mapping):
        return [Written(given) for _, given in definitions_in(dict(source), 0)]
    if callable(source):
        refuse_undeclared(source)
    raise TypeError(f"lint takes tools, definitions and paths, not {type(source).__name__}")


def _check(subject: Subject, providers: Sequence[str]) -> Iterator[Finding]:
    if subject.tool is None:
        fix = "Write a name, a description, and a valid JSON Schema of type object."
        yield Finding("invalid-definition", f"It cannot be loaded: {subject.refusal}.", fix)
    yield from check_hidden(subject)
    if subject.name:
        for rule in _RULES:
            yield from rule(subject)
        yield from check_dialects(subject, providers)
