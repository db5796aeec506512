"""Keeps text from models and tools from acting on a terminal, or hiding on it."""

import json
import re
from typing import Any

# These count as printable, but show as nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def visible(text: str) -> str:
    """Prose, with its line breaks, tabs and emoji, but with control characters spelt out."""
    return _CONTROL.sub(lambda match: _escape(match[0]), text.replace("\r\n", "\n"))


def exact(text: str) -> str:
    """One line on which every character can be seen."""
    if not text.isprintable():
        text = "".join(character if character.isprintable() else _escape(character) for character in text)
    return _BLANK.sub(lambda match: _escape(match[0]), text)


def literal(value: Any) -> str:
    return exact(json.dumps(value, ensure_ascii=False))


def clipped(text: str, most: int) -> str:
    line = exact(" ".join(text[: 4 * most].split()))
    return line if len(line) <= most and len(text) <= 4 * most else f"{line[: most - 1]}…"


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def _escape(character: str) -> str:
    return character.encode("unicode_escape").decode()
