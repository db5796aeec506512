"""Fills in a tool's lock templates, such as "account:{account}", from a call's values.

Two calls conflict if they share a lock name, so all spellings of one resource must share one. Any string
may be a path, and nothing tells which folder the tool resolves it against. So a value gives several names:

- Its text, without differences of case, Unicode form, `./`, `..` and spare slashes. An ordinary id has
  only this name, which is the same in every process.
- If it looks like a path or names a file, the absolute path with symbolic links followed.
- If it is absolute, or leaves the working folder or crosses a link, each tail of that path. Those are the
  relative spellings that could mean the same file.
"""

import math
import os
import posixpath
import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from itertools import product
from string import Formatter
from typing import Any
from urllib.parse import unquote

from ferrule.tools.validation import Invalid

MAX_LOCKS = 10_000
_LONGEST_PATH = 4_096
_MOST_TAILS = 16
_LOOKS_LIKE_A_PATH = re.compile(r"[/\\]|^[~.]|^[^@]*\.[A-Za-z]\w{0,7}$")


class LockTemplate:
    """One entry of `locks=`. `paths` holds the dotted path of each of its placeholders, as a list."""

    def __init__(self, template: str) -> None:
        self.text = template
        self.paths: list[list[str]] = []
        self._literals = [""]  # the text before, between and after the placeholders
        for literal, path, style, conversion in Formatter().parse(template):
            if style or conversion:
                raise ValueError(f"the lock {template!r} must name parameters, as {{name}} or {{name.field}}")
            self._literals[-1] += literal
            if path is not None:
                self.paths.append(path.replace("[", ".").replace("]", "").split("."))
                self._literals.append("")
        # In "file:{folder}/{name}" and in "file:notes.md", all that follows the label is one path.
        label, colon, _ = self._literals[0].partition(":")
        self._label = label + colon if colon else ""
        self._is_one_value = self._literals == [self._label, ""]

    def names(self, values: Mapping[str, Any]) -> set[str]:
        """The lock names for a call. A list stands for each of its elements. Raises Invalid for too many."""
        choices = [values_at(values, steps, missing_ok=True) for steps in self.paths]
        if math.prod(map(len, choices)) > MAX_LOCKS:
            raise Invalid(f"it would lock more than {MAX_LOCKS:,} resources; split it into smaller calls")
        names = set()
        for chosen in product(*choices):
            for spellings in product(*map(_spellings, chosen)):
                names.add(self._fill(spellings))
            if not self._is_one_value:
                whole = self._fill(tuple(map(_text, chosen))).removeprefix(self._label)
                names.update(self._label + spelling for spelling in _spellings(whole))
        return {_fold(name) for name in names}

    def _fill(self, texts: tuple[str, ...]) -> str:
        pairs = zip(self._literals, (*texts, ""), strict=True)
        return "".join(literal + text for literal, text in pairs)


def values_at(value: Any, steps: list[str], *, missing_ok: bool = False) -> list[Any]:
    """The values at a dotted path, through any lists on the way.

    A missing key gives None. A missing attribute raises AttributeError, or gives None with `missing_ok`.
    """
    if getattr(value, "__pydantic_root_model__", False) and steps[:1] != ["root"]:
        value = value.root
    is_named_field = bool(steps) and steps[0] in getattr(value, "_fields", ())  # of a named tuple
    if isinstance(value, list | tuple | set | frozenset) and not is_named_field:
        return [found for item in value for found in values_at(item, steps, missing_ok=missing_ok)]
    if not steps or value is None:
        return [value]
    if isinstance(value, Mapping):
        inner = value.get(steps[0])
    elif missing_ok:  # another member of a union has it
        inner = getattr(value, _attribute_name(value, steps[0]), None)
    else:
        inner = getattr(value, _attribute_name(value, steps[0]))
    return values_at(inner, steps[1:], missing_ok=missing_ok)


def _attribute_name(value: Any, step: str) -> str:
    """The step itself, unless it is the alias of a pydantic field."""
    fields = getattr(type(value), "__pydantic_fields__", {})
    if step not in fields:
        for name, field in fields.items():
            if field.validation_alias == step:
                return str(name)
    return step


def _text(value: Any) -> str:
    if isinstance(value, Enum):
        return _text(value.value)
    if isinstance(value, float | Decimal):
        return f"{Decimal(str(value)).normalize():f}"
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    return str(value)


def _spellings(value: Any) -> set[str]:
    text = _text(value)
    if isinstance(value, int | float | Decimal) or not text:
        return {text}
    if text.startswith("file:///"):
        text = unquote(text.removeprefix("file://"))
    spellings = {_normalise(text)}
    if len(text) > _LONGEST_PATH or "://" in text:
        return spellings
    if isinstance(value, os.PathLike) or _LOOKS_LIKE_A_PATH.search(text) or os.path.lexists(text):
        spellings.update(_resolved_spellings(text))
    return spellings


def _resolved_spellings(text: str) -> set[str]:
    try:
        path = os.path.expanduser(text)
        absolute = os.path.abspath(path)
        resolved = os.path.realpath(path)
    except (OSError, ValueError):  # no file can have this name, or the working folder is gone
        return set()
    spellings = {_normalise(resolved)}
    leaves_folder = _normalise(path).partition("/")[0] == ".."
    if os.path.isabs(path) or leaves_folder or resolved != absolute:
        spellings.update(_tails(absolute), _tails(resolved))
    return spellings


def _tails(path: str) -> list[str]:
    """For "/srv/docs/a.md", these are "srv/docs/a.md", "docs/a.md" and "a.md"."""
    parts = _normalise(path).split("/")[1:][-_MOST_TAILS:]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _normalise(path: str) -> str:
    normal = posixpath.normpath(path.replace("\\", "/"))
    return normal.replace("//", "/")  # POSIX lets a path keep two leading slashes


def _fold(name: str) -> str:
    """Some file systems ignore case and Unicode form, and the tool's may not be on this machine."""
    if name.isascii():
        return name.lower()
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name).casefold())
