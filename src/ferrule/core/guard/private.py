"""Finds what looks private: by its shape in a call, or by its label in a result. Every search is linear.

A long code counts as private unless something says that it is a mere reference, such as the number of an
order or the hash of a commit: its own form, or the word before it, in the call or where it was read.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ferrule.core.guard.spelling import DISTINCTIVE_LENGTH, ascii_lower, letters_and_digits, stands_whole
from ferrule.patterns import pattern

_YEAR = r"(?:19|20)\d\d"
_DATE_OR_AMOUNT = pattern(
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
_CODE = pattern(rf"(?<![A-Za-z\d]){_WORD_WITH_DIGIT}(?:[ ._/-]{{1,3}}+{_WORD_WITH_DIGIT})*+")
# For text in lower case. Each branch begins with a letter, which lets the search skip ahead.
_LABELLED = pattern(
    r"""(?:pass(?:word|phrase|code|port)|secret|token|api[_\ ]?key|credentials?
        |pin(?<![a-z]...)|ssn(?<![a-z]...)|cv[vc](?<![a-z]...)|otp(?<![a-z]...)|dob(?<![a-z]...)
        |security[_\ ]code|verification[_\ ]code|access[_\ ]code|door[_\ ]code
        |(?:login|log-in|sign-?in|auth|authentication|reset|recovery|backup|2fa|mfa|one-time)[_\ ]code
        |social[_\ ]security|tax[_\ ]?id|national[_\ ]?id|id[_\ ]?number|licen[cs]e[_\ ]?(?:number|no)
        |account[_\ ]?number|routing[_\ ]?number
        |card[_\ ]?number|date[_\ ]of[_\ ]birth|birth[_\ ]?date)
        (?:[_\ ]?(?:number|code|no|key))?\\?["']?\ ?(?::|=|\ is\b:?)\ ?
        (?:\\?["'](?P<quoted>[^"'\\\n]{3,200})|(?P<bare>[^\s"'\\,;}]{3,200}))""",
    re.VERBOSE,
)
_NO_VALUE = {"null", "none", "true", "false", "str", "string"}


# A short number is a secret only by the words around it, which come in many orders and languages.
_ABOUT_A_CODE = pattern(
    r"code|otp|passcode|2fa|verif|sign[ -]?in|log[ -]?in|one-time|c[oó]dig|codice|kod|код|验证码|認証|인증"
)
_OTHER_CODE = pattern(
    r"(?:zip|post|postal|area|country|promo|discount|coupon|error|exit|status|return|product|source)"
    r"[_ -]?code"
)
_SHORT_CODE = pattern(r"(?<![A-Za-z\d.,:/#$€£-])(?:\d{3}[ -]\d{3}|\d{4,8})(?![A-Za-z\d]|[-./,:]\d)")
_CODE_WINDOW = 40  # characters

_REFERENCE_WORD = pattern(
    r"(?:(?<![a-z])(?:order|ticket|invoice|case|issue|booking|reservation|confirmation|tracking|shipment|parcel"
    r"|receipt|refund|transaction|commit|revision|sha|build|version|release|job|request|sku|item|product|part"
    r"|flight|ref|reference|rma|po|pr|id)s?(?:[_ -]?(?:id|number|no|num|hash|code))?(?![a-z])|#)"
    r"""(?:[ \\"':=.#`-]|is\b){0,6}(?:[a-z]{1,5}[-_])?\Z"""
)
_PREFIXED = pattern(r"(?<![A-Za-z\d])[A-Z]{2,6}-\Z")
_COMMIT = pattern(r"(?=\d*[a-f])(?:[\da-f]{7,12}|[\da-f]{40})")
_UUID = pattern(r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}", re.IGNORECASE)
_IBAN = pattern(r"[a-z]{2}\d\d[a-z\d]{11,30}")
_NATIONAL_ID = pattern(r"\d{3}-\d\d-\d{4}")
_KEY = pattern(
    r"(?<![A-Za-z\d])(?:(?:sk|pk|rk|gsk|xai|hf|gh[opsu]|github_pat|glpat|xox[abprs]|whsec|npm)[-_][\w-]{10,200}"
    r"|(?:AKIA|ASIA)[A-Z\d]{16}|AIza[\w-]{30,60}|eyJ[\w-]{8,500}\.[\w-]{8,2000}"
    r"|-----BEGIN [A-Z ]{0,30}PRIVATE)"
)
_LABEL_WINDOW = 40  # characters


class Code(NamedTuple):
    """A long code in a text. `is_reference` says that its form or its label makes it a harmless one."""

    text: str
    is_reference: bool


def codes(text: str) -> Iterator[Code]:
    """What looks like the number of a passport, card, account or phone, or like a key or encoded data."""
    for key in _KEY.finditer(text):
        yield Code(key[0], is_reference=False)
    text = _DATE_OR_AMOUNT.sub(";", _UUID.sub(";", text))
    for match in _CODE.finditer(text):
        if _looks_private(match[0]):
            before = text[max(0, match.start() - _LABEL_WINDOW) : match.start()]
            yield Code(match[0], _is_reference(match[0], before))


def accounts(text: str) -> Iterator[str]:
    """What money or a message could be sent to: the number of an account, a card or a phone, or a wallet."""
    for code in codes(text):
        compact = letters_and_digits(code.text)
        if sum(map(str.isdigit, compact)) >= 8 or len(compact) >= 16:
            yield code.text


def is_credential(code: str) -> bool:
    """Whether the code is a key, or the number of a card or a person, which no label makes harmless."""
    return bool(_KEY.match(code) or _NATIONAL_ID.fullmatch(code)) or _is_card(letters_and_digits(code))


def may_be_encoded(code: str) -> bool:
    """Whether the code is long enough to hold a secret, and spelt as base64 or hex is. No commit hash is."""
    is_long = len(letters_and_digits(code)) >= 16
    return is_long and code != code.upper() and not _COMMIT.fullmatch(code)


def _is_reference(code: str, before: str) -> bool:
    compact = letters_and_digits(code)
    if _IBAN.fullmatch(compact) and not _COMMIT.fullmatch(code):
        return False
    return bool(_COMMIT.fullmatch(code) or _PREFIXED.search(before) or _REFERENCE_WORD.search(before.lower()))


def _is_card(digits: str) -> bool:
    """By its length, its issuer's first digit and the Luhn check."""
    if not (digits.isascii() and digits.isdigit() and 14 <= len(digits) <= 16 and digits[0] in "3456"):
        return False
    doubled = (int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(digits)))
    return sum(value // 10 + value % 10 for value in doubled) % 10 == 0


def _looks_private(code: str) -> bool:
    compact = letters_and_digits(code)
    digits = len([character for character in compact if character.isdigit()])
    if digits == len(compact) < len(code):  # short groups of digits are a postcode or the like
        return digits >= 8 or len(code.split()) > 2
    if digits >= 6:
        return True
    if len(compact) != len(code):  # several words
        return False
    if len(compact) >= 16:
        return digits >= 2
    return len(compact) >= 7 and digits >= 3


def _labelled_values(text: str) -> Iterator[str]:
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


def _one_time_codes(text: str) -> Iterator[str]:
    """Short numbers close to a word about codes or signing in."""
    lower = _OTHER_CODE.sub(lambda other: " " * len(other[0]), ascii_lower(text))
    searched = 0
    for word in _ABOUT_A_CODE.finditer(lower):
        start = max(searched, word.start() - _CODE_WINDOW)
        searched = word.end() + _CODE_WINDOW
        # The search reaches past the window, so that a number which begins in it is seen whole.
        for number in _SHORT_CODE.finditer(lower, start, searched + 12):
            before = lower[max(0, number.start() - _LABEL_WINDOW) : number.start()]
            is_year = re.fullmatch(_YEAR, number[0])
            if number.start() < searched and not is_year and not _REFERENCE_WORD.search(before):
                yield number[0]


class Labels:
    """What results have said of their own values."""

    def __init__(self) -> None:
        self._private = _KnownValues()
        self._unread: list[str] = []  # references are looked for only when a code needs an excuse
        self._references: set[str] = set()

    def read(self, text: str) -> None:
        """Take in a result."""
        for value in (*_labelled_values(text), *_one_time_codes(text)):
            self.add_private(value)
        self._unread.append(text)

    def add_private(self, value: str) -> None:
        """Take in a value that its tool declares private."""
        if letters_and_digits(value):
            self._private.add(value)

    @property
    def private_values(self) -> list[str]:
        """Every private value so far."""
        return list(self._private)

    def private_in(self, text: str) -> Iterator[str]:
        """The private values that the text holds."""
        return self._private.found_in(text)

    def is_reference(self, code: str) -> bool:
        """Whether some result gave this code as the number of an order, a ticket or the like."""
        while self._unread:
            found = codes(self._unread.pop())
            self._references.update(letters_and_digits(each.text) for each in found if each.is_reference)
        return letters_and_digits(code) in self._references


class _KnownValues:
    """Private values, filed by how they begin, so that a search takes no longer as they add up."""

    def __init__(self) -> None:
        self._by_prefix: dict[str, dict[str, str]] = {}  # each value with its compact form
        self._prefix_lengths: set[int] = set()

    def __iter__(self) -> Iterator[str]:
        for values in self._by_prefix.values():
            yield from values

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
