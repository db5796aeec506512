"""The conversation as the model is to see it.

Between prunings it only grows, so each request extends the last. Pruning changes what is sent, never
what is stored: `entries` keeps every message as it first was.
"""

from dataclasses import replace
from typing import Any

from ferrule.core import messages
from ferrule.core.content import Outside, fence
from ferrule.core.paging import page, stub
from ferrule.core.records import Prompt, Pruned, Reply, Setup, ToolChoice
from ferrule.core.request import Message, Request, ToolResult, ToolResults, UserMessage
from ferrule.core.tokens import IMAGE_CHARS, message_tokens, setup_tokens
from ferrule.core.turn import CallState

_WORTH_A_STUB = 300  # characters
_RESTATED = 2_000
_STEADYING_TOKENS = 500  # keeps a provider's fixed overhead from skewing the ratio on small requests
_BLANK, _UNPRUNED = Setup(""), Pruned()


class View:
    def __init__(self) -> None:
        self.setup = _BLANK
        self.entries: list[Message] = []
        self.messages: list[Message] = []
        self.pruned = _UNPRUNED
        self.summary: UserMessage | None = None
        self.ratio = 1.0  # the provider's count over our estimate
        self.size = 0  # of the next request, in estimated tokens
        self.accepted = 0  # the size of the latest request that got a reply
        self._restatement = ""
        self._memo: dict[Any, Any] = {}
        self._stale = 0

    def request(self, tool_choice: ToolChoice, only_tool: str | None = None) -> Request:
        return Request(self.setup, self.messages, tool_choice, only_tool, self._stale, self._memo)

    def set_up(self, setup: Setup) -> None:
        self.size += setup_tokens(setup) - setup_tokens(self.setup)
        self.setup, self._memo, self._stale = setup, {}, len(self.messages)

    def add_prompt(self, prompt: Prompt) -> None:
        parts = tuple(fence(part.text) if isinstance(part, Outside) else part for part in prompt.parts)
        self._restatement = "\n".join(part for part in prompt.parts if isinstance(part, str))
        self._add(UserMessage(parts))

    def add_notice(self, text: str) -> None:
        self._add(UserMessage((text,), notice=True))

    def add_reply(self, reply: Reply) -> None:
        self.accepted = self.size
        if reported := reply.usage.input_tokens // max(1, reply.usage.requests):
            # Never below 1: pruning early costs little, and some servers count only uncached tokens.
            self.ratio = max(1.0, (reported + _STEADYING_TOKENS) / (self.accepted + _STEADYING_TOKENS))
        if reply.calls or reply.text.strip():  # providers refuse an empty turn
            self._add(reply)

    def add_results(self, calls: list[CallState]) -> None:
        self._add(ToolResults(tuple(map(_tool_result, calls))))

    def prune(self, pruned: Pruned) -> None:
        cuts = (pruned.summarised, pruned.stubbed)
        if not 0 <= cuts[0] <= cuts[1] <= len(self.entries) or any(
            isinstance(entry, ToolResults) for entry in self.entries[cuts[0] : cuts[0] + 1]
        ):
            raise ValueError("a pruning would part calls from their results")
        if pruned.summary is not None:
            self.summary = UserMessage((pruned.summary,), notice=True)
        self.pruned = pruned
        self.messages = self.arranged(pruned)
        self.size = self.size_with(self.messages)
        self._memo, self._stale = {}, len(self.messages)

    def size_with(self, sent: list[Message]) -> int:
        return setup_tokens(self.setup) + sum(map(message_tokens, sent))

    def arranged(self, pruned: Pruned) -> list[Message]:
        """What would be sent after this pruning."""
        old, recent = self.entries[: pruned.summarised], self.entries[pruned.stubbed :]
        sent: list[Message] = [entry for entry in old if isinstance(entry, UserMessage) and not entry.notice]
        sent += [self.summary] if self.summary else []
        sent += map(stubbed, self.entries[pruned.summarised : pruned.stubbed])
        sent += recent if pruned.clip is None else (clipped(entry, pruned.clip) for entry in recent)
        last = sent[-1] if sent else None
        if self._restatement and not (isinstance(last, UserMessage) and not last.notice):
            cut = "…" * (len(self._restatement) > _RESTATED)
            reminder = messages.REMINDER.format(request=self._restatement[:_RESTATED] + cut)
            # Before any notice, which is what the model must answer.
            sent.insert(len(sent) - isinstance(last, UserMessage), UserMessage((reminder,), notice=True))
        return sent

    def _add(self, message: Message) -> None:
        self.entries.append(message)
        self.messages.append(message)
        self.size += message_tokens(message)


def stubbed(entry: Message) -> Message:
    if not isinstance(entry, ToolResults):
        return entry
    return ToolResults(
        tuple(
            ToolResult(result.call, stub(result.call.id), result.is_error, note=result.note)
            if len(result.text) > _WORTH_A_STUB or result.images
            else result
            for result in entry.results
        )
    )


def clipped(entry: Message, most: int) -> Message:
    if not isinstance(entry, ToolResults):
        return entry
    results, shown = [], max(1, most // IMAGE_CHARS)
    for each in entry.results:
        text = page(each.text, each.call.id, 0, most)
        if len(each.images) > shown:
            text += messages.IMAGES_CUT.format(shown=shown, total=len(each.images))
        results.append(replace(each, text=text, images=each.images[:shown]))
    return ToolResults(tuple(results))


def _tool_result(state: CallState) -> ToolResult:
    result, note = state.result, messages.EDITED.format(arguments=state.edit) if state.edited else ""
    assert result is not None
    is_error = result.outcome != "ok"
    return ToolResult(state.sent, result.text, is_error, result.images, result.outside, note, result.found)
