"""Tracks where in a Markdown text a reader stands, far enough to say what is surely code.

Renderers differ: in whether they take HTML, in tables, in bare links. So this is no parser. It follows the
plain cases, and where two renderers could disagree, it stops vouching for code. Most doubts end with the
paragraph. A doubt about where a fence or an HTML block ends lasts for the rest of the text.
"""

import re

from ferrule.patterns import pattern

_LINE_MEMORY = 512
# What can stand before a block on its line: the marks of quotes, lists and footnotes.
_BLOCK_PREFIX = pattern(r"(?:[\s\ufeff>*+\-\d.)]++|\[\^[^\]]*+\]:)*+")
_TAKES_BACKTICK = pattern(r"<|://|www\.", re.IGNORECASE)  # a link that starts so may run over a backtick
_MARKUP = pattern(r"[<\[\]]")
_MAX_FENCE_INDENT = 3


class Fence:
    """An open block of fenced code. It keeps the start of the current line, to see whether that closes it."""

    def __init__(self, marker: str, indent: int) -> None:
        self.marker = marker
        self.indent = indent
        self.line = ""

    def add(self, text: str) -> None:
        """Take more of the current line."""
        if len(self.line) < _LINE_MEMORY:
            self.line = (self.line + text)[:_LINE_MEMORY]

    def is_left_by(self, text: str) -> bool:
        """Whether the line, with this text added, is indented so little that it may be outside the fence."""
        if not self.indent:
            return False
        line = (self.line + text)[: self.indent].expandtabs(4)
        return bool(line[: self.indent].strip(" "))

    def end_line(self) -> bool | None:
        """Whether the line that ends here closes the fence. None if renderers could disagree."""
        is_cut_short = len(self.line) == _LINE_MEMORY
        line = self.line.expandtabs(4)
        self.line = ""
        content = line.lstrip(" ")
        indent = len(line) - len(content)
        if is_cut_short and not content.strip(self.marker[0] + " "):
            return None
        if not content.startswith(self.marker) or indent > self.indent + _MAX_FENCE_INDENT:
            return False
        rest = content.lstrip(self.marker[0]).strip(" ")
        if rest[:1].isalnum():
            return False
        if rest or indent > _MAX_FENCE_INDENT:
            return None
        return True


class Position:
    """What the text so far says about the text that comes next.

    Attributes:
        line: The end of the current line.
        fence: The fenced code that is surely open, if any.
        in_definition_label: Whether a `]:` here could make a link definition.
    """

    def __init__(self) -> None:
        self.line = ""
        self.fence: Fence | None = None
        self._line_ending = ""
        self._blocks_in_doubt = False
        self._nested_fence_seen = False
        self._start_paragraph()

    def _start_paragraph(self) -> None:
        self.in_definition_label = False
        self._open_brackets = 0
        self._spans_in_doubt = False
        self._html_seen = False

    @property
    def may_start_block(self) -> bool:
        """Whether a block, such as HTML or a link definition, could begin here."""
        return _BLOCK_PREFIX.fullmatch(self.line) is not None

    @property
    def may_be_raw_html(self) -> bool:
        """Whether a renderer might hand this part of the text to the browser as it is."""
        return self._html_seen or self._blocks_in_doubt

    def add(self, text: str) -> None:
        """Take more of the current line."""
        self.line = (self.line + text)[-_LINE_MEMORY:]

    def end_line(self, ending: str) -> None:
        """Take a carriage return or a line feed."""
        is_second_half = self._line_ending + self.line + ending == "\r\n"
        is_blank = len(self.line) < _LINE_MEMORY and not self.line.strip(" \t")
        if is_blank and not is_second_half:
            self._start_paragraph()
        self._line_ending = ending
        self.line = ""

    def open_bracket(self) -> None:
        """Take note of a `[`."""
        self._open_brackets += 1
        if self.may_start_block:
            self.in_definition_label = True

    def close_bracket(self) -> None:
        """Take note of a `]`."""
        if not self.line.endswith("\\"):
            self._open_brackets = max(0, self._open_brackets - 1)
            self.in_definition_label = False

    def doubt_spans(self) -> None:
        """Vouch for no more code spans in this paragraph."""
        self._spans_in_doubt = True

    def doubt_paragraph(self) -> None:
        """Take the rest of this paragraph for what may be raw HTML."""
        self._html_seen = True

    def doubt_blocks(self) -> None:
        """Vouch for no more code at all."""
        self._blocks_in_doubt = True
        self.fence = None

    def may_start_span(self) -> bool:
        """Whether every renderer would let a backtick here open a code span."""
        if self._spans_in_doubt or self.may_be_raw_html or self.line.endswith("\\"):
            return False
        word = self.line.rpartition(" ")[2].rpartition("`")[2]
        return len(word) < _LINE_MEMORY and _TAKES_BACKTICK.search(word) is None

    def is_surely_code(self, span: str) -> bool:
        """Whether a code span that starts here and ends on this line is one to every renderer."""
        if "|" in span:  # a table's cell ends there
            return False
        # Within brackets, a definition's label or a renderer's search for the `]` can undo a span.
        return not self._open_brackets or _MARKUP.search(span) is None

    def open_fence(self, marker: str, info: str) -> bool:
        """Take a line that looks like the start of fenced code, and say whether it surely is."""
        # With a bar, the line could be the head of a table.
        if self.may_be_raw_html or "|" in info or "\ufeff" in self.line:
            self.doubt_blocks()
            return False
        indent = len(self.line)
        is_nested = indent > _MAX_FENCE_INDENT or bool(self.line.strip(" "))
        if is_nested:
            self._nested_fence_seen = True
            self.doubt_spans()
            return False
        if indent and self._nested_fence_seen:  # this line could as well close that fence
            self.doubt_blocks()
            return False
        self._nested_fence_seen = False
        self._start_paragraph()
        self.fence = Fence(marker, indent)
        return True
