"""Splits a model's text into what it says and what it calls, however the text is cut into pieces.

Text is passed on as it comes. From a call's opener on, the rest is buffered and read at the end, since no
call runs before the reply is whole. Code and thinking are skipped, so a call that is quoted never runs.
"""

import re

from ferrule.core.records import Call
from ferrule.providers.formats.syntax import Cursor, Schemas
from ferrule.providers.formats.table import Format
from ferrule.providers.rendering import object_text

_THINKING = {"<think>": "</think>", "<thinking>": "</thinking>", "[THINK]": "[/THINK]"}
_LONGEST_MARKER = 64
_NAME = re.compile(
    r'(?:"name"\s*:\s*"|name="|function=|function<｜tool▁sep｜>|begin｜>(?!function<))([\w.-]+)'
)
_LEADING_NAME = re.compile(r"\s*\[?\s*([\w.-]+)[(\[]")


def after_thinking(text: str) -> str:
    """What follows the last thinking block, also one that the chat template opened."""
    for closer in _THINKING.values():
        text = text.rpartition(closer)[2]
    return text


class Parser:
    """Feed it pieces and then close it. Both return the text that is ready to show."""

    def __init__(self, format: Format, schemas: Schemas) -> None:
        self.calls: list[Call] = []
        self.cut = False  # the text ended inside a call
        self._format = format
        self._schemas = schemas
        self._result_opener = format.result.partition("{")[0].strip()
        self._markers = (format.opener, self._result_opener, *_THINKING, *_THINKING.values())
        self._token = re.compile("|".join([*map(re.escape, self._markers), r"`{1,40}|~{1,40}|\n"]))
        beginnings = (re.escape(marker[:n]) for marker in self._markers for n in range(1, len(marker)))
        self._partial_marker = re.compile(rf"(?:{'|'.join(beginnings)}|`+|~+)\Z")
        self._buffer: list[str] = []
        self._awaits_end = False  # a call has begun, so nothing more is read until the reply ends
        self._text: list[str] = []
        self._unshown: list[str] = []
        self._space = ""  # not shown until more text follows it
        self._skip_until = ""  # what ends the thinking or the code that we are in
        self._fenced = False  # that code has gone past its first line
        self._line_is_blank = True

    @property
    def text(self) -> str:
        """All that the model has said so far, without its calls and its thinking."""
        return "".join(self._text)

    @property
    def is_in_fence(self) -> bool:
        """Whether the text so far ends inside a fenced code block."""
        return self._fenced or self._skip_until[:3] in ("```", "~~~")

    def feed(self, piece: str) -> str:
        """Take the next piece, and return the text that has become ready to show."""
        self._buffer.append(piece)
        return "" if self._awaits_end else self._scan(at_end=False)

    def close(self) -> str:
        """Read what is left, and return the last of the text. `calls` and `cut` are then final."""
        return self._scan(at_end=True)

    def _scan(self, at_end: bool) -> str:
        cursor = Cursor("".join(self._buffer))
        end = len(cursor.text) if at_end else self._safe_end(cursor.text)
        while cursor.at < end:
            token = self._token.search(cursor.text, cursor.at, end)
            plain = cursor.text[cursor.at : token.start() if token else end]
            if self._may_open_bare_call(plain):
                if not at_end:
                    self._awaits_end = True
                    break
                if cursor.take(f"(?={self._format.bare_pattern})"):
                    self._read_block(cursor)
                    continue
            self._add_text(plain)
            cursor.at += len(plain)
            if token and token[0] == self._format.opener and not self._skip_until and not at_end:
                self._awaits_end = True
                break
            if token:
                cursor.at = token.end()
                self._take(token[0], cursor)
        self._buffer = [cursor.text[cursor.at :]]
        ready = "".join(self._unshown)
        self._unshown = []
        return ready

    def _safe_end(self, text: str) -> int:
        """How far the text can be read now. Its end may be the beginning of a marker."""
        partial = self._partial_marker.search(text, max(0, len(text) - _LONGEST_MARKER))
        return partial.start() if partial else len(text)

    def _may_open_bare_call(self, text: str) -> bool:
        """A call without an opener counts only at the very start of the reply."""
        if not self._format.bare_pattern or self._text or self._skip_until or self.calls:
            return False
        bracket = "[" if self._format.array else "{"
        return text.lstrip().startswith(bracket)

    def _take(self, token: str, cursor: Cursor) -> None:
        if self._skip_until in _THINKING.values():
            if token == self._skip_until:
                self._skip_until = ""
        elif self._skip_until or token[0] in "`~\n":
            self._track_code(token)
            self._add_text(token)
        elif token in _THINKING:
            self._skip_until = _THINKING[token]
        elif token in _THINKING.values():  # the template opened it, so all of this was thinking
            self.calls = []
            self._text = []
            self._unshown = []
            self._space = ""
        elif token == self._format.opener:
            self._read_block(cursor)
        elif self.calls:  # the model goes on to make up the results, and whatever rests on them
            cursor.at = len(cursor.text)
        else:
            self._add_text(token)

    def _track_code(self, token: str) -> None:
        if token == "\n":
            if len(self._skip_until) < 3:  # inline code ends with its line
                self._skip_until = ""
            self._fenced = bool(self._skip_until)
        elif not self._skip_until:
            if token[0] == "`" or (len(token) >= 3 and self._line_is_blank):
                self._skip_until = token
        elif self._closes_code(token):
            self._skip_until = ""
            self._fenced = False

    def _closes_code(self, token: str) -> bool:
        if self._fenced:
            return token.startswith(self._skip_until) and self._line_is_blank
        return token == self._skip_until

    def _add_text(self, text: str) -> None:
        if self._skip_until in _THINKING.values():
            return
        words = text.rstrip()
        self._line_is_blank = text == "\n" or (self._line_is_blank and not words)
        if words:
            self._text.append(self._space + words if self._text else words.lstrip())
            self._unshown.append(self._text[-1])
            self._space = ""
        self._space += text[len(words) :]

    def _read_block(self, cursor: Cursor) -> None:
        start = cursor.at
        try:
            self.calls += self._read_calls(cursor)
        except (ValueError, RecursionError):
            # A broken call is still a call, so that the model is told. Nothing after it is trusted.
            ends = (cursor.text.find(end, start) for end in _THINKING.values())
            cursor.at = min((at for at in ends if at >= 0), default=len(cursor.text))
            body = cursor.text[start : cursor.at]
            closer = self._format.closer
            is_closed = closer in body if closer else not _is_open(body)
            self.cut = cursor.at == len(cursor.text) and not is_closed
            if closer and is_closed:
                body = body.rpartition(closer)[0]
            self.calls.append(_broken_call(body))

    def _read_calls(self, cursor: Cursor) -> list[Call]:
        format = self._format
        if cursor.take(r"\["):
            end = r"\]"
        elif format.closer:
            end = f"(?={re.escape(format.closer)})"
        else:
            end = ""  # the calls go on for as long as separators follow them
        calls = []
        while not (end and cursor.take(end)):
            calls.append(format.syntax.read(cursor, self._schemas))
            if not cursor.take("[,;]") and not end:
                break
        cursor.expect(re.escape(format.closer))
        return calls


def _is_open(body: str) -> bool:
    """Whether a call in a format with no closer stops short of its last bracket."""
    bare = re.sub(r"""\[[A-Z_]+\]|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?""", "", body, flags=re.DOTALL)
    opened = sum(bare.count(bracket) for bracket in "{[(")
    closed = sum(bare.count(bracket) for bracket in "}])")
    return opened > closed or not closed or bare.rstrip().endswith(";")


def _broken_call(body: str) -> Call:
    """A call that cannot pass validation: its arguments are no JSON object, or else it has no name."""
    body = body.strip()
    name = _LEADING_NAME.match(body) or _NAME.search(body)
    if name is None or object_text(body) == body:
        return Call("", "", body)
    return Call("", name[1], body)
