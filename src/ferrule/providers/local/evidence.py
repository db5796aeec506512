"""Cheap checks on a small model's calls. Asked, it approves of them all, but its mistakes leave traces."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from ferrule.core.records import Call, Definition
from ferrule.core.request import ToolResult
from ferrule.providers.codec import object_text
from ferrule.providers.local.engine import Piece

_COMMON = frozenset(
    "a about all an and any are as at be by can do does for from get give given has have how i if in is it "  # noqa: SIM905
    "its me much many my no not of on one or question questions return returns such tell than that the "
    "their then there this to use used what when where whether which who will with you your".split()
)
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_TEACHING = re.compile(
    r"(?i)\b(?:such as|like|e\.g|example|format|form|pattern|must|should|expected|use|write)\b"
)
_MOST_CHOICES = 100
_SURE = 2 / 3  # twice as likely as all that the model might have written instead
_WILLING = 0.9  # probability of calling at all
_NUMBER = r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_SCALAR = re.compile(rf'"(?:\\.|[^"\\])*"(?P<key>:)?|{_NUMBER}')
_EXAMPLE = re.compile(r"(?i)\b(?:such as|like|for example|example:|e\.g\.),? \S+")


def words(text: str) -> set[str]:
    """Runs of digits and of letters. An underscore joins, so a placeholder like `the_city` is one word."""
    found = {run.lstrip("0") or "0" for run in re.findall(r"\d+|[^\W\d]+", text.casefold())}
    return (found | {str(n) for n, word in enumerate(_NUMBER_WORDS) if word in found}) - _COMMON


def without_examples(error: str) -> str:
    """A value that an error gives only to show a format is not one to call with."""
    return _EXAMPLE.sub("", error)


def misformatted(failure: ToolResult) -> tuple[str, str] | None:
    """The name and value of the one string argument whose form an error seems to be teaching."""
    arguments = json.loads(object_text(failure.call.arguments))
    strings = [(key, value) for key, value in arguments.items() if isinstance(value, str) and words(value)]
    named = [
        (key, value) for key, value in strings if key in failure.text or value in failure.text
    ] or strings
    return named[0] if len(named) == 1 and _TEACHING.search(failure.text) else None


def is_rewriting(old: str, new: str, failure: ToolResult, only_reads: bool) -> bool:
    """Whether `new` may stand for `old`. For a tool that may write, only marks and case may differ."""
    if _squeezed(new) == _squeezed(old):
        return new != old
    is_example = new in failure.text and new not in without_examples(failure.text)
    return bool(new) and only_reads and not is_example


def values(call: Call, tool: Definition) -> list[str]:
    """What the model had to find for this call: its required strings and numbers, bar fixed choices."""
    arguments = json.loads(call.arguments)
    leaves = (_spelling(leaf) for key in _inputs(tool) for leaf in _leaves(arguments.get(key)))
    return [leaf for leaf in leaves if words(leaf)]


class Confidence:
    """The model's probabilities as it wrote a list of calls.

    It is sure of what it works out, such as JPY for yen, and unsure of what it makes up.
    """

    def __init__(self, pieces: Sequence[Piece] = ()) -> None:
        self._of_calling = pieces[0][1] if pieces else 0.0  # it declines, or not, with its first token
        self._of_value: dict[str, float] = {}
        owners = [number for number, (text, _) in enumerate(pieces) for _ in text]
        for match in _SCALAR.finditer("".join(text for text, _ in pieces)):
            if not match["key"]:
                quoted = match[0].startswith('"')
                involved = set(owners[match.start() + quoted : match.end() - quoted])
                chance = math.prod(pieces[number][1] for number in involved)
                # Only a value's first place counts, since the model copies its own guesses with confidence.
                self._of_value.setdefault(_spelling(json.loads(match[0])), chance)

    @property
    def wavered(self) -> bool:
        return self._of_calling < _WILLING

    def is_sure_of(self, values: Iterable[str]) -> bool:
        """Of calling at all, and of all these values together."""
        return self._of_calling * math.prod(self._of_value.get(value, 0) for value in set(values)) >= _SURE


def is_number(value: str) -> bool:
    return re.fullmatch(_NUMBER, value) is not None


def _spelling(value: str | float) -> str:
    return str(value).removesuffix(".0")


def fed_from(results: Sequence[ToolResult], tool: Definition, gist: str) -> Definition:
    """A lookup with one input, held to the unused values in `results`: those in `gist`, if any are."""
    keys, properties = _inputs(tool), tool.schema.get("properties", {})
    if len(keys) != 1 or tool.effect != "read":
        return tool
    found: list[Any] = []
    for result in results:
        with suppress(ValueError):
            found += _leaves(from_json(result.text))
    used = Source(*(result.call.arguments for result in results))
    kind = {"string": str, "integer": int}.get(str(properties.get(keys[0], {}).get("type")))
    choices = [v for v in dict.fromkeys(found) if type(v) is kind and not used.holds(str(v))]
    choices = [value for value in choices if str(value) in gist] or choices
    narrowed = properties | {keys[0]: {"enum": choices[:_MOST_CHOICES]}}
    return replace(tool, schema=tool.schema | {"properties": narrowed}) if choices else tool


def _inputs(tool: Definition) -> list[str]:
    properties = tool.schema.get("properties", {})
    return [key for key in tool.schema.get("required", ()) if "enum" not in properties.get(key, {})]


def _leaves(value: Any) -> Iterator[str | float]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield value


class Source:
    """Text that a value may have come from."""

    def __init__(self, *texts: str) -> None:
        text = "\n".join(texts)
        self._words = words(text)
        self._squeezed = _squeezed(text)

    def holds(self, value: str) -> bool:
        """Loosely: one shared word will do, since models complete and reformat what they copy."""
        whole = _squeezed(value)
        distinctive = len(whole) > 3 or not whole.isascii()
        return bool(words(value) & self._words) or (distinctive and whole in self._squeezed)


def _squeezed(text: str) -> str:
    return re.sub(r"\W", "", text.casefold())


def topic(tool: Definition) -> set[str]:
    return words(re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", f"{tool.name} {tool.description}"))


def mentions(text: str, topic: set[str]) -> bool:
    """Whether the text has one of these words, give or take a short ending."""
    stems = {word.removesuffix("s") for word in topic}
    return any(word[:n] in stems for word in words(text) for n in range(max(3, len(word) - 3), len(word) + 1))
