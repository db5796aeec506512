"""Reads JSON, JSON Lines and YAML files as plain JSON values, and remembers each object's line.

The files may come from strangers, so their size, their depth and what YAML's aliases repeat are limited.
Every error names the file and the line, and where it can, says how to mend the mistake.
"""

import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 100
MAX_REPEATED = 4 * 2**20  # characters and values that a YAML file's aliases may add

_UP_TO_BRACKET = re.compile(r'(?:[^"{}\[\]]++|"(?:[^"\\]++|\\.)*+"?)*+(.?)', re.DOTALL)
_NOT_SPACE = re.compile(r"\S")
# YAML's plain scalars are read as JSON's are, so `no`, `12:30`, `007` and dates stay text.
_NUMBER = re.compile(r"-?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_CONSTANTS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL"), None),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("map", "seq", "int", "float", "bool", "null")}
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")


class _ObjectWithLine(dict[str, Any]):
    __slots__ = ("line",)
    line: int


def line_of(value: Any, default: int) -> int:
    """The line on which an object from `read_documents` begins. Other values get the default."""
    return getattr(value, "line", default)


def read_documents(path: str | os.PathLike[str]) -> list[tuple[int, Any]]:
    """Each document with its first line. A `.yaml` or `.yml` file is YAML, any other JSON or JSON Lines.

    Raises ValueError with the file, the place and the cause.
    """
    text = read_text(path)
    if text.lstrip().startswith("```"):
        raise ValueError(f"{path}, line 1: remove the Markdown fence (```) around the text")
    reader = _YamlReader(text) if Path(path).suffix.lower() in (".yaml", ".yml") else _JsonReader(text)
    try:
        return list(reader.documents())
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {error.lineno}, column {error.colno}: {_explain(error)}") from None
    except ValueError as error:
        raise ValueError(f"{path}, line {reader.line}: {error}") from None


def read_text(path: str | os.PathLike[str]) -> str:
    """A file's text, in any of JSON's encodings and with plain line breaks. Raises ValueError."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path}: the file is larger than {MAX_BYTES // 2**20} MB")
    try:
        return data.decode(json.detect_encoding(data)).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None


def _explain(error: json.JSONDecodeError) -> str:
    before = error.doc[: error.pos].rstrip()
    rest = error.doc[error.pos :]
    if rest.startswith(("//", "/*", "#")):
        return "JSON allows no comments"
    if before.endswith(",") and rest.startswith(("}", "]")):
        return "JSON allows no comma before a closing bracket"
    if rest.startswith(tuple("'‘’“”")):
        return 'JSON takes only straight double quotes (")'
    if error.msg.startswith("Invalid \\"):
        return "in JSON, a backslash is written twice"
    if not rest.strip():
        return "the JSON is cut off"
    return f"not valid JSON: {error.msg.removesuffix(' at')}"


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text[:40]} is not a finite number")
    return number


def _too_deep() -> NoReturn:
    raise ValueError(f"values are nested more than {MAX_DEPTH} deep")


class _JsonReader:
    """Reads one JSON value after another, however they are spread over lines."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.line = 1  # how far reading has come, for errors

    def documents(self) -> Iterator[tuple[int, Any]]:
        """Each value, after its first line."""
        self._lines = iter(self._object_lines())
        decoder = json.JSONDecoder(
            object_pairs_hook=self._object, parse_float=_finite, parse_constant=_finite
        )
        line = 1
        start = end = 0  # of the latest document
        while found := _NOT_SPACE.search(self._text, end):
            line += self._text.count("\n", start, found.start())
            self.line = line
            start = found.start()
            value, end = decoder.raw_decode(self._text, start)
            yield line, value

    def _object_lines(self) -> list[int]:
        """Where each object opens, in the order in which they close: that is how the decoder builds them."""
        lines = []
        opened = []  # the lines of the brackets that are still open
        for match in _UP_TO_BRACKET.finditer(self._text):
            self.line += match[0].count("\n")
            if match[1] in ("{", "["):
                opened.append(self.line)
                if len(opened) > MAX_DEPTH:
                    _too_deep()
            elif opened:
                line = opened.pop()
                if match[1] == "}":
                    lines.append(line)
        return lines

    def _object(self, pairs: list[tuple[str, Any]]) -> _ObjectWithLine:
        mapping = _ObjectWithLine()
        mapping.line = next(self._lines)
        self.line = mapping.line
        for key, value in pairs:
            if key in mapping:
                raise ValueError(f"the object that begins here has the key {key!r} twice")
            mapping[key] = value
        return mapping


class _Anchor(NamedTuple):
    """A value that aliases can repeat, with what each repeat adds to the size and to the depth."""

    value: Any
    size: int
    height: int


class _YamlReader:
    """Builds values from the parser's events, since PyYAML's own builder has no limits."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.line = 1  # how far reading has come, for errors
        self._anchors: dict[str, _Anchor] = {}
        self._size = 0  # characters and values so far, with aliases expanded
        self._repeated = 0  # the part of that which aliases have added
        self._deepest = 0  # the greatest depth within the value that is being read

    def documents(self) -> Iterator[tuple[int, Any]]:
        """Each document that is not empty, after its first line."""
        import yaml

        self._events = yaml.parse(self._text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        try:
            for event in self._events:
                if isinstance(event, yaml.NodeEvent):
                    value = self._value(event, depth=1)
                    if value is not None:
                        yield _line(event), value
        except yaml.MarkedYAMLError as error:
            if error.problem_mark:
                self.line = error.problem_mark.line + 1
            within = ""
            if error.context_mark:
                within = f" ({error.context} from line {error.context_mark.line + 1})"
            raise ValueError(f"not valid YAML: {error.problem}{within}{self._advice(error)}") from None
        except yaml.reader.ReaderError as error:
            self.line = self._text.partition(chr(error.character))[0].count("\n") + 1
            raise ValueError(f"YAML does not allow the character U+{error.character:04X}") from None

    def _advice(self, error: Exception) -> str:
        if re.search(r"(?m)(?:^ *|:)\xa0", self._text):
            return "; replace its no-break spaces (U+00A0) with plain ones"
        if re.search(r"(?m)^ *\t", self._text):
            return "; indent with spaces, not tabs"
        if "mapping values" in str(error):
            return "; put text that holds a colon in quotes"
        return ""

    def _value(self, event: Any, depth: int) -> Any:
        self.line = _line(event)
        kind = type(event).__name__
        if kind == "AliasEvent":
            return self._alias(event.anchor, depth)
        if event.tag and event.tag not in _PLAIN_TAGS and event.tag not in _TEXT_TAGS:
            raise ValueError(f"the tag {event.tag!r} is not supported; put text that begins with ! in quotes")
        size_before = self._size
        deepest_before = self._deepest
        self._size += 1 + len(getattr(event, "value", ""))
        self._deepest = depth
        if kind == "ScalarEvent":
            value = _scalar(event)
        elif depth > MAX_DEPTH:
            _too_deep()
        elif kind == "SequenceStartEvent":
            value = [self._value(item, depth + 1) for item in self._members()]
        else:
            value = self._mapping(depth)
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(
                value, size=self._size - size_before, height=self._deepest - depth
            )
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _members(self) -> Iterator[Any]:
        """The first event of each member of the list or mapping that has just begun."""
        for event in self._events:
            if type(event).__name__.endswith("EndEvent"):
                return
            yield event

    def _mapping(self, depth: int) -> _ObjectWithLine:
        mapping = _ObjectWithLine()
        mapping.line = self.line
        merged: list[Any] = []
        for key in self._members():
            self.line = _line(key)
            if not hasattr(key, "value"):
                raise ValueError("a key must be text; put text that begins with { or [ in quotes")
            if key.value in mapping:
                raise ValueError(f"the key {key.value!r} appears twice")
            self._size += len(key.value)
            value = self._value(next(self._events), depth + 1)
            if key.value == "<<" and not key.style:
                merged += value if isinstance(value, list) else [value]
            else:
                mapping[key.value] = value
        for other in merged:
            if not isinstance(other, dict):
                raise ValueError("only mappings can be merged with <<")
            mapping.update({key: value for key, value in other.items() if key not in mapping})
        return mapping

    def _alias(self, name: str, depth: int) -> Any:
        if name not in self._anchors:
            raise ValueError(f"*{name} names no complete value above it")
        value, size, height = self._anchors[name]
        self._size += size
        self._repeated += size
        self._deepest = max(self._deepest, depth + height)
        if self._repeated > MAX_REPEATED:
            raise ValueError(f"aliases repeat more than {MAX_REPEATED // 2**20} MB of values")
        if depth + height > MAX_DEPTH + 1:
            _too_deep()
        return value


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _scalar(event: Any) -> Any:
    text = event.value
    if event.tag in _TEXT_TAGS or (event.style and not event.tag):
        return text
    if _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("-").isdigit() else _finite(text)
    return _CONSTANTS.get(text, text)
