"""The conversation as the model is to see it. It only grows, so each request extends the last."""

import json
from typing import Any

from ferrule.core import messages
from ferrule.core.content import Outside, fence
from ferrule.core.records import Prompt, Reply, Setup, ToolChoice
from ferrule.core.request import Message, Request, ToolResult, ToolResults, UserMessage
from ferrule.core.turn import CallState


class View:
    def __init__(self) -> None:
        self.setup = Setup("")
        self._messages: list[Message] = []
        self._memo: dict[Any, Any] = {}
        self._stale = 0

    def request(self, tool_choice: ToolChoice, only_tool: str | None = None) -> Request:
        return Request(self.setup, self._messages, tool_choice, only_tool, self._stale, self._memo)

    def set_up(self, setup: Setup) -> None:
        self.setup, self._memo, self._stale = setup, {}, len(self._messages)

    def add_prompt(self, prompt: Prompt) -> None:
        parts = tuple(fence(part.text) if isinstance(part, Outside) else part for part in prompt.parts)
        self._messages.append(UserMessage(parts))

    def add_notice(self, text: str) -> None:
        self._messages.append(UserMessage((text,), notice=True))

    def add_reply(self, reply: Reply) -> None:
        if reply.calls or reply.text.strip():  # providers refuse an empty turn
            self._messages.append(reply)

    def add_results(self, calls: list[CallState]) -> None:
        self._messages.append(ToolResults(tuple(map(_tool_result, calls))))


def _tool_result(state: CallState) -> ToolResult:
    result, note = state.result, ""
    assert result is not None
    if state.edited and state.checked:  # or the model would report what it asked for, not what ran
        arguments = state.checked.proposed or state.checked.arguments
        note = messages.EDITED.format(arguments=json.dumps(arguments, ensure_ascii=False))
    return ToolResult(state.call, result.text, result.outcome != "ok", result.images, result.outside, note)
