"""Finds what looks private: by its shape in a call, or by its label in a result. Every search is linear."""

import re
from collections.abc import Iterator

from ferrule.core.guard.text_matching import DISTINCTIVE_LENGTH, ascii_lower, letters_and_digits, stands_whole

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
        (?:\\?["'](?P<quoted>[^"'\\\n]{3,200})|(?P<bare>[^\s"'\\,;}]{3,200}))""",
    re.VERBOSE,
)
_NO_VALUE = {"null", "none", "true", "false", "str", "string"}


def codes(text: str) -> Iterator[str]:
    """What looks like the number of a passport, card, account or phone, or like a key or encoded data."""
    for match in _CODE.finditer(_DATE_OR_AMOUNT.sub(";", text)):
        if _looks_private(match[0]):
            yield match[0]


def _looks_private(code: str) -> bool:
    compact = letters_and_digits(code)
    digits = len([character for character in compact if character.isdigit()])
    if digits >= 6:
        return True
    if len(compact) != len(code):  # several words
        return False
    if len(compact) >= 16:
        return digits >= 2
    return len(compact) >= 7 and digits >= 3


def labelled_values(text: str) -> Iterator[str]:
    """Values that the text itself calls a password, PIN, date of birth or the like."""
    for match in _LABELLED.finditer(ascii_lower(text)):
        # The value is cut from the original text, which has its case.
        if match["quoted"]:
            value = text[match.start("quoted") : match.end("quoted")]
        else:
            value = text[match.start("bare") : match.end("bare")].rstrip(".")
            if value.isalpha() and " is" in text[match.start() : match.end()]:
                continue  # a sentence, such as "your password is expiring"
        if value.lower() not in _NO_VALUE:
            yield value


class KnownValues:
    """Private values, filed by how they begin, so that a search takes no longer as they add up."""

    def __init__(self) -> None:
        self._by_prefix: dict[str, dict[str, str]] = {}  # each value with its compact form
        self._prefix_lengths: set[int] = set()

    def add(self, value: str) -> None:
        """File a value. Adding it again changes nothing."""
        compact = letters_and_digits(value)
        prefix = compact[:DISTINCTIVE_LENGTH]
        self._by_prefix.setdefault(prefix, {})[value] = compact
        self._prefix_lengths.add(len(prefix))

    def found_in(self, text: str) -> Iterator[str]:
        """The values that are in the text. A short one must stand whole, and a long one may be respaced."""
        if not self._by_prefix:
            return
        compact_text = letters_and_digits(text)
        for prefix in sorted(self._prefixes_in(compact_text)):
            for value, compact in self._by_prefix[prefix].items():
                if compact not in compact_text:
                    continue
                if len(compact) >= DISTINCTIVE_LENGTH or stands_whole(value, text):
                    yield value

    def _prefixes_in(self, compact_text: str) -> set[str]:
        found: set[str] = set()
        for length in self._prefix_lengths:
            pieces = (compact_text[start : start + length] for start in range(len(compact_text)))
            found.update(piece for piece in pieces if piece in self._by_prefix)
        return found
