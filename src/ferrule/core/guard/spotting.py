"""Finds values in text: whole ones, links, and things that look private. Every search is linear."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

_NUMBER = re.compile(r"[-−]?\d[\d,]{0,60}(?:\.\d{1,30})?")
_EMAIL = re.compile(r"[\w.+'-]{1,64}@[\w.-]{1,255}", re.ASCII)
_CURRENCY = "$€£¥"
_MONEY_NAMES = {"amount", "price", "total", "cost", "sum"}
_GENERIC_NAMES = {"id", "ids", "no", "number", "to", "from", "new", "old", "of", "by"}

# What may stand next to a whole value. A quote or a full stop ends one only if a space follows, so
# that neither o'brien@x.example nor x.example.test holds a shorter address.
_CJK = "\u2e80-\ua4cf\uac00-\ud7af\uff00-\uffef"  # scripts that put no space around an address
_OPENS = re.compile(r"""(?:^|[\s(\[{<,;"“‘«])['`*]{0,3}\Z""")
_CLOSES = re.compile(r"""[\s,;")\]}>”»]|(?:['’]s)?[.:!?'’`*…]{0,5}(?:[\s,;")\]}>”»]|\Z)""")
_UNSPACED = re.compile(f"[{_CJK}]")

_HOST = r"(?:[\w-]{1,63}\.){1,12}"
_COMMON_ENDINGS = (
    "com|net|org|edu|gov|io|co|ai|dev|me|ly|to|gg|tv|info|biz|xyz|top|site|online|link|test|example"
)
_COUNTRIES = "uk|us|de|fr|nl|eu|ru|cn|jp|br|au|ca|ch|it|es|se|tk"
_LINK = re.compile(
    rf"""(?<![\w.@/-])(?:
        (?:mailto|javascript|tel|sms):\S | data:[\w/+-]{{0,40}}[;,] | (?:https?|ftp|file):\S | www\.\w
      | (?://|\\\\)(?:{_HOST}\w|\[)
      | (?:{_HOST}[a-z]{{2,24}}|localhost|\d{{1,3}}(?:\.\d{{1,3}}){{3}})(?::\d{{1,5}})?(?:/|\?\S)
      | {_HOST}(?:{_COMMON_ENDINGS}|{_COUNTRIES})(?![\w@(-]|\.\w)
    )[^\s<>"]*
    | [a-z]{{1,12}}://[^\s<>"]+""",
    re.VERBOSE | re.IGNORECASE,
)

_DATE_OR_AMOUNT = re.compile(
    r"""(?<![\w-])(?:
        (?:19|20)\d\d[-/.][01]?\d[-/.][0-3]?\d
        (?:[T\ ][0-2]\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(?:Z|[+-]\d\d:?\d\d)?)?
      | [0-3]?\d[-/.][0-3]?\d[-/.](?:19|20)?\d\d | (?:19|20)\d\d\ ?[-–]\ ?(?:19|20)\d\d
      | [0-2]?\d:\d\d(?::\d\d)? | \d{1,3}(?:,\d{3}){1,3}(?:\.\d\d?)? | \d{1,6}\.\d\d?
    )(?![\w]|[-./,]\d)""",
    re.VERBOSE,
)
_CODE = re.compile(r"(?<![^\W_])(?:[^\W_]*\d[^\W_]*+(?:[ ._/-]{1,3}(?=[^\W_]*\d))?)++")
_PRIVATE_FIELD = re.compile(
    r"""(?:pass(?:word|phrase|code|port)|secret|token|api[_\ ]?key|credentials?
        |(?<![a-z])(?:pin|ssn|cv[vc]|otp|dob)
        |(?:security|verification|access|door)[_\ ]code|date[_\ ]of[_\ ]birth|birth[_\ ]?date)
        (?:[_\ ]?(?:number|code|no))?\\?["']?\ ?(?::|=|\ is\b:?)\ ?
        (?:\\?["']([^"'\\\n]{3,200})|([^\s"'\\,;}]{3,200}))""",
    re.VERBOSE | re.IGNORECASE,
)


def leaves(value: Any) -> Iterator[Any]:
    """Every key and scalar in a JSON value."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from leaves(item)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def as_number(value: Any) -> Decimal | None:
    """The value of a number, or of a string that is just one. Leading zeros make it a code instead."""
    if isinstance(value, bool) or not _NUMBER.fullmatch(text := str(value)) or re.match(r"0\d", text):
        return None
    return Decimal(text.replace(",", "").replace("−", "-")) if "," not in text or "." in text else None


def stands_whole(value: str, text: str) -> bool:
    """Whether `value` is in `text` as itself, and not as a part of a longer address, path or word."""
    if not any(character.isalnum() for character in value):
        return False
    is_email = _EMAIL.fullmatch(value) is not None
    for match in re.finditer(re.escape(value), text, re.IGNORECASE | re.ASCII if is_email else 0):
        start, end = match.span()
        before = text[max(0, start - 5) : start]
        opens = _OPENS.search(before if start <= 5 else f"x{before}") or (is_email and before.endswith(":"))
        if not (opens or (value.isascii() and _UNSPACED.match(before[-1:]))):
            continue
        if _CLOSES.match(text, end) or (value.isascii() and _UNSPACED.match(text, end)):
            return True
    return False


def labelled_numbers(parameter: str, text: str) -> Iterator[Decimal]:
    """Numbers that the text gives for this parameter: "order #13" for order_id, or "$50" for amount."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+", parameter)]
    names = [word.removesuffix("s") for word in words if word not in _GENERIC_NAMES] or words
    labels = [rf"\b{name}s?(?:[ _-]?(?:id|number|no\.?))?(?: is)?[ :=#'\"]{{1,4}}" for name in names]
    if _MONEY_NAMES.intersection(words):
        labels.append(f"[{_CURRENCY}] ?")
    if labels:
        number = r"(\d{1,3}(?:,\d{3})+(?:\.\d+)?|[1-9]\d{0,40}(?:\.\d+)?|0(?:\.\d+)?)(?![\w%]|[-.,:/]\d)"
        for match in re.finditer(f"(?:{'|'.join(labels)}){number}", text, re.IGNORECASE):
            yield Decimal(match[1].replace(",", ""))


def links(text: str) -> list[str]:
    """Whatever a browser, mail reader or chat program might follow."""
    return [_trimmed(match[0]) for match in _LINK.finditer(text)]


def _trimmed(link: str) -> str:
    link = link.rstrip(".,;:!?'*`]}”’»")
    return link.rstrip(").,;:!?'*`]") if link.count(")") > link.count("(") else link


def codes(text: str) -> Iterator[str]:
    """What looks like the number of a passport, card, account or phone, or like a key or encoded data."""
    for match in _CODE.finditer(_DATE_OR_AMOUNT.sub(";", text)):
        code = squashed(match[0])
        digits = sum(character.isdigit() for character in code)
        one_word = len(code) == len(match[0])
        if digits >= 6 or (one_word and (len(code) >= 16 or (len(code) >= 7 and digits >= 3))):
            yield match[0]


def private_values(text: str) -> Iterator[str]:
    """Values that the text itself calls a password, PIN, date of birth or the like."""
    for match in _PRIVATE_FIELD.finditer(text):
        value = match[1] or match[2].rstrip(".")
        if match[1] or not value.isalpha() or " is" not in match[0]:  # not "your password is expiring"
            yield value


def squashed(text: str) -> str:
    """Only the letters and digits, so that spacing and case hide nothing."""
    return re.sub(r"[\W_]+", "", text).casefold()
