"""How text and figures are put before a person, on a terminal, on a page or in a finding."""

import re
from collections.abc import Callable

# These count as printable, but show as nothing: fillers, joiners and variation selectors.
BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_NOT_ASCII = re.compile("[^ -~]")


def escaped(character: str) -> str:
    return character.encode("unicode_escape").decode()


def exact(text: str, spell: Callable[[str], str] = escaped, keep: str = "") -> str:
    """Spell out each character that cannot be seen, line breaks too, except for those to `keep`."""
    if _shows(text):
        return text
    return _NOT_ASCII.sub(lambda found: c if (c := found[0]) in keep or _shows(c) else spell(c), text)


def _shows(text: str) -> bool:
    return text.isprintable() and not BLANK.search(text)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    for unit, size, start in (("h", 3600, 7200), ("min", 60, 120), ("s", 1, 1)):
        if seconds >= start:
            return f"{seconds / size:.1f} {unit}"
    return f"{1000 * seconds:.0f} ms" if seconds >= 0.001 else "<1 ms"
