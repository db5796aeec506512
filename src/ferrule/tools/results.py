"""Turns what a tool returned into what the model reads: compact JSON, filtered by `fields`."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

from pydantic_core import from_json, to_json

from ferrule.core.content import Image, encodable
from ferrule.tools.lazy import MAX_LAZY_SIZE, VALUE_SIZE

Fields = dict[str, "Fields | None"]  # None keeps a field whole


def field_tree(fields: Iterable[str]) -> Fields:
    """Dotted paths as a tree. A path that is kept whole takes in any longer ones below it."""
    groups: dict[str, list[str]] = {}
    for path in fields:
        head, _, rest = path.partition(".")
        groups.setdefault(head, []).append(rest)
    tree: Fields = {}
    for head, rests in groups.items():
        tree[head] = None if "" in rests else field_tree(rests)
    return tree


def encode_result(value: Any, fields: Fields | None = None) -> tuple[str, tuple[Image, ...]]:
    """The text and images of a value. Raises ValueError if it has no JSON form.

    A generator in the value would be run to its end, so read it first with `lazy.read_lazy_parts`.
    """
    if isinstance(value, Image):
        return "[image 1]", (value,)
    if fields and isinstance(value, str | bytes):
        with suppress(ValueError):  # a raw reply must not slip past the filter for being text
            value = from_json(value)
    if isinstance(value, str):
        return encodable(str.__str__(value)), ()
    images: list[Image] = []

    def json_form(unknown: Any) -> Any:
        if isinstance(unknown, Image):
            images.append(unknown)
            return f"[image {len(images)}]"
        if hasattr(unknown, "keys") and hasattr(unknown, "__getitem__"):  # database rows, mappings
            return {key: unknown[key] for key in _bounded_list(unknown.keys())}
        if hasattr(unknown, "tolist"):  # numpy
            return unknown.tolist()
        if hasattr(unknown, "__iter__") and hasattr(unknown, "__len__"):  # dict views, ranges, deques
            return _bounded_list(unknown)
        raise ValueError(f"{type(unknown).__name__} has no JSON form")

    encoded = to_json(value, bytes_mode="base64", inf_nan_mode="strings", fallback=json_form)
    if not fields:
        return encoded.decode(), tuple(images)
    kept = _keep(from_json(encoded), fields)
    return _renumber(to_json(kept).decode(), images)


def _bounded_list(iterable: Iterable[Any]) -> list[Any]:
    most = MAX_LAZY_SIZE // VALUE_SIZE
    items = list(islice(iterable, most + 1))
    if len(items) > most:
        raise ValueError(f"{type(iterable).__name__} has more than {most:,} items")
    return items


def without_fields(text: str, fields: Iterable[str]) -> str:
    """A JSON result without these dotted fields, and without the objects that only they were in."""
    return to_json(_drop(from_json(text), field_tree(fields))).decode()


def _drop(value: Any, fields: Fields) -> Any:
    if isinstance(value, list):
        return [rest for item in value if (rest := _drop(item, fields)) not in ({}, [])]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, item in value.items():
        if key not in fields:
            kept[key] = item
        elif (inner := fields[key]) is not None and (rest := _drop(item, inner)) not in ({}, []):
            kept[key] = rest
    return kept


def _keep(value: Any, fields: Fields | None) -> Any:
    if fields is None:
        return value
    if isinstance(value, list):
        return [_keep(item, fields) for item in value]
    if isinstance(value, dict):
        return {key: _keep(item, fields[key]) for key, item in value.items() if key in fields}
    return value


def _renumber(text: str, images: list[Image]) -> tuple[str, tuple[Image, ...]]:
    """Drop the images whose fields were filtered out."""
    kept: list[Image] = []
    for number, image in enumerate(images, 1):
        label = f'"[image {number}]"'
        if label in text:
            kept.append(image)
            text = text.replace(label, f'"[image {len(kept)}]"')
    return text, tuple(kept)
