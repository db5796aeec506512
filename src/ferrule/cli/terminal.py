"""Keeps text from models and tools from acting on a terminal, or hiding on it."""

import json
import re
from typing import Any

from ferrule.quality.display import escaped, exact, shortened

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def visible(text: str) -> str:
    """Prose, with its line breaks, tabs and emoji, but with control characters spelt out."""
    return _CONTROL.sub(lambda match: escaped(match[0]), text.replace("\r\n", "\n"))


def literal(value: Any) -> str:
    """A value as one line of JSON, in which nothing is invisible."""
    return exact(json.dumps(value, ensure_ascii=False))


def clipped(text: str, limit: int) -> str:
    """The start of a text, as one line of at most `limit` characters in which nothing is invisible."""
    start = text[: 4 * limit]  # leaves room for blank space, without going through a huge text
    line = exact(" ".join(start.split()))
    if len(start) < len(text):
        line += "…"
    return shortened(line, limit)


def print_json(value: Any) -> None:
    """Print a value on stdout as indented JSON, in ASCII."""
    print(json.dumps(value, indent=2))
