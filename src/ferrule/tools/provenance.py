"""Tells whether a result holds free text, which an outsider could have written.

Numbers, booleans, dates, enum members and the field names of declared classes are not free text. The
encoded result is what is judged, so `fields` and custom serialisers are taken into account.
"""

import dataclasses
import re
from collections import deque
from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Any

from pydantic_core import to_json

_JSON_STRING = re.compile(r'"((?:[^"\\]++|\\.)*+)"')
# How dates, times, durations, decimals and UUIDs are spelt in JSON.
_NOT_WORDS = re.compile(
    r"[\d:.+\-TZE]{0,40}|-?P[\d.YMWDTHS]{2,40}|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|NaN|-?Infinity"
)


def holds_free_text(value: Any, encoded: str) -> bool:
    """Whether `encoded`, the text that `encode_result` made of `value`, holds any free text."""
    if isinstance(value, str):
        return bool(encoded) and not isinstance(value, Enum)
    declared: set[str] = set()
    origins = _strings(value)  # walked only as far as needed: most results show free text at once
    for match in _JSON_STRING.finditer(encoded):
        text = match[1]
        if text in declared or _NOT_WORDS.fullmatch(text):
            continue
        for found, is_declared in origins:
            if is_declared:
                declared.add(to_json(found).decode()[1:-1])
            if text in declared or found == text:
                break
        if text not in declared:
            return True
    return False


def _strings(value: Any) -> Iterator[tuple[str, bool]]:
    """Each string in a value, and whether it comes from a class declaration."""
    if isinstance(value, Enum):
        yield from ((text, True) for text, _ in _strings(value.value))
    elif isinstance(value, str):
        yield value, False
    elif isinstance(value, Mapping):
        for pair in value.items():
            yield from _strings(pair)
    elif isinstance(value, list | tuple | set | frozenset | deque):
        for item in value:
            yield from _strings(item)
    elif hasattr(type(value), "__pydantic_fields__"):
        for name, field in type(value).__pydantic_fields__.items():
            yield field.serialization_alias or name, True
            yield from _strings(getattr(value, name, None))
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield field.name, True
            yield from _strings(getattr(value, field.name, None))
