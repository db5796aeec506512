"""Finds what looks private: by its shape in a call, or by its label in a result. Every search is linear."""

import re
from collections.abc import Iterator

from ferrule.core.guard.spotting import ascii_lower, squashed, stands_whole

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
# For text in lower case. Each branch begins with a letter, which lets the search skip ahead.
_LABELLED = re.compile(
    r"""(?:pass(?:word|phrase|code|port)|secret|token|api[_\ ]?key|credentials?
        |pin(?<![a-z]...)|ssn(?<![a-z]...)|cv[vc](?<![a-z]...)|otp(?<![a-z]...)|dob(?<![a-z]...)
        |security[_\ ]code|verification[_\ ]code|access[_\ ]code|door[_\ ]code
        |card[_\ ]?number|date[_\ ]of[_\ ]birth|birth[_\ ]?date)
        (?:[_\ ]?(?:number|code|no|key))?\\?["']?\ ?(?::|=|\ is\b:?)\ ?
        (?:\\?["']([^"'\\\n]{3,200})|([^\s"'\\,;}]{3,200}))""",
    re.VERBOSE,
)
_DISTINCTIVE = 6  # letters and digits, from which on a value is not found inside other text by chance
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
    for match in _LABELLED.finditer(ascii_lower(text)):
        value = text[slice(*match.span(1))] if match[1] else text[slice(*match.span(2))].rstrip(".")
        # As in "your password is expiring".
        in_a_sentence = not match[1] and value.isalpha() and " is" in text[match.start() : match.end()]
        if not in_a_sentence and value.lower() not in _NO_VALUE:
            yield value


class KnownValues:
    """Private values, filed by how they begin, so that a search takes no longer as they add up."""

    def __init__(self) -> None:
        self._by_start: dict[str, dict[str, str]] = {}
        self._sizes: set[int] = set()

    def add(self, value: str) -> None:
        plain = squashed(value)
        self._by_start.setdefault(plain[:_DISTINCTIVE], {})[value] = plain
        self._sizes.add(min(len(plain), _DISTINCTIVE))

    def found_in(self, text: str) -> Iterator[str]:
        plain = squashed(text) if self._by_start else ""
        pieces = (plain[at : at + size] for size in self._sizes for at in range(len(plain)))
        for start in sorted(set(filter(self._by_start.__contains__, pieces))):
            for value, whole in self._by_start[start].items():
                if whole in plain and (len(whole) >= _DISTINCTIVE or stands_whole(value, text)):
                    yield value
