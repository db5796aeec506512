"""Splits identifiers into words, whether they are in snake_case, kebab-case or camelCase."""

import re

_BEFORE_CAPITALISED_WORD = re.compile(
    r"""(?=[A-Z])
    (?: (?<=[a-z])                       # get|Status
      | (?<=[A-Z]) (?=.[a-z]{2})         # HTTP|Status, but not IPv4 or MHz
      | (?<=[A-Z]{2}) (?=.[a-rt-z])      # PDF|To, but not the plural URLs
    )""",
    re.VERBOSE,
)
_WORD = re.compile(r"[A-Za-z]+|\d+|[^\W\dA-Za-z_]+")


def with_spaces(text: str) -> str:
    """The text with spaces between its identifiers' words: `get_HTTPStatus` gives `get HTTP Status`."""
    return _BEFORE_CAPITALISED_WORD.sub(" ", text).replace("_", " ")


def split_words(text: str) -> list[str]:
    """The words of an identifier or of English prose, in lower case.

    A run of digits is a word of its own, and so is a run of letters outside ASCII.
    """
    return [word.lower() for word in _WORD.findall(with_spaces(text))]
