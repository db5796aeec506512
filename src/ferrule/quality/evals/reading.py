"""Reads cases from files, and refuses one that is wrong with its file, its line and the cause."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from ferrule.quality.evals import bfcl
from ferrule.quality.evals.case import Case, Expected
from ferrule.quality.evals.matching import argument_check, show, unknown
from ferrule.quality.files import line_of, read_documents
from ferrule.tools.tool import Tool, legal_name

Source = str | os.PathLike[str] | Mapping[str, Any]
Sources = Source | Iterable[Source]

_KEYS = ("prompt", "calls", "id", "system", "tools", "note")
_MOST_CALLS = 200


def read_cases(
    sources: Sources, tools: Mapping[str, Tool], sample: int | None = None, skip: int = 0, seed: int = 0
) -> list[Case]:
    """Raises ValueError."""
    listed = [sources] if isinstance(sources, str | os.PathLike | Mapping) else list(sources)
    groups = [_read_file(os.fspath(source), tools) for source in listed if not isinstance(source, Mapping)]
    given = [source for source in listed if isinstance(source, Mapping)]
    groups.append([_read(entry, "cases", f"case {n}", tools, None) for n, entry in enumerate(given, 1)])
    seen: dict[tuple[str, str], Case] = {}
    for case in (case for group in groups for case in group):
        if (first := seen.setdefault((case.id, case.prompt), case)) is not case:
            raise ValueError(f"{case.place}: the same prompt is at {first.place}; give each its own `id`")
    if not (chosen := [case for group in groups for case in _sample(group, sample, skip, seed)]):
        raise ValueError(f"there are no cases{f' after the {skip} that are skipped' if skip else ''}")
    return chosen


def _sample(cases: list[Case], size: int | None, skip: int, seed: int) -> list[Case]:
    """Each case draws its own lot, so a sample outlives changes to the order or the name of its file."""
    lots = [sha256(ascii((seed, case.id, case.prompt)).encode()).digest() for case in cases]
    drawn = sorted(range(len(cases)), key=lots.__getitem__)[skip:][:size]
    return [cases[number] for number in sorted(drawn)]


def _read_file(path: str, tools: Mapping[str, Tool]) -> list[Case]:
    answers = bfcl.Answers(Path(path))
    entries = (entry for line, document in read_documents(path) for entry in _entries(document, line))
    if not (cases := [_read(entry, path, f"{path}:{line}", tools, answers) for line, entry in entries]):
        raise ValueError(f"{path}: the file holds no cases")
    return cases


def _entries(document: Any, line: int) -> Iterator[tuple[int, Any]]:
    if isinstance(document, dict) and list(document) == ["cases"]:
        document = document["cases"]
    for entry in document if isinstance(document, list) else [document]:
        yield line_of(entry, line), entry


def _read(entry: Any, file: str, place: str, tools: Mapping[str, Tool], answers: bfcl.Answers | None) -> Case:
    try:
        if not isinstance(entry, Mapping):
            raise ValueError(f"a case has a `prompt` and `calls`; this is {show(entry)}")
        if answers and isinstance(entry.get("question"), list):
            case = bfcl.read_case(dict(entry), answers)
        else:
            case = _own_case(entry, tools)
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None
    return replace(case, file=file, place=place)


def _own_case(entry: Mapping[str, Any], tools: Mapping[str, Tool]) -> Case:
    for key in entry:
        if key not in _KEYS:
            raise unknown("key", key, _KEYS)
    if "prompt" not in entry:
        raise ValueError("this case has no `prompt`")
    prompt, system, calls = entry.get("prompt"), entry.get("system") or "", entry.get("calls")
    for key, text in (("prompt", prompt), ("system", system or "none")):
        if not isinstance(text, str) or not text.strip():
            raise ValueError(f"`{key}` must be text, not {show(text)}; quotes make text of anything")
    if calls in (None, "", "none", "None", False) and calls not in tools:
        raise ValueError("`calls` must list the calls; where no call is right, write `calls: []`")
    if not tools:
        raise ValueError("this case needs tools to choose from, and none were given")
    if len(calls := _listed(calls)) > _MOST_CALLS:
        raise ValueError(f"a case may expect at most {_MOST_CALLS} calls")
    offered = (
        tuple(_tool(name, tools) for name in _listed(entry["tools"]))
        if entry.get("tools") is not None
        else None
    )
    expected = tuple(_expected(call, tools) for call in calls)
    return Case(str(entry.get("id", "")), str(prompt).strip(), expected, offered, system.strip())


def _expected(call: Any, tools: Mapping[str, Tool]) -> Expected:
    name, arguments = call, None
    if isinstance(call, dict) and isinstance(call.get("name"), str) and call.keys() <= {"name", "arguments"}:
        name, arguments = call["name"], call.get("arguments")
    elif isinstance(call, dict) and len(call) == 1:
        ((name, arguments),) = call.items()
        if arguments is None:
            raise ValueError(f"nothing follows `{name}:`; give its arguments, or its name alone to allow any")
    if not isinstance(name, str) or not isinstance(arguments, dict | None):
        raise ValueError(f"write a call as `tool: {{parameter: value}}`, one to an item, not {show(call)}")
    tool = _tool(name, tools)
    try:
        return Expected(tool.name, arguments, argument_check(arguments, tool.schema))
    except ValueError as error:
        raise ValueError(f"{tool.name}: {error}") from None


def _tool(name: Any, tools: Mapping[str, Tool]) -> Tool:
    if tool := tools.get(legal_name(str(name))):
        return tool
    raise unknown("tool", name, list(tools))


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
