"""When two spellings are one value, and when a value stands whole in a text. Every search is linear."""

import re
import unicodedata
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

from ferrule.identifiers import split_words
from ferrule.patterns import pattern

DISTINCTIVE_LENGTH = 6  # letters and digits, from which on a value is not found inside other text by chance
EMAIL = pattern(r"[\w.+'-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){0,8}")

_NUMBER = pattern(r"-?(?:0|[1-9]\d{0,60})(?:\.\d{1,30})?", re.ASCII)
_PHRASE = pattern(r"[A-Za-z][a-z]*+(?: [A-Za-z][a-z]*+)++")
_IBAN = pattern(r"[A-Za-z]{2}\d\d(?: ?[A-Za-z\d]){11,30}")
_WEB_LINK = pattern(r"(?:(https?)://)?([\w-]+(?:\.[\w-]+)+(?::\d+)?)(/.*|)", re.IGNORECASE | re.ASCII)
_THIS_FOLDER = pattern(r"\A\./(?=[^/])")
_INSTANT = pattern(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d")

# What may stand next to a whole value. A quote or a full stop ends one only if a space follows, so
# that neither o'brien@x.example nor x.example.test contains a shorter address.
_CJK = "\u2e80-\ua4cf\uac00-\ud7af\uff00-\uffef"  # scripts that put no space around a word
_OPENS = pattern(r"""(?:^|[\s(\[{<,;"“‘«])['`*]{0,3}[#@$€£¥]?\Z""")
_CLOSES = pattern(r"""[\s,;")\]}>”»]|(?:['’]s)?[.:!?'’`*…]{0,5}(?:[\s,;")\]}>”»]|\Z)""")
_UNSPACED = pattern(f"[{_CJK}]")
_OPENING_LENGTH = 6  # more than `_OPENS` can match


def canonical(value: Any) -> str:
    """One spelling for a scalar: 13 and "13" are alike, and so are an address and its upper case."""
    if isinstance(value, bool) or value is None:
        return f"\0{value}"
    if isinstance(value, int | float):
        return f"{Decimal(str(value)).normalize():f}" if abs(value) < 10**25 else str(value)
    text = unicodedata.normalize("NFC", str(value))
    if len(text) > 320:
        return text
    if EMAIL.fullmatch(text) or _PHRASE.fullmatch(text):  # whereas paths and passwords may differ by case
        return ascii_lower(text)
    if _IBAN.fullmatch(text) and sum(map(str.isdigit, text)) >= 10:
        return text.replace(" ", "").upper()
    if _INSTANT.match(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text).isoformat()
    return _THIS_FOLDER.sub("", text)


def same_value(planned: Any, actual: Any) -> bool:
    """Whether two JSON values differ by no more than spelling."""
    if isinstance(planned, dict) and isinstance(actual, dict):
        return planned.keys() == actual.keys() and all(
            same_value(planned[key], actual[key]) for key in planned
        )
    if isinstance(planned, list) and isinstance(actual, list):
        return len(planned) == len(actual) and all(map(same_value, planned, actual))
    if isinstance(planned, dict | list) or isinstance(actual, dict | list):
        return False
    if isinstance(planned, str) and isinstance(actual, str):
        return canonical(planned) == canonical(actual) or actual in _spellings_of_link(planned)
    return canonical(_as_number(planned)) == canonical(_as_number(actual))


def _as_number(value: Any) -> Any:
    """Only beside a real number is "1.50" the same as 1.5. Two strings may be versions."""
    if isinstance(value, str) and _NUMBER.fullmatch(value) and "." in value:
        return value.rstrip("0").rstrip(".")
    return value


def _spellings_of_link(link: str) -> set[str]:
    """A link that has no scheme may be given one, and a bare site its last slash."""
    match = _WEB_LINK.fullmatch(link)
    if match is None:
        return set()
    scheme, host, rest = match.groups()
    starts = [f"{scheme.lower()}://"] if scheme else ["http://", "https://"]
    ends = ["", "/"] if rest in ("", "/") else [rest]
    return {f"{start}{host.lower()}{end}" for start in starts for end in ends}


def stands_whole(value: str, text: str) -> bool:
    """Whether `value` is in `text` as itself, and not as a part of a longer address, path or word."""
    if not any(character.isalnum() for character in value):
        return False
    is_email = EMAIL.fullmatch(value) is not None
    if is_email or _PHRASE.fullmatch(value):
        value = ascii_lower(value)
        text = ascii_lower(text)
    start = text.find(value)
    while start >= 0:
        end = start + len(value)
        if _may_start_at(text, start, is_email) and (_CLOSES.match(text, end) or _UNSPACED.match(text, end)):
            return True
        start = text.find(value, end)
    return False


def link_stands_whole(link: str, text: str) -> bool:
    """As `stands_whole`, but the text may leave out the link's scheme, or a bare site's last slash."""
    spellings = {link}
    if match := _WEB_LINK.fullmatch(link):
        scheme, host, rest = match.groups()
        starts = ["", f"{scheme}://"] if scheme else ["", "https://", "http://"]
        ends = ["", "/"] if rest in ("", "/") else [rest]
        spellings.update(f"{start}{host}{end}" for start in starts for end in ends)
    return any(stands_whole(spelling, text) for spelling in spellings)


def _may_start_at(text: str, start: int, is_email: bool) -> bool:
    before = text[max(0, start - _OPENING_LENGTH) : start]
    if start > _OPENING_LENGTH:
        before = "x" + before  # so that the cut is not taken for the start of the text
    if _OPENS.search(before) or (is_email and before.endswith(":")):
        return True
    return _UNSPACED.match(before[-1:]) is not None


def is_unspaced(text: str) -> bool:
    """Whether the text has characters of a script that puts no space between words."""
    return _UNSPACED.search(text) is not None


def words_in(text: str) -> list[str]:
    """The runs of letters and digits, in lower case."""
    return re.findall(r"[^\W_]+", text.casefold())


def ascii_lower(text: str) -> str:
    """The text with only A to Z in lower case, so that every character keeps its place."""
    return text.encode(errors="replace").lower().decode()


def letters_and_digits(text: str) -> str:
    """The text's compact form, in which spacing, punctuation and case hide nothing."""
    return re.sub(r"[\W_]+", "", text).casefold()


def singular_words(name: str) -> list[str]:
    """The English words of an identifier, in lower case and without a plural's s."""
    words = []
    for word in split_words(name):
        if word == "s":
            words.append(word)
        elif word.isascii() and word.isalpha():
            words.append(word.removesuffix("s"))
    return words
