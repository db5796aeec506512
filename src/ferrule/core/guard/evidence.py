"""What the model has been shown, sorted by who could have written it.

The transcript adds its setups, prompts and finished turns here. Adding only files them. A result is parsed
and indexed when a question first needs it, so a run that makes no guarded call pays next to nothing, and a
long run does not read its results again for each check.

An answer depends on the records alone, and never on what was asked before. So each result is filed with
what was true when it arrived: what the user had written, and how many writes had been made. An index reads
only that, and is the same whenever it is built. Indexing a result twice changes nothing either, so
`has_shown` may be asked from several threads.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

from ferrule.core import messages
from ferrule.core.calls import CallState
from ferrule.core.content import Outside
from ferrule.core.guard import links, private
from ferrule.core.guard.parsed import ParsedArguments, ParsedResult, Target
from ferrule.core.guard.text_matching import letters_and_digits, subject_nouns
from ferrule.core.records import JsonObject, Prompt, Result, Setup

PROMPT = "the prompt"  # the source of an `Outside` part


@dataclass
class _UserText:
    """A system text, or a part of a prompt that the user wrote."""

    text: str

    @cached_property
    def compact(self) -> str:
        return letters_and_digits(self.text)


class _UserSnapshot(NamedTuple):
    """What the user had written at one time. The list of prompts only grows, so it need not be copied."""

    systems: tuple[_UserText, ...]
    prompts: list[_UserText]
    prompt_count: int

    def contains(self, text: str) -> bool:
        wanted = letters_and_digits(text)
        written = chain(self.systems, islice(self.prompts, self.prompt_count))
        return any(wanted in each.compact for each in written)


class _FiledResult(NamedTuple):
    """A successful result, with what was true when it arrived."""

    tool: str
    arguments: JsonObject
    result: Result
    after_mark: bool  # outside text may have chosen the arguments
    writes_before: int
    user: _UserSnapshot

    def parse(self) -> ParsedResult:
        return ParsedResult(self.tool, self.arguments, self.result, after_mark=self.after_mark)


class Evidence:
    """Says who named a value: the user, a trusted tool, some result, or only the model.

    `sources` names what brought outside text, in order. The conversation is marked once it has an entry.
    """

    def __init__(self) -> None:
        self.sources: dict[str, None] = {}
        self._system = _UserText("")
        self._prompts: list[_UserText] = []
        self._results: list[_FiledResult] = []
        self._writes: list[ParsedArguments] = []  # those that started after the mark
        self._indexed = {"trusted": 0, "links": 0, "private": 0}  # how many results each index has read
        self._trusted_by_word: dict[str, list[tuple[int, ParsedResult]]] = {}  # with each one's position
        self._first_shown: dict[str, int] = {}  # for each link, the position of a result
        self._link_was_stored: dict[str, bool] = {}
        self._private = private.KnownValues()

    def add_setup(self, setup: Setup) -> None:
        """Replace the system text. ferrule's own instructions in it clear nothing."""
        self._system = _UserText(setup.system.removeprefix(messages.INSTRUCTIONS))

    def add_prompt(self, prompt: Prompt) -> None:
        """File the user's words. An `Outside` part sets the mark instead."""
        for part in prompt.parts:
            if isinstance(part, str):
                self._prompts.append(_UserText(part))
            elif isinstance(part, Outside):
                self.sources[PROMPT] = None

    def add_turn(self, calls: list[CallState]) -> None:
        """File a finished turn. The model sees its results together, so they bear only on later turns."""
        after_mark = bool(self.sources)
        user = self._user_snapshot()
        for state in calls:
            result = state.result
            if result is None:
                continue
            if result.outside:
                self.sources[state.call.name] = None
            if state.checked is None:
                continue
            arguments = state.checked.arguments
            if after_mark and state.writes and state.started:
                self._writes.append(ParsedArguments(arguments))
            if result.outcome == "ok":
                filed = _FiledResult(
                    tool=state.call.name,
                    arguments=arguments,
                    result=result,
                    after_mark=after_mark,
                    writes_before=len(self._writes),
                    user=user,
                )
                self._results.append(filed)

    def clears(self, tool: str, parameter: str, value: Any) -> bool:
        """Whether the user or a trusted result, and not only the model, has named this target."""
        if isinstance(value, bool):
            return False
        target = Target(value, subject_nouns(tool, (parameter,)))
        if any(target.is_named_in(each.text) for each in (self._system, *self._prompts)):
            return True
        return self._trusted_result_names(target)

    def user_gave(self, text: str) -> bool:
        """Whether the text is in a prompt or the system text, whatever its case, spacing and punctuation."""
        return self._user_snapshot().contains(text)

    def has_shown(self, link: str) -> bool:
        """Whether a result contained this very link, other than by repeating the model."""
        self._update_index("links", self._index_links)
        return self._was_shown(link, before=len(self._results))

    def private_values(self) -> list[private.KnownValues]:
        """The values that any result so far has labelled as a password, a PIN or the like."""
        self._update_index("private", self._index_private_values)
        return [self._private]

    def _user_snapshot(self) -> _UserSnapshot:
        return _UserSnapshot((self._system,), self._prompts, len(self._prompts))

    def _update_index(self, name: str, index_result: Callable[[int], None]) -> None:
        for position in range(self._indexed[name], len(self._results)):
            index_result(position)
            self._indexed[name] = position + 1

    def _writes_before(self, position: int) -> list[ParsedArguments]:
        """The writes whose values the result at this position may have read back."""
        return self._writes[: self._results[position].writes_before]

    def _trusted_result_names(self, target: Target) -> bool:
        self._update_index("trusted", self._index_trusted_words)
        # A result that names the target has all of its words, so the rarest word gives the fewest to read.
        # They are sorted so that a tie does not depend on the process's hash seed.
        candidates = [self._trusted_by_word.get(word, []) for word in sorted(target.index_words)]
        for position, result in min(candidates, key=len, default=[]):
            if result.names(target) and not result.arguments.contain(target):
                # The earliest has the fewest writes before it, so no later one could do better.
                return not any(write.contain(target) for write in self._writes_before(position))
        return False

    def _index_trusted_words(self, position: int) -> None:
        filed = self._results[position]
        if not filed.result.trusted:
            return
        result = filed.parse()
        entry = (position, result)
        for word in result.index_words():
            self._trusted_by_word.setdefault(word, []).append(entry)

    def _index_private_values(self, position: int) -> None:
        for value in private.labelled_values(self._results[position].parse().text):
            self._private.add(value)

    def _index_links(self, position: int) -> None:
        result = self._results[position].parse()
        # A page may well link to a part of its own address, which the model did not make up.
        known_links, made_up = [], []
        for text in result.arguments.strings:
            if self._was_known_link(text, position):
                known_links.append(text)
            else:
                made_up.append(text)
        made_up_text = letters_and_digits(" ".join(made_up))
        address = known_links[0] if known_links else None
        echoed = " ".join(result.arguments.strings)
        for link in links.copyable_links(result.prose, address=address, echoed=echoed):
            if link not in self._first_shown and letters_and_digits(link) not in made_up_text:
                self._first_shown[link] = position

    def _was_known_link(self, text: str, position: int) -> bool:
        """Whether the text is a link that the user or a result had given before this result came."""
        if not links.starts_with_scheme(text):
            return False
        return self._was_shown(text, before=position) or self._results[position].user.contains(text)

    def _was_shown(self, link: str, *, before: int) -> bool:
        position = self._first_shown.get(link)
        if position is None or position >= before:
            return False
        if link not in self._link_was_stored:
            compact = letters_and_digits(link)
            writes = self._writes_before(position)
            self._link_was_stored[link] = any(compact in write.compact for write in writes)
        return not self._link_was_stored[link]


class DelegatedEvidence(Evidence):
    """The evidence of an inner agent.

    Its prompt was written by a model, so it clears nothing, and it carries the caller's mark. What the
    caller's user wrote and what the caller's results showed still count.
    """

    def __init__(self, caller: Evidence) -> None:
        super().__init__()
        self._caller = caller
        self._writes = caller._writes  # either may read back what the other stored

    def add_prompt(self, prompt: Prompt) -> None:
        """Take over the caller's mark, and ignore the words."""
        self.sources.update(self._caller.sources)

    def clears(self, tool: str, parameter: str, value: Any) -> bool:
        """Whether this agent's evidence or its caller's clears the target."""
        return super().clears(tool, parameter, value) or self._caller.clears(tool, parameter, value)

    def has_shown(self, link: str) -> bool:
        """Whether this agent or its caller was shown the link."""
        return super().has_shown(link) or self._caller.has_shown(link)

    def private_values(self) -> list[private.KnownValues]:
        """The labelled values in this agent's results and in its caller's."""
        return super().private_values() + self._caller.private_values()

    def _user_snapshot(self) -> _UserSnapshot:
        callers = self._caller._user_snapshot()
        return callers._replace(systems=(self._system, *callers.systems))
