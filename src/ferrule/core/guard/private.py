"""Finds what looks private: by its shape in a call, or by its label in a result. Every search is linear."""

import re
from collections.abc import Iterator

from ferrule.core.guard.spotting import squashed

_YEAR = r"(?:19|20)\d\d"
_DATE_OR_AMOUNT = re.compile(
    rf"""(?<![A-Za-z\d])(?<!\d-)(?:
        {_YEAR}[-/._][01]?\d[-/._][0-3]?\d
        (?:[T\ ][0-2]\d:\d\d(?::\d\d(?:\.\d{{1,6}})?)?(?:Z|[+-]\d\d:?\d\d)?)?
      | {_YEAR}[01]\d[0-3]\d(?:[T_-][0-2]\d[0-5]\d(?:[0-5]\d)?)? | {_YEAR}[-/_][01]\d
      | [0-3]?\d[-/.][0-3]?\d[-/.](?:19|20)?\d\d | (?:[0-3]?\d(?:st|nd|rd|th)?|{_YEAR})[ /–-]{{1,3}}{_YEAR}
      | [0-2]?\d:\d\d(?::\d\d)?
      | \d{{1,3}}(?:,\d{{3}}){{1,3}}(?:\.\d\d?)? | \d{{1,6}}\.\d\d?
      | \d{{1,5}}0\ ?[-–]\ ?\d{{1,5}}0 | [1-9]\d{{0,2}}0{{3,9}}
    )(?![A-Za-z\d]|[-./,]\d)
    | (?<=[A-Za-z]){_YEAR}(?!\d)""",
    re.VERBOSE,
)
_WORD_WITH_DIGIT = r"[A-Za-z]*+\d[A-Za-z\d]*+"
_CODE = re.compile(rf"(?<![A-Za-z\d]){_WORD_WITH_DIGIT}(?:[ ._/-]{{1,3}}+{_WORD_WITH_DIGIT})*+")
_LABELLED = re.compile(
    r"""(?:pass(?:word|phrase|code|port)|secret|token|api[_\ ]?key|credentials?
        |(?<![a-z])(?:pin|ssn|cv[vc]|otp|dob)|card[_\ ]?number
        |(?:security|verification|access|door)[_\ ]code|date[_\ ]of[_\ ]birth|birth[_\ ]?date)
        (?:[_\ ]?(?:number|code|no|key))?\\?["']?\ ?(?::|=|\ is\b:?)\ ?
        (?:\\?["']([^"'\\\n]{3,200})|([^\s"'\\,;}]{3,200}))""",
    re.VERBOSE | re.IGNORECASE,
)
_NO_VALUE = {"null", "none", "true", "false", "str", "string"}


def codes(text: str) -> Iterator[str]:
    """What looks like the number of a passport, card, account or phone, or like a key or encoded data."""
    for match in _CODE.finditer(_DATE_OR_AMOUNT.sub(";", text)):
        code = squashed(match[0])
        digits = sum(map(str.isdigit, code))
        one_word = len(code) == len(match[0])
        if digits >= 6 or (one_word and len(code) >= 7 and digits >= (2 if len(code) >= 16 else 3)):
            yield match[0]


def labelled_values(text: str) -> Iterator[str]:
    """Values that the text itself calls a password, PIN, date of birth or the like."""
    for match in _LABELLED.finditer(text):
        value = match[1] or match[2].rstrip(".")
        in_a_sentence = not match[1] and value.isalpha() and " is" in match[0]  # "your password is expiring"
        if not in_a_sentence and value.lower() not in _NO_VALUE:
            yield value
