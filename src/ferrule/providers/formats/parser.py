"""Splits a model's text into what it says and what it calls, however the text is cut into pieces.

Text is passed on as it comes. From a call's opener on, the rest is held and read at the end, since no
call runs before the reply is whole. Code and thinking are skipped, so a call that is quoted never runs.
"""

import re

from ferrule.core.records import Call
from ferrule.providers.codec import object_text
from ferrule.providers.formats.syntax import Cursor, Schemas
from ferrule.providers.formats.table import Format

_THINKING = {"<think>": "</think>", "<thinking>": "</thinking>", "[THINK]": "[/THINK]"}
_NAME = re.compile(
    r'(?:"name"\s*:\s*"|name="|function=|function<｜tool▁sep｜>|begin｜>(?!function<))([\w.-]+)'
)
_LEADING_NAME = re.compile(r"\s*\[?\s*([\w.-]+)[(\[]")


class Parser:
    """Feed it pieces and then close it. Both return the text that is ready to show."""

    def __init__(self, format: Format, schemas: Schemas) -> None:
        self.calls: list[Call] = []
        self.cut = False  # the text ended inside a call
        self._format = format
        self._schemas = schemas
        self._result = format.result.partition("{")[0].strip()
        self._markers = (format.opener, self._result, *_THINKING, *_THINKING.values())
        self._token = re.compile("|".join([*map(re.escape, self._markers), r"`{1,40}|~{1,40}|\n"]))
        beginnings = (re.escape(marker[:n]) for marker in self._markers for n in range(1, len(marker)))
        self._unfinished = re.compile(rf"(?:{'|'.join(beginnings)}|`+|~+)\Z")
        self._held: list[str] = []
        self._waiting = False  # for the end of the reply
        self._said: list[str] = []
        self._fresh: list[str] = []
        self._space = ""  # not shown until more text follows it
        self._until = ""  # what ends the thinking or the code that we are in
        self._fenced = False  # that code has gone past its first line
        self._line_is_blank = True

    @property
    def text(self) -> str:
        return "".join(self._said)

    @property
    def is_in_fence(self) -> bool:
        return self._fenced or self._until[:3] in ("```", "~~~")

    def feed(self, piece: str) -> str:
        self._held.append(piece)
        return "" if self._waiting else self._scan(last=False)

    def close(self) -> str:
        return self._scan(last=True)

    def _scan(self, last: bool) -> str:
        cursor = Cursor("".join(self._held))
        tail = None if last else self._unfinished.search(cursor.text, max(0, len(cursor.text) - 64))
        end = tail.start() if tail else len(cursor.text)
        while cursor.at < end:
            token = self._token.search(cursor.text, cursor.at, end)
            plain = cursor.text[cursor.at : token.start() if token else end]
            may_be_bare = self._format.bare and not (self._said or self._until or self.calls)
            opens_bare = may_be_bare and plain.lstrip().startswith("[" if self._format.array else "{")
            if opens_bare and last and cursor.take(f"(?={self._format.bare})"):
                self._read_block(cursor)
                continue
            if opens_bare and not last:
                self._waiting = True
                break
            self._say(plain)
            cursor.at += len(plain)
            if token and token[0] == self._format.opener and not self._until and not last:
                self._waiting = True
                break
            if token:
                cursor.at = token.end()
                self._take(token[0], cursor)
        self._held = [cursor.text[cursor.at :]]
        fresh, self._fresh = "".join(self._fresh), []
        return fresh

    def _take(self, token: str, cursor: Cursor) -> None:
        if self._until in _THINKING.values():
            self._until = "" if token == self._until else self._until
        elif self._until or token[0] in "`~\n":
            self._track_code(token)
            self._say(token)
        elif token in _THINKING:
            self._until = _THINKING[token]
        elif token in _THINKING.values():  # the template opened it, so all of this was thinking
            self.calls, self._said, self._fresh, self._space = [], [], [], ""
        elif token == self._format.opener:
            self._read_block(cursor)
        elif self.calls:  # the model goes on to make up the results, and whatever rests on them
            cursor.at = len(cursor.text)
        else:
            self._say(token)

    def _track_code(self, token: str) -> None:
        if token == "\n":
            self._until = self._until if len(self._until) >= 3 else ""
            self._fenced = bool(self._until)
        elif not self._until:
            if token[0] == "`" or (len(token) >= 3 and self._line_is_blank):
                self._until = token
        elif token.startswith(self._until) and self._line_is_blank if self._fenced else token == self._until:
            self._until, self._fenced = "", False

    def _say(self, text: str) -> None:
        if self._until in _THINKING.values():
            return
        words = text.rstrip()
        self._line_is_blank = text == "\n" or (self._line_is_blank and not words)
        if words:
            self._said.append(self._space + words if self._said else words.lstrip())
            self._fresh.append(self._said[-1])
            self._space = ""
        self._space += text[len(words) :]

    def _read_block(self, cursor: Cursor) -> None:
        start = cursor.at
        try:
            self.calls += self._calls(cursor)
        except (ValueError, RecursionError):
            # A broken call is still a call, so that the model is told. Nothing after it is trusted.
            ends = (cursor.text.find(end, start) for end in _THINKING.values())
            cursor.at = min((at for at in ends if at >= 0), default=len(cursor.text))
            body, closer = cursor.text[start : cursor.at], self._format.closer
            self.cut = cursor.at == len(cursor.text) and (closer not in body if closer else _is_open(body))
            self.calls.append(_broken(body.rpartition(closer)[0] if closer and closer in body else body))

    def _calls(self, cursor: Cursor) -> list[Call]:
        format, calls = self._format, []
        array = cursor.take(r"\[")
        end = r"\]" if array else f"(?={re.escape(format.closer)})" if format.closer else ""
        while not (end and cursor.take(end)):
            calls.append(format.syntax.read(cursor, self._schemas))
            if not cursor.take("[,;]") and not end:
                break
        cursor.expect(re.escape(format.closer))
        return calls


def _is_open(body: str) -> bool:
    """Whether a call in a format with no closer stops short of its last bracket."""
    bare = re.sub(r"""\[[A-Z_]+\]|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?""", "", body, flags=re.DOTALL)
    opened, closed = (sum(map(bare.count, brackets)) for brackets in ("{[(", "}])"))
    return opened > closed or not closed or bare.rstrip().endswith(";")


def _broken(body: str) -> Call:
    """A call that cannot pass validation: its arguments are no JSON object, or else it has no name."""
    body = body.strip()
    name = _LEADING_NAME.match(body) or _NAME.search(body)
    return Call("", name[1] if name and object_text(body) != body else "", body)
