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
    return exact(json.dumps(value, ensure_ascii=False))


def clipped(text: str, most: int) -> str:
    return shortened(exact(" ".join(text[: 4 * most].split())) + "…" * (len(text) > 4 * most), most)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))
