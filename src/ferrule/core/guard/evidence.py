"""What the model has been shown, sorted by who could have written it.

Results are only filed here. They are parsed when a question first needs them, so a run that makes no
guarded call pays next to nothing.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any

from ferrule.core import messages
from ferrule.core.content import Outside
from ferrule.core.guard import spotting
from ferrule.core.records import Checked, JsonObject, Prompt, Result, Scope, Setup
from ferrule.core.turn import CallState

PROMPT = "the prompt"


class Evidence:
    def __init__(self) -> None:
        self.sources: dict[str, None] = {}  # what brought outside text, in order
        self.granted_tools: set[str] = set()
        self._granted_targets: set[tuple[str, str]] = set()
        self._system = ""
        self._words: list[str] = []  # the user's own
        self._readings: list[_Reading] = []
        self._trusted: list[_Reading] = []
        self._written: list[_Arguments] = []
        self._links: dict[str, list[_Reading]] = {}
        self._private: set[str] = set()
        self._scanned_for_links = self._scanned_for_private = 0

    def add_setup(self, setup: Setup) -> None:
        self._system = setup.system.removeprefix(messages.INSTRUCTIONS)

    def add_prompt(self, prompt: Prompt) -> None:
        self._words += [part for part in prompt.parts if isinstance(part, str)]
        if any(isinstance(part, Outside) for part in prompt.parts):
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
            arguments = _Arguments(checked.arguments)
            if steered and state.writes and state.started:
                self._written.append(arguments)
            if result.outcome == "ok":
                self._readings.append(_Reading(result, arguments, len(self._written), steered))
                if result.trusted:
                    self._trusted.append(self._readings[-1])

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
        number = spotting.as_number(value)
        if any(_names(text, parameter, value, number) for text in (self._system, *self._words)):
            return True
        return any(
            reading.names(parameter, value, number) and not self._echoes(reading, str(value))
            for reading in reversed(self._trusted)
        )

    def user_gave(self, text: str) -> bool:
        wanted = spotting.squashed(text)
        return any(wanted in spotting.squashed(words) for words in (self._system, *self._words))

    def has_shown(self, link: str) -> bool:
        """Whether a result held this very link, other than by repeating the model."""
        for reading in self._readings[self._scanned_for_links :]:
            for found in spotting.links(reading.prose):
                for spelling in {found, found.replace("&amp;", "&"), found.partition("'")[0]}:
                    self._links.setdefault(spelling, []).append(reading)
        self._scanned_for_links = len(self._readings)
        return any(not self._echoes(reading, link, by_words=False) for reading in self._links.get(link, ()))

    def private_values(self) -> set[str]:
        for reading in self._readings[self._scanned_for_private :]:
            self._private.update(spotting.private_values(reading.text))
        self._scanned_for_private = len(self._readings)
        return self._private

    def _echoes(self, reading: "_Reading", value: str, by_words: bool = True) -> bool:
        """The model may have put the value there: as this call's argument, or by an earlier write."""
        given = (reading.arguments, *self._written[: reading.writes_before])
        return any(arguments.hold(value, by_words) for arguments in given)


def _names(text: str, parameter: str, value: Any, number: Decimal | None) -> bool:
    if number is None:
        value = str(value)
        bare = (
            value.removesuffix("/") if re.fullmatch(r"\w+://[^/]+/", value) else value
        )  # as URL types add it
        return any(spotting.stands_whole(spelling, text) for spelling in {value, bare})
    return number in spotting.labelled_numbers(parameter, text)


class _Arguments:
    def __init__(self, arguments: JsonObject) -> None:
        self.values = arguments

    def hold(self, value: str, by_words: bool) -> bool:
        """Loose on purpose: a tool may change case, strip spaces, or join two arguments."""
        squashed = spotting.squashed(value)
        if len(squashed) >= 6 and squashed in self._squashed:
            return True
        return by_words and self._words.issuperset(re.findall(r"[^\W_]+", value.casefold()))

    @cached_property
    def _text(self) -> str:
        return " ".join(map(str, spotting.leaves(list(self.values.values()))))

    @cached_property
    def _squashed(self) -> str:
        return spotting.squashed(self._text)

    @cached_property
    def _words(self) -> set[str]:
        return set(re.findall(r"[^\W_]+", self._text.casefold()))


class _Reading:
    """A successful result. `steered` means that outside text may have chosen its arguments."""

    def __init__(self, result: Result, arguments: _Arguments, writes_before: int, steered: bool) -> None:
        self.text = result.whole or result.text
        self.arguments = arguments
        self.writes_before = writes_before
        self._steered = steered

    def names(self, parameter: str, value: Any, number: Decimal | None) -> bool:
        if number is not None and number in self._numbers:
            # A lone number may be sheer arithmetic on what the model passed in.
            return not (self._steered and self.arguments.values and spotting.as_number(self.text) is not None)
        return _names(self.prose, parameter, value, number)

    @cached_property
    def prose(self) -> str:
        return "\n".join(leaf for leaf in self._leaves() if isinstance(leaf, str))

    @cached_property
    def _numbers(self) -> set[Decimal | None]:
        return set(map(spotting.as_number, self._leaves()))

    def _leaves(self) -> Iterator[Any]:
        with suppress(ValueError, RecursionError):
            return iter(list(spotting.leaves(json.loads(self.text))))
        return iter([self.text])
