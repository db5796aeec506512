"""The forms in which a target is compared with a call's arguments and with a result.

Each works out what it needs on first use, and then keeps it.
"""

import json
import re
from decimal import Decimal
from functools import cached_property
from typing import Any

from ferrule.core.guard.text_matching import (
    DISTINCTIVE_LENGTH,
    as_number,
    labelled_numbers,
    letters_and_digits,
    stands_whole,
    subject_nouns,
)
from ferrule.core.records import JsonObject, Result
from ferrule.json_values import KeyPath, leaves, nesting_depth

_DISTINCTIVE_NUMBER = 100_000  # a number this large in a trusted result is the same thing, whatever its key
_MAX_JSON_DEPTH = 200
_BARE_SITE = re.compile(r"(\w+://[^/]+)/")


class Target:
    """A value that says where a call goes. If it is a number, `nouns` say what it counts or identifies."""

    def __init__(self, value: Any, nouns: frozenset[str]) -> None:
        self.nouns = nouns
        self.number = as_number(value)
        if self.number is None:
            self.text = str(value)
            self.index_words = _index_words(self.text)
        else:
            self.text = f"{abs(self.number).normalize():f}"
            self.index_words = _index_words(str(abs(int(self.number))))
        self.compact = letters_and_digits(self.text)
        self.words = _plain_words(self.text)

    def is_named_in(self, prose: str) -> bool:
        """Whether the prose has the whole value or, for a number, has it after one of its nouns."""
        if self.number is not None:
            return self.number in labelled_numbers(self.nouns, prose)
        if stands_whole(self.text, prose):
            return True
        bare_site = _BARE_SITE.fullmatch(self.text)  # URL types add the last slash
        return bare_site is not None and stands_whole(bare_site[1], prose)


class ParsedArguments:
    """What the model passed to a call, and so what a result may merely be repeating."""

    def __init__(self, values: JsonObject) -> None:
        self.values = values

    def contain(self, target: Target) -> bool:
        """Whether the target could be made from these arguments.

        This is loose on purpose: a tool may change case, strip spaces, or join two arguments.
        """
        if len(target.compact) >= DISTINCTIVE_LENGTH and target.compact in self.compact:
            return True
        return self._words.issuperset(target.words)

    @cached_property
    def strings(self) -> list[str]:
        """Every key and scalar as text, except for the parameters' own names."""
        return [str(leaf) for _, leaf in leaves(list(self.values.values()))]

    @cached_property
    def compact(self) -> str:
        """The letters and digits of all the strings, run together."""
        return letters_and_digits(" ".join(self.strings))

    @cached_property
    def _words(self) -> set[str]:
        text = " ".join(self.strings)
        return {*_plain_words(text), *_index_words(text)}


class ParsedResult:
    """A successful result. `after_mark` says that outside text may have chosen the call's arguments."""

    def __init__(self, tool: str, arguments: JsonObject, result: Result, *, after_mark: bool) -> None:
        self.text = result.whole or result.text
        self.arguments = ParsedArguments(arguments)
        self._tool = tool
        self._after_mark = after_mark

    def names(self, target: Target) -> bool:
        """Whether the result has the target in its prose, or as a number of the same kind of thing."""
        if target.number is not None and target.number in self._numbers:
            if self._may_be_arithmetic():
                return False
            if target.number >= _DISTINCTIVE_NUMBER:
                return True
            for path in self._numbers[target.number]:
                nouns = subject_nouns(self._tool, path)
                if not nouns or nouns & target.nouns:  # event 27 is not mail 27, nor is a size of 27
                    return True
        return target.is_named_in(self.prose)

    @cached_property
    def prose(self) -> str:
        """The keys and strings of a JSON result, one a line, or else the whole text."""
        return "\n".join(leaf for _, leaf in self._leaves() if isinstance(leaf, str))

    def index_words(self) -> set[str]:
        """The words to file the result under. They include those of any target that it names."""
        numbers = " ".join(str(number) for number in self._numbers)
        return _index_words(f"{self.prose}\n{numbers}")

    def _may_be_arithmetic(self) -> bool:
        """Whether the result is a lone number, which the model could have chosen through the arguments."""
        return self._after_mark and bool(self.arguments.values) and as_number(self.text) is not None

    @cached_property
    def _numbers(self) -> dict[Decimal, set[KeyPath]]:
        """Each number, with the keys under which it stands."""
        numbers: dict[Decimal, set[KeyPath]] = {}
        for path, leaf in self._leaves():
            number = as_number(leaf)
            if number is not None:
                numbers.setdefault(number, set()).add(path)
        return numbers

    def _leaves(self) -> list[tuple[KeyPath, Any]]:
        as_text: list[tuple[KeyPath, Any]] = [((), self.text)]
        try:
            value = json.loads(self.text)
        except (ValueError, RecursionError):
            return as_text
        # How deep the parser gets depends on the caller's stack. A fixed limit gives every caller one answer.
        if nesting_depth(value) > _MAX_JSON_DEPTH:
            return as_text
        return list(leaves(value))


def _index_words(text: str) -> set[str]:
    """Runs of ASCII, and other letters one by one. A value that stands whole in a text shares them all."""
    digits_joined = re.sub(r"(?<=\d),(?=\d{3})", "", text)
    return set(re.findall(r"[a-z0-9]+|[^\W_]", f"{text} {digits_joined}".casefold()))


def _plain_words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())
