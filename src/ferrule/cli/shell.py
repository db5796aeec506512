"""Writes the commands that ferrule tells the user to run, so that they can be pasted into a POSIX shell."""

import os
import shlex
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

Option = tuple[str, str]  # such as ("--journal", "/data/runs.db")


class Location(NamedTuple):
    """The options with which a command finds a conversation, and a `note` on anything else that it needs."""

    options: Sequence[Option] = ()
    note: str = ""


def command_line(
    command: str,
    location: Iterable[Option] = (),
    conversation_id: str | None = None,
    decisions: Iterable[Option] = (),
) -> str:
    """A `ferrule` command, whatever characters its values have.

    `location` has the options that say where the conversation is kept. The `decisions` come last where
    they can, since that is the part which a person edits.
    """
    words = ["ferrule", command, *_option_words(location)]
    if conversation_id is None:
        words += _option_words(decisions)
    elif conversation_id.startswith("-"):
        # Only after "--" is such an id not taken for an option, and no option can follow it there.
        words += [*_option_words(decisions), "--", quote(conversation_id)]
    else:
        words += [quote(conversation_id), *_option_words(decisions)]
    return " ".join(words)


def quote(value: str) -> str:
    """One shell word. Characters that a terminal would alter or act on are written as calls to printf."""
    if value.startswith("="):  # zsh would look up the rest as a program
        return "'='" + quote(value[1:])
    pieces = []
    for survives, characters in groupby(value, _survives_printing):
        text = "".join(characters)
        if survives:
            pieces.append(shlex.quote(text))
        else:
            octal = "".join(f"\\{byte:03o}" for byte in os.fsencode(text))
            pieces.append(f"\"$(printf '{octal}')\"")
    return "".join(pieces) or "''"


def _survives_printing(character: str) -> bool:
    # A line break stays in its quotes, since the shell would drop it from printf's output.
    return character.isprintable() or character == "\n"


def _option_words(options: Iterable[Option]) -> list[str]:
    words = []
    for name, value in options:
        if value.startswith("-"):
            words.append(f"{name}={quote(value)}")
        else:
            words += [name, quote(value)]
    return words
