"""The conversation as the model is to see it.

`entries` keeps every message as it first was, and `messages` is what is sent. Between prunings `messages`
only grows, so each request extends the last. A `Pruned` record rebuilds it from `entries`, and never changes
what is stored.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from ferrule.core import messages
from ferrule.core.calls import CallState
from ferrule.core.paging import first_bytes, page, page_prompt, prompt_id, stub
from ferrule.core.records import Prompt, Pruned, Reply, Setup, ToolChoice
from ferrule.core.request import Message, Request, ToolResult, ToolResults, UserMessage
from ferrule.core.tokens import IMAGE_CHARS, message_tokens, setup_tokens

_WORTH_A_STUB = 300  # characters
_RESTATED_BYTES = 2_000
_STEADYING_TOKENS = 500  # keeps a provider's fixed overhead from skewing the ratio on small requests
_UNPRUNED = Pruned()
_NOT_READ = UserMessage((), notice=True)
NO_PROMPT = Prompt(())
NO_SETUP = Setup("")


class Prefix(NamedTuple):
    """The request as it stood at one time. It is the first `length` of `messages`, a list that only grows."""

    setup: Setup
    messages: list[Message]
    length: int
    stale: int
    prompts: int  # how many of them it holds


class View:
    """The messages of the next request, and their estimated size."""

    def __init__(self) -> None:
        self.setup = NO_SETUP
        self.entries: list[Message] = []
        self.messages: list[Message] = []
        self.prompts: list[Prompt] = []
        self.prompt_numbers: dict[int, int] = {}  # from a prompt's index in `entries` to its number, from 1
        self.pruned = _UNPRUNED
        self.summary: UserMessage | None = None
        self.ratio = 1.0  # the provider's count over our estimate
        self.size = 0  # of the next request, in estimated tokens
        self.accepted = 0  # the size of the latest request that got a reply
        self._memo: dict[Any, Any] = {}
        self._stale = 0
        self._skipped = 0  # how many of the first entries were not read; see `skip`

    def skip(self, entries: int, prompts: int, kept: Iterable[tuple[int, int, Prompt]]) -> None:
        """Begin after this many entries and prompts, which a later summary is known to replace.

        `kept` has those of the prompts that are still sent, each after its index and its number.
        """
        self._skipped = entries
        self.entries = [_NOT_READ] * entries
        self.prompts = [NO_PROMPT] * prompts
        for index, number, prompt in kept:
            self.prompts[number - 1] = prompt
            self.prompt_numbers[index] = number
            self.entries[index] = UserMessage(page_prompt(prompt, number, most=None))

    @property
    def is_whole(self) -> bool:
        """False from a `skip` until that summary comes. Until then `messages` is not what was sent."""
        return self.pruned.summarised >= self._skipped

    def request(self, tool_choice: ToolChoice, only_tool: str | None = None) -> Request:
        """The next request."""
        return Request(self.setup, self.messages, tool_choice, only_tool, self._stale, self._memo)

    def prefix(self) -> Prefix:
        """The request as it stands now, or only its setup if the rest is not known."""
        if not self.is_whole:
            return Prefix(self.setup, [], 0, 0, 0)
        return Prefix(self.setup, self.messages, len(self.messages), self._stale, len(self.prompts))

    def set_up(self, setup: Setup) -> None:
        """Change what opens every request."""
        self.size += setup_tokens(setup) - setup_tokens(self.setup)
        self.setup = setup
        self._note_new_prefix()

    def add_prompt(self, prompt: Prompt) -> None:
        """Add the user's message."""
        self.prompts.append(prompt)
        number = self.prompt_numbers[len(self.entries)] = len(self.prompts)
        self._add(UserMessage(page_prompt(prompt, number, most=None)))

    def add_notice(self, text: str) -> None:
        """Add a message of ferrule's own."""
        self._add(_notice(text))

    def add_reply(self, reply: Reply) -> None:
        """Add the model's turn, and learn from its token count."""
        self.accepted = self.size
        reported = reply.usage.input_tokens // max(1, reply.usage.requests)
        if reported and self.is_whole:
            # Never below 1: pruning early costs little, and some servers count only uncached tokens.
            self.ratio = max(1.0, (reported + _STEADYING_TOKENS) / (self.accepted + _STEADYING_TOKENS))
        if reply.calls or reply.text.strip():  # providers refuse an empty turn
            self._add(reply)

    def add_results(self, calls: list[CallState]) -> None:
        """Add the results of those of a finished turn's calls that the model made."""
        results = tuple([_tool_result(state) for state in calls if state.sent])
        if results:
            self._add(ToolResults(results))

    def prune(self, pruned: Pruned) -> None:
        """Send less from now on. Raises ValueError if that would part calls from their results."""
        first_kept = self.entries[pruned.summarised : pruned.summarised + 1]
        starts_with_results = any(isinstance(entry, ToolResults) for entry in first_kept)
        if starts_with_results or not 0 <= pruned.summarised <= pruned.stubbed <= len(self.entries):
            raise ValueError("a pruning would part calls from their results")
        if pruned.summary is not None:
            self.summary = _notice(pruned.summary)
        self.pruned = pruned
        self.messages = self.after(pruned) if self.is_whole else []
        self.size = self.size_with(self.messages)
        self._note_new_prefix()

    @property
    def has_cut_prompts(self) -> bool:
        """Whether a notice in a prompt may tell the model to call `read_result`."""
        pruned = self.pruned
        is_shortened = pruned.earlier_prompt_chars or pruned.latest_prompt_chars
        return bool(is_shortened or pruned.prompts_left_out or pruned.withheld)

    @property
    def withheld_prompts(self) -> set[int]:
        """The numbers of the prompts that are left out because the provider refused them."""
        return {self.prompt_numbers[index] for index in self.pruned.withheld if index in self.prompt_numbers}

    def size_with(self, sent: list[Message]) -> int:
        """The size of a request with these messages."""
        return setup_tokens(self.setup) + sum(map(message_tokens, sent))

    def after(self, pruned: Pruned) -> list[Message]:
        """What would be sent after this pruning."""
        sent: list[Message] = []
        if count := pruned.prompts_left_out:
            text = messages.PROMPTS_LEFT_OUT.format(count=count, first=prompt_id(1), last=prompt_id(count))
            sent.append(_notice(text))
        for index, number in self.prompt_numbers.items():
            if index < pruned.summarised and number > pruned.prompts_left_out:
                sent.append(self._pruned_entry(index, pruned))
        if self.summary:
            sent.append(self.summary)
        sent += (self._pruned_entry(index, pruned) for index in range(pruned.summarised, len(self.entries)))
        self._restate_request(sent, min(_RESTATED_BYTES, pruned.latest_prompt_chars or _RESTATED_BYTES))
        return sent

    def _pruned_entry(self, index: int, pruned: Pruned) -> Message:
        entry = self.entries[index]
        if index in self.prompt_numbers:
            number = self.prompt_numbers[index]
            if index in pruned.withheld:
                return UserMessage((stub(prompt_id(number)),))
            is_latest = number == len(self.prompts)
            most = pruned.latest_prompt_chars if is_latest else pruned.earlier_prompt_chars
            if most is None:
                return entry
            return UserMessage(page_prompt(self.prompts[number - 1], number, most))
        if index in pruned.withheld:
            return stubbed(entry, longer_than=0)
        if index < pruned.stubbed:
            return stubbed(entry)
        if pruned.clip is not None:
            return clipped(entry, pruned.clip)
        return entry

    def _restate_request(self, sent: list[Message], most_bytes: int) -> None:
        """End with the user's request, which a pruning may have left far behind."""
        if not (self.prompts and sent):
            return
        request = "\n".join(part for part in self.prompts[-1].parts if isinstance(part, str))
        last = sent[-1]
        if not request or (isinstance(last, UserMessage) and not last.notice):
            return
        opening = first_bytes(request, most_bytes)
        if len(opening) < len(request):
            request = opening + "…"
        position = len(sent)
        if isinstance(last, UserMessage):  # a notice stays last, as it is what the model must answer
            position -= 1
        sent.insert(position, _notice(messages.REMINDER.format(request=request)))

    def _add(self, message: Message) -> None:
        self.entries.append(message)
        self.messages.append(message)
        self.size += message_tokens(message)

    def _note_new_prefix(self) -> None:
        self._memo = {}
        self._stale = len(self.messages)


def stubbed(entry: Message, longer_than: int = _WORTH_A_STUB) -> Message:
    """The message with a stub in place of each result that is long or has images."""
    if not isinstance(entry, ToolResults):
        return entry
    results = []
    for result in entry.results:
        if len(result.text) > longer_than or result.images:
            result = ToolResult(result.call, stub(result.call.id), result.is_error, note=result.note)
        results.append(result)
    return ToolResults(tuple(results))


def clipped(entry: Message, most: int) -> Message:
    """The message with each result cut to about `most` characters. Each keeps at least one image."""
    if not isinstance(entry, ToolResults):
        return entry
    results = []
    images_shown = max(1, most // IMAGE_CHARS)
    for result in entry.results:
        text = page(result.text, result.call.id, 0, most)
        if len(result.images) > images_shown:
            text += messages.IMAGES_CUT.format(shown=images_shown, total=len(result.images))
        results.append(replace(result, text=text, images=result.images[:images_shown]))
    return ToolResults(tuple(results))


def _notice(text: str) -> UserMessage:
    return UserMessage((text,), notice=True)


def _tool_result(state: CallState) -> ToolResult:
    result = state.result
    assert result is not None and state.sent is not None
    return ToolResult(
        state.sent,
        result.text,
        is_error=result.outcome != "ok",
        images=result.images,
        outside=result.outside,
        note=messages.EDITED.format(arguments=state.edit) if state.edited else "",
        found=result.found,
    )
