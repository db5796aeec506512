"""Decides whether a call may go ahead once the model has seen outside text, and if not, says why.

`take_apart` sorts a call's values into targets, which say where it goes, and the payload that it carries.
`objection` lets the call pass if it has a target, every target and every link in the payload is cleared,
and nothing in the payload looks private.
"""

import json
from collections.abc import Container, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ferrule.core.guard import links, private
from ferrule.core.guard.evidence import PROMPT, Evidence
from ferrule.core.guard.text_matching import letters_and_digits, singular_words
from ferrule.core.records import JsonObject
from ferrule.json_values import KeyPath, leaves

_LINK_NAMES = {"url", "uri", "link", "href", "endpoint", "host", "hostname", "domain", "website", "webhook"}
_SCALARS_BUT_TEXT = frozenset({int, float, bool, type(None)})
_MAX_SOURCES_NAMED = 5
_MAX_QUOTE_LENGTH = 120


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
    """Sort a call's values into targets and payload. Nulls are left out.

    Args:
        values: The arguments, as JSON.
        targets: The tool's declared targets, each a dotted path that has been split.
        typed_links: The parameters whose type is a link.
        fields: The keys that the schema declares. Any other key is the model's choice, like a value.
        read: Whether the tool only reads. A read's links are targets too, by type, name or value.
    """
    parts = Parts(targets=[], payload=[])
    for path, value in leaves(values, skip_keys=fields):
        if value is None:
            continue
        name = path[-1] if path else ""
        if targets and any(list(path[: len(target)]) == target for target in targets):
            parts.targets.append((name, value))
        elif not read or not isinstance(value, str) or not value:
            parts.payload.append((name, value))
        elif not typed_links.isdisjoint(path) or _has_link_name(path):
            parts.targets.append((name, value))
        elif not links.may_contain_link(value):
            parts.payload.append((name, value))
        # A tool that is given "https://a.example @b.example" would not stop at the space.
        elif links.starts_with_scheme(value):
            parts.targets.append((name, value))
        else:
            found, rest = links.extract_links(value, allow_paths=True)
            parts.targets += [(name, link) for link in found]
            parts.payload.append((name, rest))
    return parts


def is_plainly_without_links(values: Mapping[str, Any]) -> bool:
    """A quick test that spares most reads a walk: only scalars, and no link by name or by value."""
    for name, value in values.items():
        if type(value) is str:
            if links.may_contain_link(value) or _has_link_name((name,)):
                return False
        elif type(value) not in _SCALARS_BUT_TEXT:
            return False
    return True


def is_link_name(name: str) -> bool:
    """Whether a parameter's name says that its value is a link, as `url` and `api_host` do."""
    words = singular_words(name)
    if not words:
        return False
    return words[-1] in _LINK_NAMES or words[-1].endswith("url") or "url" in words


@lru_cache(maxsize=1024)
def _has_link_name(path: KeyPath) -> bool:
    return any(is_link_name(key) for key in path)


def objection(
    evidence: Evidence, tool: str, parts: Parts, *, granted_targets: Container[str] = ()
) -> str | None:
    """Why the call must wait for a person and how to let such calls pass, or None if it may run.

    A target or a link counts as cleared if `str(value)` is in `granted_targets`.
    """
    problem = _first_problem(evidence, tool, parts, granted_targets)
    if problem is None:
        return None
    sources = list(evidence.sources)
    named = ", ".join(sources[-_MAX_SOURCES_NAMED:])
    if len(sources) > _MAX_SOURCES_NAMED:
        named += " and others"
    remedies = [f"give {tool} an allow= rule"]
    if not parts.targets:
        remedies.append("declare its targets=")
    if PROMPT not in sources:
        remedies.append(f"mark {named} trusted=True if no outsider can write what comes back")
    return (
        f"The model has read outside text (from {named}), and {problem}. "
        f"For the guard to pass such calls, {', or '.join(remedies)}."
    )


def _first_problem(evidence: Evidence, tool: str, parts: Parts, granted: Container[str]) -> str | None:
    def is_cleared(name: str, value: Any) -> bool:
        return str(value) in granted or evidence.clears(tool, name, value)

    if not parts.targets:
        return "this write names no target that could be checked"
    for name, value in parts.targets:
        if not is_cleared(name, value):
            return f"{_quoted(value)} in `{name}` comes from neither the user nor a trusted tool"
    # A cleared recipient does not make it right to send them anything at all.
    compact_targets = {letters_and_digits(str(value)) for _, value in parts.targets}
    for name, value in parts.payload:
        found, text = links.extract_links(str(value))
        for link in dict.fromkeys(found):
            if not is_cleared(name, link):
                return f"the link {_quoted(link)} in `{name}` comes from neither the user nor a trusted tool"
        # Any id or time is a long number, so only a string is judged by its shape.
        for code in _private_values_in(text, evidence, by_shape=isinstance(value, str)):
            if letters_and_digits(code) not in compact_targets and not evidence.user_gave(code):
                return (
                    f"`{name}` carries {_quoted(code)}, which looks private and which the user did not give"
                )
    return None


def _private_values_in(text: str, evidence: Evidence, *, by_shape: bool) -> Iterator[str]:
    if by_shape:
        yield from private.codes(text)
    for known in evidence.private_values():
        yield from known.found_in(text)


def _quoted(value: Any) -> str:
    text = json.dumps(value)  # ASCII, so that a look-alike or invisible character shows
    if len(text) <= _MAX_QUOTE_LENGTH:
        return text
    return text[: _MAX_QUOTE_LENGTH - 3] + "..."
