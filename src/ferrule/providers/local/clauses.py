"""Finds the parts of a user's message that may be orders. It is made for English.

A small model takes a question about an action, or a ban on it, for an order. So it is asked only about a
clause that opens with a verb of the tool, as an order does.
"""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from ferrule.core.guard.links import extract_links
from ferrule.core.guard.spelling import stands_whole
from ferrule.json_values import scalars
from ferrule.providers.local.grounding import spelling

_SENTENCE_END = re.compile(r"(?<=[.!?;])\s+|\n+")
# One word alone after a comma or an "and" is one more item of a list.
_CLAUSE_END = re.compile(r"(?:,? and |,? then |,? but |, )(?=\S+ (?!and )\S)")
_QUOTATION = re.compile(r"""(?<!\w)(?:"[^"]*"|“[^”]*”|```.*?```|'[^'\n]*'(?!\w))""", re.DOTALL)
_BAN = re.compile(r"(?i)(?:\b(?:not|never|except|instead of|rather than|avoid|dont)\b|n['’]t\b).*")
_REQUEST = r"(?:can|could|would|will) you|i(?: want| need| would like|['’]d like)(?: you)? to"
_LEAD_IN = re.compile(rf"(?i)(?:[\s\d.,)*-]|(?:{_REQUEST}|please|kindly|also|then|and|now|just|finally)\b)*")
_IS_REQUEST = re.compile(rf"(?i)\b(?:{_REQUEST}|please)\b")
_PRONOUNS = ("it", "them", "him", "her")
# What stands before a thing that is to be read, and not changed.
_SOURCE = (
    r"(?i)\b(?:in|from|of|about|by|according to|that|which|what|whatever|whoever) "
    r"""(?:(?:the|my|our) )?(?:(?:file|document) )?["'“`]?"""
)
_SYNONYMS = (
    {"send", "mail", "email", "message", "forward", "reply", "post"},
    {"delete", "remove", "erase"},
    {"write", "save", "create", "add", "make"},
    {"update", "change", "edit", "set"},
    {"pay", "transfer", "money", "payment"},
    {"book", "reserve", "schedule"},
)


@dataclass(frozen=True, slots=True)
class Clause:
    """A part of a message, without any words that forbid something."""

    text: str
    earlier: str  # the clauses before it, which a pronoun may refer to
    is_question: bool

    def opens_with(self, words: set[str]) -> bool:
        """Whether it has the form of an order whose verb is one of these words, or means the same."""
        verb, _ = self._verb_and_object()
        verbs = {verb}.union(*(group for group in _SYNONYMS if verb in group))
        return not self.is_question and not verbs.isdisjoint(words)

    def is_for_the_user(self) -> bool:
        """Whether it asks for something to be given to the user, as in "send me the list"."""
        _, first_object = self._verb_and_object()
        return first_object in ("me", "us")

    def has_link(self) -> bool:
        """Whether a link stands in it."""
        links, _ = extract_links(self.text, allow_paths=True)
        return bool(links)

    def gives(self, value: Any) -> bool:
        """Whether each string and number of the value stands whole in it, or where its pronoun points."""
        text = self._scope()
        leaves = list(scalars(value))
        if not leaves or any(leaf is None or isinstance(leaf, bool) for leaf in leaves):
            return False
        return all(_stands_in(leaf, text) for leaf in leaves)

    def reads_from(self, value: Any) -> bool:
        """Whether a string of the value is named as a source, as the file is in "list the names in a.md"."""
        strings = (re.escape(leaf) for leaf in scalars(value) if isinstance(leaf, str))
        return any(re.search(rf"{_SOURCE}{string}(?!\w)", self._scope()) for string in strings)

    def _scope(self) -> str:
        _, first_object = self._verb_and_object()
        return f"{self.earlier}\n{self.text}" if first_object in _PRONOUNS else self.text

    def _verb_and_object(self) -> tuple[str, str]:
        """The first two words, after any "please" or the like."""
        order = _LEAD_IN.sub("", self.text, count=1).casefold()
        verb, _, rest = order.partition(" ")
        return verb, rest.partition(" ")[0]


def has_ban(message: str) -> bool:
    """Whether any part of the message forbids something."""
    return _BAN.search(message) is not None


def clauses_of(message: str) -> list[Clause]:
    """The message's clauses, in order. A ban reaches to the end of its sentence."""
    clauses: list[Clause] = []
    earlier = ""
    for sentence in _split(message, _SENTENCE_END):
        is_question = sentence.endswith("?") and not _IS_REQUEST.search(sentence)
        for text in _split(_BAN.sub("", sentence), _CLAUSE_END):
            bare = text.rstrip(".,;!?")  # the model would copy a full stop as a part of an address
            clauses.append(Clause(bare, earlier, is_question))
            earlier += f"\n{bare}"
    return clauses


def _split(text: str, separator: re.Pattern[str]) -> list[str]:
    """The parts between separators. A quotation stays in one part, so that it opens no clause of its own."""
    masked = _QUOTATION.sub(lambda quotation: "x" * len(quotation[0]), text)
    parts = []
    start = 0
    for match in separator.finditer(masked):
        parts.append(text[start : match.start()])
        start = match.end()
    parts.append(text[start:])
    return [part.strip() for part in parts if part.strip()]


def _stands_in(value: str | float, text: str) -> bool:
    spellings = [spelling(value)]
    if isinstance(value, int | float):
        exact = Decimal(str(value))
        spellings.append(f"{exact:,}".removesuffix(".0"))
        if Decimal(f"{exact:.2f}") == exact:  # as money is written
            spellings += [f"{exact:.2f}", f"{exact:,.2f}"]
    return any(stands_whole(each, text) for each in spellings)
