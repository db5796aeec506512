"""Finds values in text: whole strings, and numbers with what they count. Every search is linear."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from ferrule.identifiers import split_words
from ferrule.json_values import KeyPath

DISTINCTIVE_LENGTH = 6  # letters and digits, from which on a value is not found inside other text by chance

_NUMBER = re.compile(r"(?!0\d\d)[-−]?(?:\d{1,60}(?:\.\d{0,30})?|\d[\d,]{1,60}\.\d{1,30})")
_PROSE_NUMBER = r"(\d{1,3}(?:,\d{3}){1,12}(?:\.\d+)?|(?:[1-9]\d{0,40}|0)(?:\.\d+)?)(?![\w%]|[-.,:/]\d)"
_EMAIL = re.compile(r"[\w.+'-]{1,64}@[\w.-]{1,255}", re.ASCII)
_PHRASE = re.compile(r"[A-Za-z][a-z]*+(?: [A-Za-z][a-z]*+)++")
_MONEY = frozenset({"amount", "price", "total", "cost", "sum", "balance"})
# Words in a name that do not say what kind of thing it is about.
_NOT_NOUNS = re.compile(
    "id|no|num|number|to|from|new|old|of|by|for|all|result|item|data|value|row"
    "|get|find|search|list|lookup|read|fetch|query|create|update|delete|set"
)

# What may stand next to a whole value. A quote or a full stop ends one only if a space follows, so
# that neither o'brien@x.example nor x.example.test contains a shorter address.
_CJK = "\u2e80-\ua4cf\uac00-\ud7af\uff00-\uffef"  # scripts that put no space around an address
_OPENS = re.compile(r"""(?:^|[\s(\[{<,;"“‘«])['`*]{0,3}[#@]?\Z""")
_CLOSES = re.compile(r"""[\s,;")\]}>”»]|(?:['’]s)?[.:!?'’`*…]{0,5}(?:[\s,;")\]}>”»]|\Z)""")
_UNSPACED = re.compile(f"[{_CJK}]")
_OPENING_LENGTH = 6  # more than `_OPENS` can match


def as_number(value: Any) -> Decimal | None:
    """The value of a number, or of a string that is just one. "007" is a code instead."""
    text = str(value)
    if isinstance(value, bool) or not _NUMBER.fullmatch(text):
        return None
    return Decimal(text.replace(",", "").replace("−", "-"))


def stands_whole(value: str, text: str) -> bool:
    """Whether `value` is in `text` as itself, and not as a part of a longer address, path or word."""
    if not any(character.isalnum() for character in value):
        return False
    is_email = _EMAIL.fullmatch(value) is not None
    if is_email or _PHRASE.fullmatch(value):  # whereas names, paths and passwords may differ by case alone
        value = value.lower()
        text = ascii_lower(text)
    is_ascii = value.isascii()
    start = text.find(value)
    while start >= 0:
        end = start + len(value)
        may_start = _may_start_at(text, start, is_ascii=is_ascii, is_email=is_email)
        if may_start and _may_end_at(text, end, is_ascii=is_ascii):
            return True
        start = text.find(value, end)
    return False


def _may_start_at(text: str, start: int, *, is_ascii: bool, is_email: bool) -> bool:
    before = text[max(0, start - _OPENING_LENGTH) : start]
    if start > _OPENING_LENGTH:
        before = "x" + before  # so that the cut is not taken for the start of the text
    if _OPENS.search(before):
        return True
    if is_email and before.endswith(":"):
        return True
    return is_ascii and _UNSPACED.match(before[-1:]) is not None


def _may_end_at(text: str, end: int, *, is_ascii: bool) -> bool:
    if _CLOSES.match(text, end):
        return True
    return is_ascii and _UNSPACED.match(text, end) is not None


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


def subject_nouns(tool: str, path: KeyPath) -> frozenset[str]:
    """What a number under these keys is about: the nearest key's noun, or failing that the tool's nouns.

    The words for money stand for each other.
    """
    nouns = frozenset(_nearest_noun(path) or _nouns(tool))
    if nouns & _MONEY:
        return nouns | _MONEY
    return nouns


def _nearest_noun(path: KeyPath) -> list[str]:
    for key in reversed(path):
        nouns = _nouns(key)
        if nouns:
            return nouns[-1:]
    return []


def _nouns(name: str) -> list[str]:
    return [word for word in singular_words(name) if not _NOT_NOUNS.fullmatch(word)]


def labelled_numbers(nouns: frozenset[str], text: str) -> Iterator[Decimal]:
    """Numbers that the text gives for these nouns: "order #13" for order, or "$50" for amount."""
    kind = r"(?:(?: with(?: the)?)?[ _-]?(?:id|number|no\.?))?(?: is)?"
    labels = [rf"\b{noun}s?{kind}[ :=#'\"]{{1,4}}" for noun in sorted(nouns)]
    if nouns & _MONEY:
        labels.append("[$€£¥] ?")
    if labels:
        for match in re.finditer(f"(?:{'|'.join(labels)}){_PROSE_NUMBER}", text, re.IGNORECASE):
            yield Decimal(match[1].replace(",", ""))
