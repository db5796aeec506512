"""How text and figures are put before a person, on a terminal, on a page or in a finding."""

import re
from collections.abc import Callable

# These count as printable, but show as nothing: fillers, joiners and variation selectors.
BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_NOT_PRINTABLE_ASCII = re.compile("[^ -~]")


def escaped(character: str) -> str:
    """A character as Python writes it in a string literal, with a backslash if it needs one."""
    return character.encode("unicode_escape").decode()


def exact(text: str, spell: Callable[[str], str] = escaped, keep: str = "") -> str:
    """Spell out each character that cannot be seen, line breaks too, except for those to `keep`."""
    if _is_visible(text):
        return text

    def reveal(match: re.Match[str]) -> str:
        character = match[0]
        if character in keep or _is_visible(character):
            return character
        return spell(character)

    return _NOT_PRINTABLE_ASCII.sub(reveal, text)


def _is_visible(text: str) -> bool:
    return text.isprintable() and not BLANK.search(text)


def shortened(text: str, limit: int) -> str:
    """The text, cut to `limit` characters with an ellipsis if it is longer."""
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def counted(number: int, noun: str) -> str:
    """A number with its noun, such as "1 call" or "1,200 calls"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def duration(seconds: float) -> str:
    """A time in the unit that suits it, such as "40 ms", "90.0 s" or "2.5 h"."""
    if seconds >= 2 * 3600:
        return f"{seconds / 3600:.1f} h"
    if seconds >= 2 * 60:
        return f"{seconds / 60:.1f} min"
    if seconds >= 1:
        return f"{seconds:.1f} s"
    if seconds >= 0.001:
        return f"{1000 * seconds:.0f} ms"
    return "<1 ms"
