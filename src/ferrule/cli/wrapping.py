"""Breaks text into lines that fit a terminal. Unlike the usual wrapping, it drops no blank space."""

import re

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.text import Text

_NEW_LINE = "│ "
_SAME_LINE = "┆ "  # in a command or in code, a line break and a wrap mean different things
_NARROWEST = 10
_WORD = re.compile(r"[^ ]+ ?| +")


def wrapped(line: str, width: int) -> list[str]:
    """Pieces of at most `width` cells, which together are the line. They end at spaces where they can."""
    width = max(width, _NARROWEST)
    pieces = [""]
    room = width
    for word in _WORD.findall(line):
        parts = [word] if cell_len(word) <= width else chop_cells(word, width)
        for part in parts:
            if cell_len(part) > room:
                pieces.append("")
                room = width
            pieces[-1] += part
            room -= cell_len(part)
    return pieces


def behind_bar(indent: str, text: str, width: int | None, style: str = "") -> list[Text]:
    """A text with its own line breaks, each line behind a bar. With no `width`, none is wrapped."""
    lines = []
    for line in text.expandtabs(4).split("\n"):
        pieces = [line] if width is None else wrapped(line, width - len(indent) - len(_NEW_LINE))
        bar = _NEW_LINE
        for piece in pieces:
            lines.append(Text.assemble(indent, (bar, "dim"), (piece, style)))
            bar = _SAME_LINE
    return lines


def hanging(console: Console, indent: str, line: str, style: str = "") -> list[Text]:
    """One of ferrule's lines, which may quote a value. On a terminal, what does not fit is behind a bar."""
    if not console.is_terminal:
        return [Text(indent + line, style)]
    first, *rest = wrapped(line, console.width - len(indent) - len(_SAME_LINE))
    lines = [Text(indent + first, style)]
    lines += [Text.assemble(indent, (_SAME_LINE, "dim"), (piece, style)) for piece in rest]
    return lines
