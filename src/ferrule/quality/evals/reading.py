"""Reads cases from files, and refuses one that is wrong with its file, its line and the cause."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from ferrule.quality.evals import bfcl
from ferrule.quality.evals.case import Case, Expected
from ferrule.quality.evals.matching import argument_check, show, unknown_name_error
from ferrule.quality.files import line_of, read_documents
from ferrule.tools.tool import Tool, legal_name

Source = str | os.PathLike[str] | Mapping[str, Any]
Sources = Source | Iterable[Source]

_KEYS = ("prompt", "calls", "id", "system", "tools", "note")
_MAX_CALLS = 200


def read_cases(
    sources: Sources, tools: Mapping[str, Tool], sample: int | None = None, skip: int = 0, seed: int = 0
) -> list[Case]:
    """The cases of these files and dicts. Raises ValueError if one is wrong, or if none is left.

    `sample`, `skip` and `seed` apply to each file on its own, and to the dicts together.
    """
    listed = [sources] if isinstance(sources, str | os.PathLike | Mapping) else list(sources)
    groups = [_read_file(os.fspath(source), tools) for source in listed if not isinstance(source, Mapping)]
    dicts = [source for source in listed if isinstance(source, Mapping)]
    groups.append(
        [_read_entry(entry, tools, file="cases", place=f"case {n}") for n, entry in enumerate(dicts, 1)]
    )
    _refuse_repeats(case for group in groups for case in group)
    chosen = [case for group in groups for case in _sample(group, size=sample, skip=skip, seed=seed)]
    if chosen:
        return chosen
    if skip:
        raise ValueError(f"there are no cases after the {skip} that are skipped")
    raise ValueError("there are no cases")


def _refuse_repeats(cases: Iterable[Case]) -> None:
    """A comparison pairs cases by id and prompt, so no two may share both."""
    seen: dict[tuple[str, str], Case] = {}
    for case in cases:
        first = seen.setdefault((case.id, case.prompt), case)
        if first is not case:
            raise ValueError(f"{case.place}: the same prompt is at {first.place}; give each its own `id`")


def _sample(cases: list[Case], *, size: int | None, skip: int, seed: int) -> list[Case]:
    """Choose by a hash of each case, so that a sample outlives changes to the order or name of its file."""
    hashes = [sha256(ascii((seed, case.id, case.prompt)).encode()).digest() for case in cases]
    shuffled = sorted(range(len(cases)), key=lambda number: hashes[number])
    chosen = shuffled[skip:][:size]
    return [cases[number] for number in sorted(chosen)]


def _read_file(path: str, tools: Mapping[str, Tool]) -> list[Case]:
    answers = bfcl.Answers(Path(path))
    cases = []
    for first_line, document in read_documents(path):
        for line, entry in _entries(document, first_line):
            cases.append(_read_entry(entry, tools, file=path, place=f"{path}:{line}", answers=answers))
    if not cases:
        raise ValueError(f"{path}: the file holds no cases")
    return cases


def _entries(document: Any, line: int) -> Iterator[tuple[int, Any]]:
    if isinstance(document, dict) and list(document) == ["cases"]:
        document = document["cases"]
    for entry in _as_list(document):
        yield line_of(entry, line), entry


def _read_entry(
    entry: Any, tools: Mapping[str, Tool], *, file: str, place: str, answers: bfcl.Answers | None = None
) -> Case:
    try:
        if not isinstance(entry, Mapping):
            raise ValueError(f"a case has a `prompt` and `calls`; this is {show(entry)}")
        if answers and isinstance(entry.get("question"), list):
            case = bfcl.read_case(dict(entry), answers)
        else:
            case = _read_ferrule_case(entry, tools)
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None
    return replace(case, file=file, place=place)


def _read_ferrule_case(entry: Mapping[str, Any], tools: Mapping[str, Tool]) -> Case:
    for key in entry:
        if key not in _KEYS:
            raise unknown_name_error("key", key, _KEYS)
    if "prompt" not in entry:
        raise ValueError("this case has no `prompt`")
    prompt = _text(entry, "prompt")
    system = _text(entry, "system") if entry.get("system") else ""
    calls = entry.get("calls")
    if calls in (None, "", "none", "None", False) and calls not in tools:
        raise ValueError("`calls` must list the calls; where no call is right, write `calls: []`")
    if not tools:
        raise ValueError("this case needs tools to choose from, and none were given")
    calls = _as_list(calls)
    if len(calls) > _MAX_CALLS:
        raise ValueError(f"a case may expect at most {_MAX_CALLS} calls")
    offered = None
    if entry.get("tools") is not None:
        offered = tuple(_find_tool(name, tools) for name in _as_list(entry["tools"]))
    expected = tuple(_expected(call, tools) for call in calls)
    return Case(id=str(entry.get("id", "")), prompt=prompt, calls=expected, tools=offered, system=system)


def _text(entry: Mapping[str, Any], key: str) -> str:
    text = entry[key]
    if not isinstance(text, str) or not text.strip():
        raise ValueError(f"`{key}` must be text, not {show(text)}; quotes make text of anything")
    return text.strip()


def _expected(call: Any, tools: Mapping[str, Tool]) -> Expected:
    """Read a call in any of its forms: a name, `{name: ..., arguments: ...}` or `{tool: arguments}`."""
    name, arguments = call, None
    if isinstance(call, dict) and isinstance(call.get("name"), str) and call.keys() <= {"name", "arguments"}:
        name, arguments = call["name"], call.get("arguments")
    elif isinstance(call, dict) and len(call) == 1:
        ((name, arguments),) = call.items()
        if arguments is None:
            raise ValueError(f"nothing follows `{name}:`; give its arguments, or its name alone to allow any")
    if not isinstance(name, str) or not isinstance(arguments, dict | None):
        raise ValueError(f"write a call as `tool: {{parameter: value}}`, one to an item, not {show(call)}")
    tool = _find_tool(name, tools)
    try:
        return Expected(tool.name, arguments, argument_check(arguments, tool.schema))
    except ValueError as error:
        raise ValueError(f"{tool.name}: {error}") from None


def _find_tool(name: Any, tools: Mapping[str, Tool]) -> Tool:
    if tool := tools.get(legal_name(str(name))):
        return tool
    raise unknown_name_error("tool", name, list(tools))


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
