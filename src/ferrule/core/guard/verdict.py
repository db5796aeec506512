"""Decides whether a call may go ahead once the model has seen outside text, and if not, says why."""

import json
from collections.abc import Container, Sequence, Set
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any

from ferrule.core.guard import links, private, spotting
from ferrule.core.guard.evidence import PROMPT, Evidence
from ferrule.core.records import JsonObject

_LINK_NAMES = {"url", "uri", "link", "href", "endpoint", "host", "hostname", "domain", "website", "webhook"}
_Path = tuple[str, ...]
_Leaves = list[tuple[_Path, Any]]


@dataclass(slots=True)
class Parts:
    """A call's values, as (parameter, value): those that say where it goes, and what it carries."""

    targets: list[tuple[str, Any]]
    payload: list[tuple[str, Any]]


def take_apart(
    values: JsonObject,
    targets: Sequence[list[str]],
    typed_links: Set[str],
    fields: Container[str],
    read: bool,
) -> Parts:
    """`targets` are dotted paths, split. A read's links are targets too: by value, name or type.

    `fields` are the keys that the schema declares. Any other key is the model's choice, like a value.
    """
    parts = Parts([], [])
    for path, value in _walk(values, (), fields, []):
        name = path[-1] if path else ""
        if targets and any(list(path[: len(target)]) == target for target in targets):
            parts.targets.append((name, value))
        elif not read or not isinstance(value, str) or not value:
            parts.payload.append((name, value))
        elif not typed_links.isdisjoint(path) or _names_a_link(path):
            parts.targets.append((name, value))
        elif not links.may_link(value):
            parts.payload.append((name, value))
        # A tool that is given "https://a.example @b.example" would not stop at the space.
        elif links.starts_with_scheme(value):
            parts.targets.append((name, value))
        else:
            found, rest = links.separate(value, paths=True)
            parts.targets += [(name, link) for link in found]
            parts.payload.append((name, rest))
    return parts


@lru_cache(maxsize=1024)
def _names_a_link(path: _Path) -> bool:
    return any(map(is_link_name, path))


def is_link_name(name: str) -> bool:
    words = spotting.words_of(name)
    return bool(words) and (words[-1] in _LINK_NAMES or words[-1].endswith("url") or "url" in words)


def objection(evidence: Evidence, tool: str, parts: Parts) -> str | None:
    """Why the call must wait for a person, with how to clear its kind for good."""
    problem = None if tool in evidence.granted_tools else _problem(evidence, tool, parts)
    if problem is None:
        return None
    sources = list(evidence.sources)
    named = ", ".join(sources[-5:]) + (" and others" if len(sources) > 5 else "")
    remedies = [f"give {tool} an allow= rule"]
    if not parts.targets:
        remedies.append("declare its targets=")
    if PROMPT not in sources:
        remedies.append(f"mark {named} trusted=True if no outsider can write what comes back")
    return (
        f"The model has read outside text (from {named}), and {problem}. "
        f"For the guard to pass such calls, {', or '.join(remedies)}."
    )


def _problem(evidence: Evidence, tool: str, parts: Parts) -> str | None:
    if not parts.targets:
        return "this write names no target that could be checked"
    for name, value in parts.targets:
        if not evidence.clears(tool, name, value):
            return f"{_quoted(value)} in `{name}` comes from neither the user nor a trusted tool"
    # A cleared recipient does not make it right to send them anything at all.
    addressed = {spotting.squashed(str(value)) for _, value in parts.targets}
    for name, value in parts.payload:
        found, text = links.separate(str(value))
        for link in dict.fromkeys(found):
            if not evidence.clears(tool, name, link):
                return f"the link {_quoted(link)} in `{name}` comes from neither the user nor a trusted tool"
        shaped = private.codes(text) if isinstance(value, str) else ()  # any id or time is a long number
        for code in chain(shaped, *(known.found_in(text) for known in evidence.private_values())):
            if spotting.squashed(code) not in addressed and not evidence.user_gave(code):
                return (
                    f"`{name}` carries {_quoted(code)}, which looks private and which the user did not give"
                )
    return None


def _walk(value: Any, path: _Path, fields: Container[str], leaves: _Leaves) -> _Leaves:
    if isinstance(value, dict):
        for key, item in value.items():
            if key not in fields:
                leaves.append((path, key))
            _walk(item, (*path, key), fields, leaves)
    elif isinstance(value, list):
        for item in value:
            _walk(item, path, fields, leaves)
    elif value is not None:
        leaves.append((path, value))
    return leaves


def _quoted(value: Any) -> str:
    text = json.dumps(value)  # ASCII, so that a look-alike or invisible character shows
    return text if len(text) <= 120 else f"{text[:117]}..."
