"""Walks a parsed JSON value. Nothing here recurses, so a value may nest to any depth."""

from collections.abc import Container, Iterator
from typing import Any

KeyPath = tuple[str, ...]


def leaves(value: Any, *, skip_keys: Container[str] = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Every key and scalar in the order of the text, each with the keys that lead to it.

    A key in `skip_keys` is left out, but what stands under it is not. A list adds nothing to the path.
    """
    for path, leaf, is_key in _walk(value):
        if not (is_key and leaf in skip_keys):
            yield path, leaf


def scalars(value: Any) -> Iterator[Any]:
    """Every string, number, boolean and null in the order of the text, without the keys."""
    for _, leaf, is_key in _walk(value):
        if not is_key:
            yield leaf


def nesting_depth(value: Any) -> int:
    """How many lists and objects lie inside each other at the deepest point. A scalar has depth 0."""
    depth = 0
    level = [value]
    while True:
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return depth
        depth += 1
        level = []
        for container in containers:
            level.extend(container.values() if isinstance(container, dict) else container)


def _walk(value: Any) -> Iterator[tuple[KeyPath, Any, bool]]:
    """Gives (path, leaf, whether the leaf is a key)."""
    stack: list[tuple[KeyPath, Any, bool]] = [((), value, False)]
    while stack:
        entry = stack.pop()
        path, node, _ = entry
        if isinstance(node, dict):
            for key, item in reversed(node.items()):
                stack.append(((*path, key), item, False))
                stack.append((path, key, True))
        elif isinstance(node, list):
            for item in reversed(node):
                stack.append((path, item, False))
        else:
            yield entry
