"""What the model has been shown, sorted by who could have written it.

Results are only filed here. Each is parsed and indexed once, when a question first needs it, so a run that
makes no guarded call pays next to nothing, and a long one pays no more for each check.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from itertools import islice
from typing import Any

from ferrule.core import messages
from ferrule.core.content import Outside
from ferrule.core.guard import links, private, spotting
from ferrule.core.records import Checked, JsonObject, Prompt, Scope, Setup
from ferrule.core.turn import CallState

PROMPT = "the prompt"
_NO_COINCIDENCE = 100_000  # a number this large in a trusted result is the same thing, whatever its key


class Evidence:
    def __init__(self) -> None:
        self.sources: dict[str, None] = {}  # what brought outside text, in order
        self.granted_tools: set[str] = set()
        self._granted_targets: set[tuple[str, str]] = set()
        self._system = ""
        self._words: list[str] = []  # the user's own
        self._results: list[CallState] = []  # the successful ones
        self._moments: list[tuple[int, bool]] = []  # for each, the writes before it, and if it was steered
        self._written: list[_Arguments] = []
        self._trusted: dict[str, list[_Reading]] = {}  # by each word in them
        self._links: dict[str, int] = {}  # with the writes before the first result that showed each
        self._squashed: dict[str, str] = {}
        self._scanned: dict[str, int] = {}

    def add_setup(self, setup: Setup) -> None:
        self._system = setup.system.removeprefix(messages.INSTRUCTIONS)

    def add_prompt(self, prompt: Prompt) -> None:
        for part in prompt.parts:
            if isinstance(part, str):
                self._words.append(part)
            elif isinstance(part, Outside):
                self.sources[PROMPT] = None

    def add_turn(self, calls: list[CallState]) -> None:
        """The model sees a turn's results together, so they bear only on later turns."""
        steered = bool(self.sources)
        for state in calls:
            result, checked = state.result, state.checked
            if result is None or checked is None:
                continue
            if result.outside:
                self.sources[state.call.name] = None
            if steered and state.writes and state.started:
                self._written.append(_Arguments(checked.arguments))
            if result.outcome == "ok":
                self._moments.append((len(self._written), steered))
                self._results.append(state)

    def grant(self, tool: str, checked: Checked, scope: Scope) -> None:
        if scope == "tool":
            self.granted_tools.add(tool)
        else:
            self._granted_targets.update((tool, target) for target in checked.targets)

    def clears(self, tool: str, parameter: str, value: Any) -> bool:
        """Whether a person or a trusted result, and not only the model, has named this target."""
        if (tool, str(value)) in self._granted_targets:
            return True
        if isinstance(value, bool):
            return False
        target = _Target(value, spotting.subject(tool, (parameter,)))
        if any(map(target.is_named_in, (self._system, *self._words))):
            return True
        for reading in self._unscanned("trusted"):
            for word in reading.index_words() if reading.trusted else ():
                self._trusted.setdefault(word, []).append(reading)
        candidates = (self._trusted.get(word, []) for word in target.index_words)
        for reading in min(candidates, key=len, default=[]):
            if reading.names(target) and not reading.arguments.hold(target):
                # The earliest has the fewest writes before it, so no later one could do better.
                return not any(write.hold(target) for write in islice(self._written, reading.writes_before))
        return False

    def user_gave(self, text: str) -> bool:
        wanted = spotting.squashed(text)
        for words in (self._system, *self._words):
            if words not in self._squashed:
                self._squashed[words] = spotting.squashed(words)
            if wanted in self._squashed[words]:
                return True
        return False

    def has_shown(self, link: str) -> bool:
        """Whether a result held this very link, other than by repeating the model."""
        for reading in self._unscanned("links"):
            # A page may well link to a part of its own address, which the model did not make up.
            given = reading.arguments.strings
            made_up = spotting.squashed(" ".join(text for text in given if not self._is_known(text)))
            address = next(filter(self._is_known, given), None)
            for found in links.offered(reading.prose, address, " ".join(given)):
                if found not in self._links and spotting.squashed(found) not in made_up:
                    self._links[found] = reading.writes_before
        return self._was_shown(link)

    def private_values(self) -> list[private.KnownValues]:
        for reading in self._unscanned("private"):
            for value in private.labelled_values(reading.text):
                self._private.add(value)
        return [self._private]

    @cached_property
    def _private(self) -> private.KnownValues:
        return private.KnownValues()

    def _was_shown(self, link: str) -> bool:
        squashed, writes = spotting.squashed(link), islice(self._written, self._links.get(link, 0))
        if link not in self._links or any(squashed in write.squashed for write in writes):
            return False
        self._links[link] = 0  # those writes need not be searched again
        return True

    def _is_known(self, text: str) -> bool:
        return links.starts_with_scheme(text) and (self._was_shown(text) or self.user_gave(text))

    def _unscanned(self, purpose: str) -> Iterator["_Reading"]:
        while (index := self._scanned.get(purpose, 0)) < len(self._results):
            yield _Reading(self._results[index], *self._moments[index])
            self._scanned[purpose] = index + 1


class DelegatedEvidence(Evidence):
    """An inner agent's. Its prompt was written by a model, so it clears nothing, and carries the mark.

    What the caller's user said, and the caller's trusted results, still count.
    """

    def __init__(self, caller: Evidence) -> None:
        super().__init__()
        self._caller = caller
        self._written = caller._written  # either may read back what the other stored
        self.granted_tools = caller.granted_tools
        self._granted_targets = caller._granted_targets

    def add_prompt(self, prompt: Prompt) -> None:
        self.sources.update(self._caller.sources)

    def clears(self, tool: str, parameter: str, value: Any) -> bool:
        return super().clears(tool, parameter, value) or self._caller.clears(tool, parameter, value)

    def user_gave(self, text: str) -> bool:
        return super().user_gave(text) or self._caller.user_gave(text)

    def has_shown(self, link: str) -> bool:
        return super().has_shown(link) or self._caller.has_shown(link)

    def private_values(self) -> list[private.KnownValues]:
        return super().private_values() + self._caller.private_values()


def _index_words(text: str) -> set[str]:
    """Runs of ASCII, and other letters one by one. A value that stands whole in a text shares them all."""
    digits_joined = re.sub(r"(?<=\d),(?=\d{3})", "", text)
    return set(re.findall(r"[a-z0-9]+|[^\W_]", f"{text} {digits_joined}".casefold()))


def _plain_words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


class _Target:
    def __init__(self, value: Any, nouns: frozenset[str]) -> None:
        self.number = spotting.as_number(value)
        self.text = str(value) if self.number is None else f"{abs(self.number).normalize():f}"
        self.nouns = nouns
        self.squashed = spotting.squashed(self.text)
        self.words = _plain_words(self.text)
        self.index_words = _index_words(self.text if self.number is None else str(abs(int(self.number))))

    def is_named_in(self, prose: str) -> bool:
        if self.number is not None:
            return self.number in spotting.labelled_numbers(self.nouns, prose)
        bare_site = re.fullmatch(r"(\w+://[^/]+)/", self.text)  # URL types add the slash
        return spotting.stands_whole(self.text, prose) or bool(
            bare_site and spotting.stands_whole(bare_site[1], prose)
        )


class _Arguments:
    def __init__(self, arguments: JsonObject) -> None:
        self.values = arguments

    def hold(self, target: _Target) -> bool:
        """Loose on purpose: a tool may change case, strip spaces, or join two arguments."""
        is_part = len(target.squashed) >= 6 and target.squashed in self.squashed
        return is_part or self._words.issuperset(target.words)

    @cached_property
    def strings(self) -> list[str]:
        return [str(leaf) for _, leaf in spotting.leaves(list(self.values.values()))]

    @cached_property
    def squashed(self) -> str:
        return spotting.squashed(" ".join(self.strings))

    @cached_property
    def _words(self) -> set[str]:
        text = " ".join(self.strings)
        return {*_plain_words(text), *_index_words(text)}


class _Reading:
    """A successful result. `steered` means that outside text may have chosen its arguments."""

    def __init__(self, state: CallState, writes: int, steered: bool) -> None:
        assert state.result and state.checked
        self.text = state.result.whole or state.result.text
        self.trusted = state.result.trusted
        self.arguments = _Arguments(state.checked.arguments)
        self.writes_before = writes
        self._tool = state.call.name
        self._steered = steered

    def names(self, target: _Target) -> bool:
        if target.number is not None and target.number in self._numbers:
            if self._steered and self.arguments.values and spotting.as_number(self.text) is not None:
                return False  # a lone number may be sheer arithmetic on what the model passed in
            # Event 27 is not mail 27, nor is a size of 27.
            subjects = (spotting.subject(self._tool, keys) for keys in self._numbers[target.number])
            if target.number >= _NO_COINCIDENCE or any(
                not nouns or nouns & target.nouns for nouns in subjects
            ):
                return True
        return target.is_named_in(self.prose)

    @cached_property
    def prose(self) -> str:
        return "\n".join(leaf for _, leaf in self._leaves() if isinstance(leaf, str))

    def index_words(self) -> set[str]:
        return _index_words(f"{self.prose}\n{' '.join(map(str, self._numbers))}")

    @cached_property
    def _numbers(self) -> dict[Decimal, set[tuple[str, ...]]]:
        """Each number, with the keys under which it stands."""
        numbers: dict[Decimal, set[tuple[str, ...]]] = {}
        for keys, leaf in self._leaves():
            if (number := spotting.as_number(leaf)) is not None:
                numbers.setdefault(number, set()).add(keys)
        return numbers

    def _leaves(self) -> list[tuple[tuple[str, ...], Any]]:
        with suppress(ValueError, RecursionError):
            return list(spotting.leaves(json.loads(self.text)))
        return [((), self.text)]
