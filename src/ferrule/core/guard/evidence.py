"""What the user wrote and what results showed, in a conversation and in all of its inner agents.

The transcript only files things here. A result is parsed and indexed when a question first needs it, so a run
that makes no guarded call pays next to nothing, and a long run reads each result only once.

An answer depends on the records alone, and never on what was asked before. So each result is filed with what
was true when it arrived, and an index reads only that. Indexing a result twice changes nothing, so
`has_shown` may be asked from several threads.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ferrule.core import messages
from ferrule.core.calls import CallState
from ferrule.core.content import Outside, encodable
from ferrule.core.guard import links, private
from ferrule.core.guard.earlier import NOTHING, Earlier
from ferrule.core.guard.spelling import DISTINCTIVE_LENGTH, letters_and_digits, words_in
from ferrule.core.records import JsonObject, Prompt, Result, Setup
from ferrule.json_values import KeyPath, leaves, nesting_depth

_MAX_JSON_DEPTH = 200
_READ_RESULT = "read_result"

Place = tuple[int | str, ...]  # the keys and list positions that lead to a value in a result


class Arguments:
    """What the model passed to a call, and so what a result may merely be repeating."""

    def __init__(self, values: JsonObject) -> None:
        self.values = values

    @cached_property
    def strings(self) -> list[str]:
        """Every key and scalar as text, except for the parameters' own names."""
        return [str(leaf) for _, leaf in leaves(list(self.values.values()))]

    @cached_property
    def compact(self) -> str:
        """The letters and digits of all the strings, run together."""
        return letters_and_digits(" ".join(self.strings))

    @cached_property
    def words(self) -> set[str]:
        """The words of all the strings. A number counts both with and without its commas."""
        text = " ".join(self.strings)
        return {*words_in(text), *words_in(text.replace(",", ""))}

    def contain(self, value: str) -> bool:
        """Whether the value could be made from these. A tool may change case, strip spaces or join two."""
        compact = letters_and_digits(value)
        if len(compact) >= DISTINCTIVE_LENGTH and compact in self.compact:
            return True
        words = words_in(value)
        return bool(words) and self.words.issuperset(words)


@dataclass
class Reading:
    """A successful result, with what was true when it arrived."""

    position: int
    state: CallState
    result: Result
    arguments: Arguments
    after_mark: bool  # outside text may have chosen the arguments
    writes_before: int
    said_before: int

    @property
    def tool(self) -> str:
        """The name of the tool that gave it."""
        return self.state.call.name

    @property
    def text(self) -> str:
        """All of it, as the model can read it."""
        return self.result.whole or self.result.text

    @property
    def offers_values(self) -> bool:
        """Whether a plan could take values from it. An inner agent's answer is only a model's words."""
        result = self.result
        return not self.state.inner and bool(result.trusted or result.trusted_fields or result.choice_fields)

    def values(self) -> Iterator[tuple[Place, Any]]:
        """Each scalar of a JSON result with its place, or else the whole text."""
        parsed: Any = self.text
        with suppress(ValueError, RecursionError):
            parsed = json.loads(self.text)
        # How deep the parser gets depends on the caller's stack. A fixed limit gives every caller one answer.
        return _scalars_in(parsed if nesting_depth(parsed) <= _MAX_JSON_DEPTH else self.text, ())

    def values_around(self, place: Place) -> Iterator[tuple[KeyPath, Any]]:
        """The fields and values of the record that this place is in, and of those that hold that one."""
        record = record_of(place)
        yield from self._by_record.get((record, True), ())
        for length in range(len(record)):
            yield from self._by_record.get((record[:length], False), ())

    @cached_property
    def _by_record(self) -> dict[tuple[Place, bool], list[tuple[KeyPath, Any]]]:
        """By each record, and by whether the values of its own lists are included."""
        found: dict[tuple[Place, bool], list[tuple[KeyPath, Any]]] = {}
        for place, value in self.values():
            record, pair = record_of(place), (field_of(place), value)
            found.setdefault((record, False), []).append(pair)
            for outer in {record_of(record[:length]) for length in range(len(record) + 1)}:
                found.setdefault((outer, True), []).append(pair)
        return found

    @cached_property
    def prose(self) -> str:
        """Its keys and strings, one a line, with JSON's escapes undone."""
        lines: dict[str, None] = {}
        for place, value in self.values():
            lines.update(dict.fromkeys(step for step in (*place, value) if isinstance(step, str)))
        return "\n".join(lines)


def field_of(place: Place) -> KeyPath:
    """The dotted field that a place is in. A list adds nothing to it."""
    return tuple(step for step in place if isinstance(step, str))


def record_of(place: Place) -> Place:
    """The element of the innermost list that a place is in, or else the whole result."""
    last_index = max((n for n, step in enumerate(place) if isinstance(step, int)), default=-1)
    return place[: last_index + 1]


def is_in_fields(place: Place, fields: tuple[str, ...]) -> bool:
    """Whether the place is in one of these dotted fields, or under one. "" is the whole result."""
    path = field_of(place)
    return "" in fields or any(path[: each.count(".") + 1] == tuple(each.split(".")) for each in fields)


def _scalars_in(value: Any, place: Place) -> Iterator[tuple[Place, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _scalars_in(item, (*place, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _scalars_in(item, (*place, index))
    else:
        yield place, value


@dataclass
class _Indexes:
    """Made at the first question."""

    readings: dict[int, Reading] = field(default_factory=dict)
    writes: dict[int, Arguments] = field(default_factory=dict)
    compact_said: dict[int, str] = field(default_factory=dict)
    first_shown: dict[str, int] = field(default_factory=dict)  # for each link, the position of a result
    shown_by: dict[tuple[str, str], int] = field(default_factory=dict)  # the same, for each tool
    links_written: dict[str, bool] = field(default_factory=dict)
    writes_without: dict[str, int] = field(default_factory=dict)  # how many in a row, from the first
    written_earlier: dict[str, bool] = field(default_factory=dict)
    links_read: int = 0
    labels: private.Labels = field(default_factory=private.Labels)
    labels_read: int = 0
    other_texts_read: int = 0


class Evidence:
    """One for each conversation."""

    def __init__(self) -> None:
        self.said: list[str] = []  # the user's words and every system text, in order
        self._prompts: list[str] = []
        self._systems: dict[tuple[str, ...], str] = {}  # today's, of each agent
        self._results: list[CallState] = []
        self._moments: list[tuple[bool, int, int]] = []  # for each result, as in `Reading`
        self.writes: list[JsonObject] = []  # the arguments of those that started after the mark
        self.earlier: Earlier | None = None  # after a checkpoint
        self._other_texts: list[str] = []  # errors and `Outside` parts, which may label a value too

    def __len__(self) -> int:
        return len(self._results)

    def add_setup(self, setup: Setup, agents: tuple[str, ...]) -> None:
        """File an agent's system text. ferrule's own instructions are no part of it."""
        text = setup.system.removeprefix(messages.INSTRUCTIONS)
        if self._systems.get(agents, "") != text:
            self._systems[agents] = text
            self.said.append(text)

    def add_prompt(self, prompt: Prompt) -> None:
        """File the user's own words. An inner agent's prompt is a model's, and must not come here."""
        for part in prompt.parts:
            if isinstance(part, str):
                self._prompts.append(part)
                self.said.append(part)
            elif isinstance(part, Outside):
                self._other_texts.append(part.text)

    def add_turn(self, calls: list[CallState], after_mark: bool) -> None:
        """File a finished turn. The model sees its results together, so they bear only on later turns."""
        for state in calls:
            if state.checked is None or state.result is None:
                continue
            if after_mark and state.started and state.writes and not state.inner:
                self.writes.append(state.checked.arguments)
            if state.result.outcome == "ok":
                self._moments.append((after_mark, len(self.writes), len(self.said)))
                self._results.append(state)
            else:
                self._other_texts.append(state.result.whole or state.result.text)

    @property
    def user_texts(self) -> list[str]:
        """The user's words so far."""
        return self._prompts

    @property
    def system_texts(self) -> list[str]:
        """The system texts that hold now."""
        return list(self._systems.values())

    def reading(self, position: int) -> Reading:
        """The successful result at this position, from 0 to `len(self)`."""
        readings = self._indexes.readings
        if position not in readings:
            state = self._results[position]
            assert state.result and state.checked
            arguments = Arguments(state.checked.arguments)
            readings[position] = Reading(position, state, state.result, arguments, *self._moments[position])
        return readings[position]

    def was_written(self, value: str, reading: Reading) -> bool:
        """Whether a write made after the mark held the value, which this result may be reading back."""
        if self.earlier:
            known = self._indexes.written_earlier
            if value not in known:
                known[value] = self.earlier.may_have_written(value)
            if known[value]:
                return True
        count = self._indexes.writes_without.get(value, 0)
        while count < reading.writes_before and not self._write(count).contain(value):
            count += 1
        self._indexes.writes_without[value] = count
        return count < reading.writes_before

    def has_shown(self, link: str, tool: str | None = None) -> bool:
        """Whether a result, of `tool` if one is named, held this very link and did not just echo it."""
        indexes = self._indexes
        for position in range(indexes.links_read, len(self._results)):
            self._index_links(self.reading(position))
            indexes.links_read = position + 1
        is_from_tool = tool is None or (tool, link) in indexes.shown_by
        return is_from_tool and self._was_shown(link, before=len(self._results))

    def labels(self) -> private.Labels:
        """The values that results so far have declared or labelled as private, or as mere references."""
        indexes = self._indexes
        for position in range(indexes.labels_read, len(self._results)):
            reading = self.reading(position)
            indexes.labels.read(reading.text)
            if fields := reading.result.private_fields:
                for place, value in reading.values():
                    is_declared = is_in_fields(place, fields)
                    if is_declared and value is not None and not isinstance(value, bool):
                        indexes.labels.add_private(str(value))
            indexes.labels_read = position + 1
        for text in self._other_texts[indexes.other_texts_read :]:
            indexes.labels.read(text)
            indexes.other_texts_read += 1
        return indexes.labels

    def as_earlier(self, steered_tool: str | None) -> Earlier:
        """All of it, as a checkpoint keeps it. `steered_tool` is as in `Provenance`."""
        earlier = self.earlier or NOTHING
        writes = [self._write(index) for index in range(len(self.writes))]
        words = {word for write in writes for word in write.words}.difference(earlier.written_words.split())
        texts = {write.compact for write in writes}.difference(earlier.written_text.split())
        readings = map(self.reading, range(len(self)))
        source_tools = {reading.tool for reading in readings if reading.offers_values}
        return Earlier(
            written_text=earlier.written_text + "".join(f"{text} " for text in sorted(texts)),
            written_words=earlier.written_words + "".join(f"{word} " for word in sorted(words)),
            private_values=tuple(map(encodable, self.labels().private_values)),
            steered_tool=steered_tool,
            source_tools=tuple(sorted(source_tools.union(earlier.source_tools))),
        )

    @cached_property
    def _indexes(self) -> _Indexes:
        indexes = _Indexes()
        for value in (self.earlier or NOTHING).private_values:
            indexes.labels.add_private(value)
        return indexes

    def _write(self, index: int) -> Arguments:
        writes = self._indexes.writes
        if index not in writes:
            writes[index] = Arguments(self.writes[index])
        return writes[index]

    def _index_links(self, reading: Reading) -> None:
        if reading.state.inner:  # an inner agent or a program can make up a link, as the model can
            return
        if reading.tool == _READ_RESULT:  # which may be showing just such a link again
            return
        # A page may well link to a part of its own address, which the model did not make up.
        known_links, made_up = [], []
        for text in reading.arguments.strings:
            if self._was_known_link(text, reading):
                known_links.append(text)
            else:
                made_up.append(text)
        made_up_text = letters_and_digits(" ".join(made_up))
        address = known_links[0] if known_links else None
        echoed = " ".join(reading.arguments.strings)
        for link in links.copyable_links(reading.prose, address=address, echoed=echoed):
            if letters_and_digits(link) not in made_up_text:
                self._indexes.first_shown.setdefault(link, reading.position)
                self._indexes.shown_by.setdefault((reading.tool, link), reading.position)

    def _was_known_link(self, text: str, reading: Reading) -> bool:
        """Whether the text is a link that the user or a result had given before this result came."""
        if not links.starts_with_scheme(text):
            return False
        if self._was_shown(text, before=reading.position):
            return True
        compact = letters_and_digits(text)
        return any(compact in self._compact_said(index) for index in range(reading.said_before))

    def _compact_said(self, index: int) -> str:
        known = self._indexes.compact_said
        if index not in known:
            known[index] = letters_and_digits(self.said[index])
        return known[index]

    def _was_shown(self, link: str, before: int) -> bool:
        position = self._indexes.first_shown.get(link)
        if position is None or position >= before:
            return False
        known = self._indexes.links_written
        if link not in known:
            compact = letters_and_digits(link)
            writes = range(self.reading(position).writes_before)
            texts = (self._write(index).compact for index in writes)
            was_written_earlier = self.earlier is not None and compact in self.earlier.written_text
            known[link] = was_written_earlier or any(compact in text for text in texts)
        return not known[link]
