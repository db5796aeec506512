"""Applies the answer filter to a typed answer: to each string by itself, since that is how a page gets it."""

import json
import re
from collections.abc import Callable

from ferrule.core.guard.answers import AnswerFilter
from ferrule.patterns import pattern

_JSON_STARTS = '{["`'
_STRING_BODY = pattern(r'(?:[^"\\]++|\\.)*+', re.DOTALL)
# No JSON has these outside its strings, and nothing loads without one of them.
_BETWEEN_STRINGS = str.maketrans({"!": "", "<": "&lt;", "(": "\\("})


class TypedAnswerFilter:
    """Is used as an `AnswerFilter` is. A string is held back until it is complete."""

    def __init__(self, make_filter: Callable[[], AnswerFilter]) -> None:
        self._make_filter = make_filter
        self._has_begun = False
        self._prose: AnswerFilter | None = None  # set if the answer turns out to be no JSON
        self._string: list[str] | None = None  # the pieces of the open string
        self._backslash = ""  # at the end of the latest piece, where it waits for what it escapes

    def feed(self, text: str) -> str:
        """Take the next piece, and return as much as can be shown now."""
        if not self._has_begun and text.strip():
            self._has_begun = True
            if text.lstrip()[0] not in _JSON_STARTS:
                self._prose = self._make_filter()
        if self._prose:
            return self._prose.feed(text)
        return self._feed_json(text)

    def finish(self) -> str:
        """Return what was held back. Call it once, when the answer is over."""
        if self._prose:
            return self._prose.finish()
        if self._string is None:
            return ""
        return '"' + self._filtered("".join(self._string) + self._backslash)

    def _feed_json(self, text: str) -> str:
        text, self._backslash = self._backslash + text, ""
        shown = []
        start = 0
        while start < len(text):
            if self._string is None:
                quote = text.find('"', start)
                end = len(text) if quote < 0 else quote
                shown.append(text[start:end].translate(_BETWEEN_STRINGS))
                self._string = None if quote < 0 else []
            else:
                body = _STRING_BODY.match(text, start)
                assert body is not None  # the pattern matches the empty string too
                self._string.append(body[0])
                end = body.end()
                if text.startswith('"', end):
                    shown.append(self._shown_string("".join(self._string)))
                    self._string = None
                else:
                    self._backslash = text[end:]
            start = end + 1
        return "".join(shown)

    def _shown_string(self, body: str) -> str:
        written = f'"{body}"'
        try:
            value = json.loads(written, strict=False)
        except ValueError:
            return f'"{self._filtered(body)}"'
        shown = self._filtered(value)
        return written if shown == value else json.dumps(shown)

    def _filtered(self, text: str) -> str:
        answer = self._make_filter()
        return answer.feed(text) + answer.finish()
