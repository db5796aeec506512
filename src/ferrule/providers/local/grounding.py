"""Checks whether the values in a small model's calls come from the conversation.

The model cannot be asked, since it approves of all its own calls. No check changes a value.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from ferrule.core.records import Call, Definition
from ferrule.core.request import ToolResult
from ferrule.identifiers import with_spaces
from ferrule.json_values import scalars
from ferrule.providers.rendering import object_text

_COMMON = frozenset(
    "a about all an and any are as at be by can do does for from get give given has have how i if in is it "  # noqa: SIM905
    "its me much many my no not of on one or question questions return returns such tell than that the "
    "their then there this to use used what when where whether which who will with you your".split()
)
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_TEACHING = re.compile(
    r"(?i)\b(?:such as|like|e\.g|example|format|form|pattern|must|should|expected|use|write)\b"
)
_MAX_CHOICES = 100
NUMBER = r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_PERCENTAGE = re.compile(r"(?i)(?<![\d.,])(\d+(?:\.\d+)?) ?(?:%|per ?cent)")
_CODE = re.compile(r"\b(?P<letters>[A-Za-z]+)[-_]?(?P<digits>\d+)\b")
_EXAMPLE = re.compile(r"(?i)\b(?:such as|like|for example|example:|e\.g\.),? \S+")


def words(text: str) -> set[str]:
    """Runs of digits and of letters. An underscore joins, so a placeholder like `the_city` is one word."""
    found = {run.lstrip("0") or "0" for run in re.findall(r"\d+|[^\W\d]+", text.casefold())}
    return (found | {str(n) for n, word in enumerate(_NUMBER_WORDS) if word in found}) - _COMMON


def without_examples(error: str) -> str:
    """A value that an error gives only to show a format is not one to call with."""
    return _EXAMPLE.sub("", error)


def misformatted_argument(failure: ToolResult) -> tuple[str, str] | None:
    """The name and value of the one string argument whose form an error seems to be teaching."""
    arguments = json.loads(object_text(failure.call.arguments))
    strings = [(key, value) for key, value in arguments.items() if isinstance(value, str) and words(value)]
    named = [(key, value) for key, value in strings if key in failure.text or value in failure.text]
    candidates = named or strings
    if len(candidates) == 1 and _TEACHING.search(failure.text):
        return candidates[0]
    return None


def is_same_input(old: str, new: str, failure: ToolResult, only_reads: bool) -> bool:
    """Whether `new` may stand for `old`. For a tool that may write, only marks and case may differ."""
    if _squeezed(new) == _squeezed(old):
        return new != old
    is_example = new in failure.text and new not in without_examples(failure.text)
    return bool(new) and only_reads and not is_example


def input_values(call: Call, tool: Definition) -> list[str]:
    """What the model had to find for this call: its required strings and numbers, bar fixed choices."""
    arguments = json.loads(call.arguments)
    return spellings([arguments.get(key) for key in _inputs(tool)])


def spellings(value: Any) -> list[str]:
    """The strings and numbers in a JSON value."""
    return [text for text in map(spelling, _leaves(value)) if words(text)]


def is_number(value: str) -> bool:
    """Whether the text is a number as JSON writes it."""
    return re.fullmatch(NUMBER, value) is not None


def spelling(value: str | float) -> str:
    """A value as it would stand in a text: 5.0 is 5."""
    return str(value).removesuffix(".0")


def limited_to_results(results: Sequence[ToolResult], tool: Definition, gist: str) -> Definition:
    """A lookup with one input, limited to the unused values in `results`: those in `gist`, if any are."""
    keys, properties = _inputs(tool), tool.schema.get("properties", {})
    if len(keys) != 1 or tool.effect != "read":
        return tool
    found: list[Any] = []
    for result in results:
        with suppress(ValueError):
            found += _leaves(from_json(result.text))
    used = Source(*(result.call.arguments for result in results))
    kind = {"string": str, "integer": int}.get(str(properties.get(keys[0], {}).get("type")))
    choices = [v for v in dict.fromkeys(found) if type(v) is kind and not used.contains(str(v))]
    choices = [value for value in choices if str(value) in gist] or choices
    narrowed = properties | {keys[0]: {"enum": choices[:_MAX_CHOICES]}}
    return replace(tool, schema=tool.schema | {"properties": narrowed}) if choices else tool


def _inputs(tool: Definition) -> list[str]:
    properties = tool.schema.get("properties", {})
    return [key for key in tool.schema.get("required", ()) if "enum" not in properties.get(key, {})]


def _leaves(value: Any) -> Iterator[str | float]:
    return (each for each in scalars(value) if each is not None and not isinstance(each, bool))


class Source:
    """Text that a value may have come from."""

    def __init__(self, *texts: str) -> None:
        self.text = "\n".join(texts)
        self._fractions = {float(f"{whole}e-2") for whole in _PERCENTAGE.findall(self.text)}
        self._words = words(self.text)
        self._squeezed = _squeezed(self.text)

    def contains(self, value: str) -> bool:
        """Whether the text has the value. One shared word will do, as models reformat what they copy.

        A code must be there whole: K840 is not Q840.
        """
        if code := _CODE.fullmatch(value):
            return bool(re.search(rf"(?i)(?<![a-z]){code['letters']}[\W_]*{code['digits']}(?!\d)", self.text))
        if is_number(value) and float(value) in self._fractions:
            return True
        whole = _squeezed(value)
        distinctive = len(whole) > 3 or not whole.isascii()
        return bool(words(value) & self._words) or (distinctive and whole in self._squeezed)


def _squeezed(text: str) -> str:
    return re.sub(r"\W", "", text.casefold())


def topic(tool: Definition) -> set[str]:
    """The words of a tool's name and description."""
    return name_words(f"{tool.name} {tool.description}")


def name_words(name: str) -> set[str]:
    return words(with_spaces(name))


def mentions(text: str, topic: set[str]) -> bool:
    """Whether the text has one of these words, give or take a short ending."""
    stems = {word.removesuffix("s") for word in topic}
    return any(word[:n] in stems for word in words(text) for n in range(max(3, len(word) - 3), len(word) + 1))
