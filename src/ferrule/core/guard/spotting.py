"""Finds values in text: whole strings, and numbers with what they count. Every search is linear."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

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
# that neither o'brien@x.example nor x.example.test holds a shorter address.
_CJK = "\u2e80-\ua4cf\uac00-\ud7af\uff00-\uffef"  # scripts that put no space around an address
_OPENS = re.compile(r"""(?:^|[\s(\[{<,;"“‘«])['`*]{0,3}[#@]?\Z""")
_CLOSES = re.compile(r"""[\s,;")\]}>”»]|(?:['’]s)?[.:!?'’`*…]{0,5}(?:[\s,;")\]}>”»]|\Z)""")
_UNSPACED = re.compile(f"[{_CJK}]")


def leaves(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Every key and scalar in a JSON value, with the keys that lead to it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield keys, key
            yield from leaves(item, (*keys, key))
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, keys)
    else:
        yield keys, value


def as_number(value: Any) -> Decimal | None:
    """The value of a number, or of a string that is just one. "007" is a code instead."""
    if isinstance(value, bool) or not _NUMBER.fullmatch(text := str(value)):
        return None
    return Decimal(text.replace(",", "").replace("−", "-"))


def stands_whole(value: str, text: str) -> bool:
    """Whether `value` is in `text` as itself, and not as a part of a longer address, path or word."""
    is_email = _EMAIL.fullmatch(value) is not None
    if is_email or _PHRASE.fullmatch(value):  # whereas names, paths and passwords may differ by case alone
        value, text = value.lower(), ascii_lower(text)
    return any(map(str.isalnum, value)) and _is_in(value, text, after_colon=is_email)


def ascii_lower(text: str) -> str:
    """Only A to Z, so that every character keeps its place."""
    return text.encode(errors="replace").lower().decode()


def _is_in(value: str, text: str, after_colon: bool) -> bool:
    start = text.find(value)
    while start >= 0:
        end, before = start + len(value), text[max(0, start - 6) : start]
        opens = _OPENS.search(before if start <= 6 else f"x{before}") or (after_colon and before[-1:] == ":")
        if (opens or (value.isascii() and _UNSPACED.match(before[-1:]))) and (
            _CLOSES.match(text, end) or (value.isascii() and _UNSPACED.match(text, end))
        ):
            return True
        start = text.find(value, end)
    return False


def words_of(name: str) -> list[str]:
    """The words of a snake_case or camelCase name, in lower case and singular."""
    words = re.findall(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+", name)
    return [word.lower().removesuffix("s") or "s" for word in words]


def subject(tool: str, keys: tuple[str, ...]) -> frozenset[str]:
    """What a number under these keys is about: the nearest key's noun, or failing that the tool's nouns."""
    nouns = next(filter(None, map(_nouns, reversed(keys))), [])[-1:] or _nouns(tool)
    return _MONEY.union(nouns) if _MONEY.intersection(nouns) else frozenset(nouns)


def _nouns(name: str) -> list[str]:
    return [word for word in words_of(name) if not _NOT_NOUNS.fullmatch(word)]


def labelled_numbers(nouns: frozenset[str], text: str) -> Iterator[Decimal]:
    """Numbers that the text gives for these nouns: "order #13" for order, or "$50" for amount."""
    kind = r"(?:(?: with(?: the)?)?[ _-]?(?:id|number|no\.?))?(?: is)?"
    labels = [rf"\b{noun}s?{kind}[ :=#'\"]{{1,4}}" for noun in sorted(nouns)]
    if nouns & _MONEY:
        labels.append("[$€£¥] ?")
    if labels:
        for match in re.finditer(f"(?:{'|'.join(labels)}){_PROSE_NUMBER}", text, re.IGNORECASE):
            yield Decimal(match[1].replace(",", ""))


def squashed(text: str) -> str:
    """Only the letters and digits, so that spacing and case hide nothing."""
    return re.sub(r"[\W_]+", "", text).casefold()
