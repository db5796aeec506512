"""Reads a command line into words, if sh and bash would both take it for one simple command.

It lists what is known to be inert, and refuses the rest. `shlex` cannot do this job: it does not say which
characters were quoted, and it passes over expansions.
"""

import os
import re
from dataclasses import dataclass

_PIECE = re.compile(
    r"""(?P<space> [ \t]++ )
      | (?P<plain> [\w@%+=:,./^-] | (?<=[a-zA-Z0-9_^])[~\#] | (?<=@)\{\w++\} )  # HEAD~1 and stash@{0}
      | (?P<pattern> [*?\[\]] )
      | \\(?P<escaped> [ -~] )
      | '(?P<single> [^']*+ )'
      | "(?P<double> (?: [^"\\$`!] | \\[^\n] | \$(?=[" |)]) | !(?=[ =]) )*+ )"
    """,
    re.VERBOSE,
)
_ESCAPE_IN_DOUBLE_QUOTES = re.compile(r"""\\([$`"\\])""")
_ASSIGNMENT = re.compile(r"\w+\+?=")
_OPERATOR = re.compile(r"[;&|\n]+|\d*[<>][<>&\d]*")
_SPECIAL_ON_WINDOWS = re.compile(r"""[&|<>^%!"'\n]""")  # cmd.exe has other rules for quotes


@dataclass(frozen=True, slots=True)
class Word:
    """One word, without its quotes. If it `is_pattern`, the shell puts matching file names in its place."""

    text: str
    is_pattern: bool = False


def command_words(command: object) -> list[Word] | None:
    """The words of a command line or an argument list. None unless it is one simple command."""
    if isinstance(command, str):
        words = _split(command.strip(" \t\n"))
    elif isinstance(command, list | tuple) and all(map(_is_argument, command)):
        words = [Word(text) for text in command]
    else:
        return None
    if not words or _ASSIGNMENT.match(words[0].text):
        return None
    return words


def _is_argument(item: object) -> bool:
    # An operator in a list does no harm, but whoever wrote it expects a shell to read it.
    return isinstance(item, str) and _is_safe_text(item) and not _OPERATOR.fullmatch(item)


def _is_safe_text(text: str) -> bool:
    if os.name == "nt" and _SPECIAL_ON_WINDOWS.search(text):
        return False
    return text.replace("\n", "").replace("\t", "").isprintable()


def _split(line: str) -> list[Word] | None:
    if not _is_safe_text(line):
        return None
    words: list[list[re.Match[str]]] = [[]]
    start = 0
    while start < len(line):
        piece = _PIECE.match(line, start)
        if piece is None:
            return None
        if piece.lastgroup == "space":
            words.append([])
        else:
            words[-1].append(piece)
        start = piece.end()
    return [_joined(pieces) for pieces in words if pieces]


def _joined(pieces: list[re.Match[str]]) -> Word:
    texts = []
    for piece in pieces:
        assert piece.lastgroup is not None  # every alternative has a name
        text = piece[piece.lastgroup]
        if piece.lastgroup == "double":
            text = _ESCAPE_IN_DOUBLE_QUOTES.sub(r"\1", text)
        texts.append(text)
    return Word("".join(texts), is_pattern=any(piece.lastgroup == "pattern" for piece in pieces))
