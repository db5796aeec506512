"""Words what a tool returned or raised as the `Result` that the model reads."""

from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from ferrule.core import messages
from ferrule.core.calls import CallState
from ferrule.core.content import Image
from ferrule.core.paging import page
from ferrule.core.records import Outcome, Result
from ferrule.errors import ToolError
from ferrule.runtime.state import RunState
from ferrule.tools.builtins import Passage
from ferrule.tools.failures import describe
from ferrule.tools.provenance import holds_free_text
from ferrule.tools.results import encode_result, without_fields
from ferrule.tools.tool import Tool


class WordedError(ToolError):
    """ferrule has written its text, from records that are masked already, so it is shown as it is."""


@dataclass(slots=True)
class ResultWriter:
    """For one call. Its execution keeps the two flags up to date."""

    run: RunState
    state: CallState
    tool: Tool
    took_effect: bool = False  # the write's function has returned
    may_have_taken_effect: bool = False  # an attempt at the write has ended with no sure answer

    def success(self, value: Any, seconds: float) -> Result:
        """The result for a value that the tool or the hook returned."""
        if isinstance(value, Passage):
            return self._page_of(value)
        try:
            text, images = encode_result(value, self.tool.fields)
            is_json = _is_json(value, text, self.tool)
            outside = self._is_outside(value, text, is_json) or (bool(images) and not self.tool.trusted)
        except Exception as error:
            self.run.note_exception(self.state, "encoding the result", error)
            text = f"The tool ran, but its value (a {type(value).__name__}) cannot be shown as JSON."
            return self._result(text, "ok", seconds)
        return self._result(text, "ok", seconds, outside=outside, images=images, is_json=is_json)

    def failure(self, error: BaseException, seconds: float) -> Result:
        """The result for an exception that the tool or the hook raised or returned."""
        if isinstance(error, ToolError):
            self.run.recorder.exceptions[self.state.call.id] = error
        else:
            self.run.note_exception(self.state, "the tool", error)
        text = str(error) if isinstance(error, WordedError) else describe(error, self.tool.secrets)
        outside = not self.tool.trusted and text != type(error).__name__
        if self.may_have_taken_effect:
            text = messages.UNKNOWN.format(cause=text)
        elif self.took_effect:
            text = f"The call ran and took effect, so do not repeat it. Handling its result failed: {text}"
        return self._result(text, "error", seconds, outside=outside)

    def _is_outside(self, value: Any, text: str, is_json: bool) -> bool:
        if self.tool.trusted:
            return False
        if self.tool.trusted_fields and is_json:
            return holds_free_text(
                None if isinstance(value, str) else value, without_fields(text, self.tool.trusted_fields)
            )
        return holds_free_text(value, text)

    def _result(
        self,
        whole: str,
        outcome: Outcome,
        seconds: float,
        outside: bool = False,
        images: tuple[Image, ...] = (),
        is_json: bool = False,
    ) -> Result:
        if self.may_have_taken_effect:  # a hook may have swallowed the failure, but it cannot know more
            outcome = "unknown"
        call_id, most = self.state.call.id, self.run.config.max_result_chars
        is_cut = len(whole) > most
        return Result(
            call_id,
            page(whole, call_id, 0, most) if is_cut else whole,
            outcome,
            images=images,
            whole=whole if is_cut else None,
            outside=outside,
            trusted=self.tool.trusted,
            seconds=seconds,
            is_json=is_json,
            took_effect=self.took_effect and outcome == "error",
            # In a string, an outsider could write what looks like a trusted field.
            trusted_fields=self.tool.trusted_fields if is_json else (),
            choice_fields=self.tool.choice_fields if is_json else (),
            private_fields=self.tool.private_fields,
        )

    def _page_of(self, passage: Passage) -> Result:
        call_id = self.state.call.id
        text = page(passage.whole, passage.source, passage.offset, self.run.config.max_result_chars)
        is_only_copy = passage.source == call_id and text != passage.whole
        return Result(
            call_id,
            text,
            images=passage.images,
            whole=passage.whole if is_only_copy else None,
            outside=passage.outside,
            found=passage.found,
        )


def _is_json(value: Any, text: str, tool: Tool) -> bool:
    """A tool with `fields` says that its text is JSON, and the encoder has then read it as such."""
    if not isinstance(value, str | bytes | Image) or (isinstance(value, bytes) and not tool.fields):
        return True
    if not tool.fields or isinstance(value, Image) or text[:1] not in ("{", "["):
        return False
    try:
        from_json(text)
    except ValueError:
        return False
    return True
