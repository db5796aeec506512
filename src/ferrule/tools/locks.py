"""Fills in a tool's lock templates, such as "account:{account}", from a call's values."""

from collections.abc import Container, Mapping
from decimal import Decimal
from enum import Enum
from itertools import product
from os.path import realpath
from pathlib import Path
from string import Formatter
from typing import Any

from ferrule.tools.validation import Invalid

MAX_LOCKS = 10_000


class LockTemplate:
    def __init__(self, template: str, parameters: Container[str]) -> None:
        self._pieces: list[tuple[str, list[str]]] = []
        for literal, path, style, conversion in Formatter().parse(template):
            steps = [] if path is None else path.replace("[", ".").replace("]", "").split(".")
            if style or conversion or (steps and steps[0] not in parameters):
                raise ValueError(f"the lock {template!r} must name parameters, as {{name}} or {{name.field}}")
            self._pieces.append((literal, steps))

    def names(self, values: Mapping[str, Any]) -> list[str]:
        """One name, or one for each element where a value is a list."""
        choices, count = [], 1
        for literal, steps in self._pieces:
            spellings = [_spell(value) for value in values_at(values, steps)] if steps else [""]
            choices.append([literal + spelling for spelling in spellings])
            count *= len(spellings)
        if count > MAX_LOCKS:
            raise Invalid(f"it would lock more than {MAX_LOCKS:,} resources; split it into smaller calls")
        return ["".join(choice) for choice in product(*choices)]


def values_at(value: Any, steps: list[str]) -> list[Any]:
    """The values at a dotted path, through any lists on the way."""
    if isinstance(value, list | tuple | set | frozenset):
        return [found for item in value for found in values_at(item, steps)]
    if not steps or value is None:
        return [value]
    inner = value.get(steps[0]) if isinstance(value, Mapping) else getattr(value, steps[0])
    return values_at(inner, steps[1:])


def _spell(value: Any) -> str:
    """Two spellings of one value must give one lock."""
    if isinstance(value, Enum):
        return _spell(value.value)
    if isinstance(value, Path):
        return realpath(value)
    if isinstance(value, float | Decimal):
        return f"{Decimal(str(value)).normalize():f}"
    return str(value)
