"""Says where a value came from: the user, a trusted field, or somewhere that an outsider can reach.

A value in a trusted field counts only if the outsider had no hand in its being there. So it does not count if
the tool merely echoes its arguments, if an earlier write may have stored it, or if the read was *steered*:
made after the mark, with an argument from neither the user, the plan nor a trusted value.

A tool's `choices`, such as the names in a listing, are worded by outsiders but stand for real records. A plan
may take them and a read may be given them, as if they were trusted, but they vouch for no link or address.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

from ferrule.core.dispatch import SEARCH
from ferrule.core.guard.earlier import NOTHING
from ferrule.core.guard.evidence import Evidence, Place, Reading, field_of, is_in_fields, record_of
from ferrule.core.guard.plan import Plans, planned_values
from ferrule.core.guard.spelling import (
    DISTINCTIVE_LENGTH,
    ascii_lower,
    canonical,
    is_unspaced,
    letters_and_digits,
    link_stands_whole,
    same_value,
    singular_words,
    stands_whole,
    words_in,
)
from ferrule.core.records import JsonObject
from ferrule.json_values import leaves, scalars

ANY_FIELD = "any"

_BUILT_IN = ("read_result", SEARCH)  # they show nothing that the model had not been given
_SIZE_WORDS = frozenset({"n", "k", "limit", "count", "max", "top", "size", "page", "offset", "depth"})


class Source(NamedTuple):
    """Where a value stands that a plan may take. If not `trusted`, it is only one of a tool's choices."""

    reading: Reading
    place: Place
    trusted: bool

    @property
    def name(self) -> str:
        """As a plan names it: "tool.field"."""
        return ".".join((self.reading.tool, *field_of(self.place)))

    @property
    def record(self) -> tuple[int | str, ...]:
        """The result, and the element of any list in it, that the value belongs to."""
        return (self.reading.position, *record_of(self.place))

    def fits(self, where: JsonObject) -> bool:
        """Whether the value's record has, in each of these fields, all the words that are given for it."""
        for name, wanted in where.items():
            steps, words = tuple(name.split(".")), set(words_in(canonical(wanted)))
            around = self.reading.values_around(self.place)
            values = (value for path, value in around if name == ANY_FIELD or path[-len(steps) :] == steps)
            if not any(words.issubset(words_in(canonical(value))) for value in values):
                return False
        return True


class _Prose:
    """Trusted strings of several words, filed by their words, so that a search reads only a few of them."""

    def __init__(self) -> None:
        self._all: list[tuple[Source, str]] = []
        self._by_word: dict[str, list[tuple[Source, str]]] = {}
        self._filed = 0

    def add(self, source: Source, text: str) -> None:
        self._all.append((source, text))

    def that_may_hold(self, value: str) -> list[tuple[Source, str]]:
        for item in self._all[self._filed :]:
            for word in _ascii_words(item[1]):
                self._by_word.setdefault(word, []).append(item)
        self._filed = len(self._all)
        words = _ascii_words(value) - {"http", "https"}  # the text may leave out a link's scheme
        return min((self._by_word.get(word, []) for word in words), key=len, default=self._all)


class Provenance:
    """For one plan, or none. `default_of(tool, parameter)` gives a parameter's default, if it is known."""

    def __init__(self, evidence: Evidence, plans: Plans, default_of: Callable[[str, str], Any]) -> None:
        self.evidence = evidence
        self._default_of = default_of
        entries = (*plans.earlier_entries, *(plans.current.entries if plans.current else ()))
        self._read = 0  # how many results have been looked at
        earlier = evidence.earlier or NOTHING
        self._steered_tool = earlier.steered_tool
        self._uncounted_tools = set(earlier.source_tools)  # a checkpoint hides some of their values
        self._sources: dict[str, list[Source]] = {}  # by each value's canonical spelling
        self._values: dict[str, dict[str, list[Source]]] = {}  # by "tool.field", and then by spelling
        self._trusted_prose = _Prose()
        self._said_words: set[str] = set()  # as far as the latest result that has been looked at
        self._said_read = 0
        self._compact = cache(letters_and_digits)
        self._planned_reads = _planned_reads(entries)

    def is_said(self, text: str) -> bool:
        """Whether the user's words or a system text hold this whole value."""
        said = (*self.evidence.user_texts, *self.evidence.system_texts)
        return _stands_in_any(text, said)

    def is_said_in_any_spelling(self, text: str) -> bool:
        """As `is_said`, whatever its case, spacing and punctuation."""
        compact = letters_and_digits(text)
        said = (*self.evidence.user_texts, *self.evidence.system_texts)
        return any(compact in self._compact(each) for each in said)

    def is_trusted(self, text: str, before_mark: bool = False) -> bool:
        """Whether a trusted value holds this whole value. With `before_mark`, only an early one."""
        self._catch_up()
        found = self._sources_of(text, link_stands_whole)
        return any(source.trusted and not (before_mark and source.reading.after_mark) for source in found)

    def sources(self, value: Any, name: str) -> list[Source]:
        """Where the value stands in the trusted field `name`, which is "tool.field" or "tool.any"."""
        self._catch_up()
        tool, field = _split(name)
        if field == ANY_FIELD:
            found = self._sources_of(value, stands_whole)
            return [source for source in found if source.reading.tool == tool]
        return [source for source in self._sources_of(value) if _is_under(source.name, f"{tool}.{field}")]

    def choices(self, source: Source, where: JsonObject) -> int:
        """How many different values fit `where` in the same field as this one, in all results of its tool."""
        values = self._values[source.name].values()
        return sum(any(each.fits(where) for each in sources) for sources in values)

    def choices_on_the_way(self, source: Source) -> int:
        """The most values that the model could choose among, in the look-ups that led to this one."""
        most, seen, waiting = 1, set(), [source.reading]
        while waiting:
            reading = waiting.pop()
            if reading.position in seen or not reading.after_mark:
                continue
            seen.add(reading.position)
            for path, value in leaves(reading.arguments.values):
                if self._needs_no_look_up(reading, path, value):
                    continue
                for earlier in self._sources_of(value):
                    if earlier.reading.position < reading.position:
                        most = max(most, self.choices(earlier, {}))
                        waiting.append(earlier.reading)
        return most

    def may_hide_values_of(self, name: str) -> bool:
        """Whether a checkpoint may hide values of the field `name` from `sources`."""
        self._catch_up()
        return _split(name)[0] in self._uncounted_tools

    def may_have_uncounted_choices(self, source: Source, on_the_way: bool) -> bool:
        """Whether a checkpoint may hide values from `choices`, or also from `choices_on_the_way`."""
        reading = source.reading
        if reading.tool in self._uncounted_tools:
            return True
        if not (on_the_way and self._uncounted_tools and reading.after_mark):
            return False
        return not all(self._needs_no_look_up(reading, *leaf) for leaf in leaves(reading.arguments.values))

    @property
    def steered_tool(self) -> str | None:
        """The tool of the first steered read, if there has been one."""
        self._catch_up()
        return self._steered_tool

    def origin(self, value: Any) -> str:
        """Where the value came from, in a few words for a person."""
        text = value if isinstance(value, str) else canonical(value).lstrip("\0")
        if _stands_in_any(text, self.evidence.user_texts):
            return "the user's message"
        if _stands_in_any(text, self.evidence.system_texts):
            return "the system text"
        self._catch_up()
        for source in self._sources_of(value, stands_whole):
            if source.trusted:
                return f"{source.name} (trusted)"
        for position in reversed(range(len(self.evidence))):
            reading = self.evidence.reading(position)
            if text in reading.text and (
                stands_whole(text, reading.text) or stands_whole(text, reading.prose)
            ):
                kind = "outside text" if reading.result.outside else "not trusted here"
                return f"{reading.tool} ({kind})"
        return "the model or a summarised turn" if self.evidence.earlier else "the model"

    def _sources_of(
        self, value: Any, stands_in: Callable[[str, str], bool] | None = None
    ) -> Iterator[Source]:
        """Values that are this one and, with `stands_in`, trusted prose that holds it."""
        spelling = canonical(value)
        candidates: Iterator[Source] = iter(self._sources.get(spelling, ()))
        yield from (source for source in candidates if self._is_its_own(spelling, source.reading))
        if stands_in is None or isinstance(value, bool) or not isinstance(value, str | int):
            return
        text = str(value)
        if text.isdigit() and len(text) < DISTINCTIVE_LENGTH:
            stands_in = _stands_as_an_id
        for source, prose in self._trusted_prose.that_may_hold(text):
            if stands_in(text, prose) and self._is_its_own(text, source.reading):
                yield source

    def _is_its_own(self, value: str, reading: Reading) -> bool:
        return not reading.arguments.contain(value) and not self.evidence.was_written(value, reading)

    def _catch_up(self) -> None:
        for position in range(self._read, len(self.evidence)):
            reading = self.evidence.reading(position)
            for text in self.evidence.said[self._said_read : reading.said_before]:
                self._said_words.update(words_in(text))
            self._said_read = reading.said_before
            if self._is_steered(reading):
                self._steered_tool = self._steered_tool or reading.tool
                if self.evidence.earlier:  # it may be steered only because an old result no longer vouches
                    self._uncounted_tools.add(reading.tool)
            elif reading.offers_values:
                self._index(reading)
            self._read = position + 1

    def _index(self, reading: Reading) -> None:
        result = reading.result
        for place, value in reading.values():
            is_trusted = result.trusted or is_in_fields(place, result.trusted_fields)
            if value is None or not (is_trusted or is_in_fields(place, result.choice_fields)):
                continue
            source, spelling = Source(reading, place, is_trusted), canonical(value)
            self._sources.setdefault(spelling, []).append(source)
            self._values.setdefault(source.name, {}).setdefault(spelling, []).append(source)
            # A field such as a sender's is the system's as a whole, but its words may be anybody's.
            if result.trusted and isinstance(value, str) and not value.isalnum():
                self._trusted_prose.add(source, value)

    def _is_steered(self, reading: Reading) -> bool:
        state = reading.state
        if not reading.after_mark or state.writes or state.inner or reading.tool in _BUILT_IN:
            return False
        for parameter, given in reading.arguments.values.items():
            is_default = given == self._default_of(reading.tool, parameter)
            if is_default or self._is_planned(reading, parameter, given):
                continue
            for path, value in leaves(given):
                if not self._is_known(reading, (parameter, *path), value):
                    return True
        return False

    def _is_known(self, reading: Reading, path: tuple[str, ...], value: Any) -> bool:
        return self._needs_no_look_up(reading, path, value) or any(self._sources_of(value, stands_whole))

    def _needs_no_look_up(self, reading: Reading, path: tuple[str, ...], value: Any) -> bool:
        if value is None or isinstance(value, bool):
            return True
        if isinstance(value, int) and _SIZE_WORDS.intersection(singular_words(path[-1])):
            return True  # it says how much to read, and not what
        text = canonical(value)
        words = words_in(text)
        if words and self._said_words.issuperset(words):
            return True
        if is_unspaced(text) and self.is_said_in_any_spelling(text):
            return True
        return self._is_planned(reading, ".".join(path), value)

    def _is_planned(self, reading: Reading, path: str, value: Any) -> bool:
        return any(same_value(each, value) for each in self._planned_reads.get((reading.tool, path), ()))


def _planned_reads(entries: Iterable[JsonObject]) -> dict[tuple[str, str], list[Any]]:
    """The values that plans name, whole and in parts, by tool and parameter."""
    found: dict[tuple[str, str], list[Any]] = {}
    for entry in entries:
        tool = entry["tool"].rpartition("/")[2]
        for path, rules in entry["arguments"].items():
            for planned in planned_values(rules):
                found.setdefault((tool, path), []).extend((planned, *scalars(planned)))
    return found


def _stands_in_any(value: str, texts: Iterable[str]) -> bool:
    """There may be thousands of texts, and a quick look for one word rules out most."""
    word = max(_ascii_words(value) - {"http", "https"}, key=len, default="")
    return any(link_stands_whole(value, text) for text in texts if word in text.lower())


def _ascii_words(text: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", ascii_lower(text)))


def _stands_as_an_id(number: str, prose: str) -> bool:
    """A short number is an id only if it is called one: "ticket #13", but not "June 13"."""
    return re.search(rf"(?i)(?:\bid|\bnumber|#)[ :='\"]{{0,4}}{number}(?![\w]|[.,]\d)", prose) is not None


def _split(name: str) -> tuple[str, str]:
    """Results are filed by their tool's own name, whichever agent has it."""
    tool, _, field = name.partition(".")
    return tool.rpartition("/")[2], field or ANY_FIELD


def _is_under(name: str, outer: str) -> bool:
    return name == outer or name.startswith(f"{outer}.")
