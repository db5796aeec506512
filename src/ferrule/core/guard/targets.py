"""Finds the values that say where a call goes: its declared targets and, in a read, its links."""

from collections.abc import Container, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ferrule.core.guard import links
from ferrule.core.guard.spelling import singular_words
from ferrule.core.records import JsonObject
from ferrule.json_values import KeyPath, leaves

_LINK_NAMES = {"url", "uri", "link", "href", "endpoint", "host", "hostname", "domain", "website", "webhook"}
_SCALARS_BUT_TEXT = frozenset({int, float, bool, type(None)})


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
