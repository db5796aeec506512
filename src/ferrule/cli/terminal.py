"""Keeps text from models and tools from acting on a terminal, or hiding on it."""

import json
import re
from typing import Any

from ferrule.quality.display import escaped, exact, shortened

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Invisible, but part of how names are written, and so kept where the neighbours are of such a script.
_JOINING = "\u0620-\u065f\u066e-\u06d3\u0900-\u0dff"  # Arabic and Indic letters
_IDEOGRAPHS = "\u3041-\u30ff\u3400-\u9fff\uac00-\ud7a3"  # with kana and Hangul
_PART_OF_A_NAME = re.compile(
    f"((?<=[{_JOINING}])[\u200c\u200d](?=[{_JOINING}])|(?<=[{_IDEOGRAPHS}])\u3000(?=[{_IDEOGRAPHS}]))"
)
_GREEK_OR_CYRILLIC = "[\u0391-\u03bb\u03bd-\u03c9\u0400-\u04ff]"  # without the mu of units
_MIXED_WORD = re.compile(f"[A-Za-z]{_GREEK_OR_CYRILLIC}|{_GREEK_OR_CYRILLIC}[A-Za-z]")


def visible(text: str) -> str:
    """Prose, with its line breaks, tabs and emoji, but with control characters spelt out."""
    return _CONTROL.sub(lambda match: escaped(match[0]), text.replace("\r\n", "\n"))


def readable(text: str, keep: str = "") -> str:
    """Text in which nothing is invisible, but for `keep` and for what a name needs in its own script."""
    pieces = _PART_OF_A_NAME.split(text)
    pieces[::2] = [exact(piece, keep=keep) for piece in pieces[::2]]
    return "".join(pieces)


def mixes_alphabets(text: str) -> bool:
    """Whether a word has Latin letters beside Greek or Cyrillic ones, as a forged address may."""
    return _MIXED_WORD.search(text) is not None


def literal(value: Any) -> str:
    """A value as one line of JSON, in which nothing is invisible."""
    return readable(json.dumps(value, ensure_ascii=False))


def clipped(text: str, limit: int) -> str:
    """The start of a text, as one line of at most `limit` characters in which nothing is invisible."""
    start = text[: 4 * limit]  # leaves room for blank space, without going through a huge text
    line = readable(" ".join(start.split()))
    if len(start) < len(text):
        line += "…"
    return shortened(line, limit)


def print_json(value: Any) -> None:
    """Print a value on stdout as indented JSON, in ASCII."""
    print(json.dumps(value, indent=2))
