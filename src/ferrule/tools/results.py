"""Turns what a tool returned into what the model reads: compact JSON, filtered by `fields`."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

from ferrule.core.content import Image, encodable

Fields = dict[str, "Fields | None"]  # None keeps a field whole


def field_tree(fields: Iterable[str]) -> Fields:
    groups: dict[str, list[str]] = {}
    for path in fields:
        head, _, rest = path.partition(".")
        groups.setdefault(head, []).append(rest)
    return {head: field_tree(rests) if all(rests) else None for head, rests in groups.items()}


def encode_result(value: Any, fields: Fields | None = None) -> tuple[str, tuple[Image, ...]]:
    """The text and images of a value. Raises ValueError if it has no JSON form."""
    if isinstance(value, Image):
        return "[image 1]", (value,)
    if fields and isinstance(value, str | bytes):
        with suppress(ValueError):  # a raw reply must not slip past the filter for being text
            value = from_json(value)
    if isinstance(value, str):
        return encodable(str.__str__(value)), ()
    images: list[Image] = []

    def plain(unknown: Any) -> Any:
        if isinstance(unknown, Image):
            images.append(unknown)
            return f"[image {len(images)}]"
        if hasattr(unknown, "keys") and hasattr(unknown, "__getitem__"):  # database rows, mappings
            return dict(unknown)
        if hasattr(unknown, "tolist"):  # numpy
            return unknown.tolist()
        if hasattr(unknown, "__iter__") and hasattr(unknown, "__len__"):  # dict views, ranges, deques
            return list(unknown)
        raise ValueError(f"{type(unknown).__name__} has no JSON form")

    encoded = to_json(value, bytes_mode="base64", inf_nan_mode="strings", fallback=plain)
    text = (to_json(_keep(from_json(encoded), fields)) if fields else encoded).decode()
    if fields:
        return _renumber(text, images)
    return text, tuple(images)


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
        if (label := f'"[image {number}]"') in text:
            kept.append(image)
            text = text.replace(label, f'"[image {len(kept)}]"')
    return text, tuple(kept)
