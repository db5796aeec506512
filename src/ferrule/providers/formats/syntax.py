"""The four ways in which a format spells a call. Each reads one from a position, and writes one.

A reader raises ValueError on anything that is not whole and well formed: nothing is repaired.
"""

import ast
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Protocol

from ferrule.core.records import Call, JsonObject

Schemas = Mapping[str, JsonObject]  # by tool name
_DECODER = json.JSONDecoder()


class Cursor:
    def __init__(self, text: str, at: int = 0) -> None:
        self.text = text
        self.at = at

    def take(self, pattern: str) -> re.Match[str] | None:
        """Step over `pattern`, and any white space before it, if it comes next."""
        match = re.compile(rf"\s*+(?:{pattern})", re.DOTALL).match(self.text, self.at)
        self.at = match.end() if match else self.at
        return match

    def expect(self, pattern: str) -> re.Match[str]:
        if match := self.take(pattern):
            return match
        raise ValueError(f"expected {pattern}")

    def json(self) -> str:
        """The next JSON value as it was written, so that no number is rounded on the way."""
        start = self.expect("").end()
        _, self.at = _DECODER.raw_decode(self.text, start)
        return self.text[start : self.at]


class Syntax(Protocol):
    def read(self, cursor: Cursor, schemas: Schemas) -> Call: ...

    def write(self, call: Call) -> str: ...


def dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def short_id(call: Call) -> str:
    """Nine letters and digits, as Mistral's ids are."""
    return blake2b(call.id.encode()).hexdigest()[:9]


@dataclass(frozen=True)
class JsonCall:
    """One object that holds the name and the arguments."""

    template: str = '{{"name": "{name}", "arguments": {arguments}}}'

    def read(self, cursor: Cursor, schemas: Schemas) -> Call:
        members: list[tuple[str, str]] = []
        cursor.expect(r"\{")
        while not members or cursor.take(","):
            key = cursor.expect(r'"(name|arguments|parameters|id|type)"\s*:')[1]
            members.append(("arguments" if key == "parameters" else key, cursor.json()))
        cursor.expect(r"\}")
        found = dict(members)
        name = json.loads(found.get("name", "null"))
        if len(found) < len(members) or not isinstance(name, str):
            raise ValueError("a call has one name and one set of arguments")
        return Call("", name, found.get("arguments", "{}"))

    def write(self, call: Call) -> str:
        return self.template.format(name=dumps(call.name)[1:-1], arguments=call.arguments, id=short_id(call))


@dataclass(frozen=True)
class NamedCall:
    """The name between markers, and then the arguments as JSON."""

    template: str
    head: str  # a pattern whose group is the name
    tail: str = ""

    def read(self, cursor: Cursor, schemas: Schemas) -> Call:
        call = Call("", cursor.expect(self.head)[1], cursor.json())
        cursor.expect(self.tail)
        return call

    def write(self, call: Call) -> str:
        return self.template.format(name=call.name, arguments=call.arguments, id=short_id(call))


@dataclass(frozen=True)
class TaggedCall:
    """A tag for each argument. Strings are neither quoted nor escaped, so this is not XML."""

    template: str
    parameter_template: str
    head: str
    parameter: str  # a pattern with the groups `key` and `value`, and `string` if the format says so
    tail: str

    def read(self, cursor: Cursor, schemas: Schemas) -> Call:
        name = cursor.expect(self.head)[1]
        schema = schemas.get(name, {})
        members = []
        while match := cursor.take(self.parameter):
            key, value, flag = match["key"], match["value"], match.groupdict().get("string")
            if flag is None:
                value = _typed(value, _types(schema.get("properties", {}).get(key), schema))
            elif flag == "true" or not _is_json(value):
                value = dumps(value)
            members.append(f"{dumps(key)}: {value}")
        cursor.expect(self.tail)
        return Call("", name, "{" + ", ".join(members) + "}")

    def write(self, call: Call) -> str:
        parameters = "".join(
            self.parameter_template.format(
                key=key,
                value=value if isinstance(value, str) else dumps(value),
                string=dumps(isinstance(value, str)),
            )
            for key, value in json.loads(call.arguments).items()
        )
        return self.template.format(name=call.name, parameters=parameters)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _types(node: Any, root: JsonObject, depth: int = 8) -> set[str]:
    """The JSON types that a schema names; none if it allows anything."""
    if not isinstance(node, dict) or not depth:
        return set()
    kind = node.get("type", [])
    found = {kind} if isinstance(kind, str) else set(kind)
    options = [*node.get("enum", ()), *([node["const"]] if "const" in node else ())]
    found |= {"string" if isinstance(option, str) else dumps(option) for option in options}
    inner = [branch for key in ("anyOf", "oneOf", "allOf") for branch in node.get(key, ())]
    if reference := re.fullmatch(r"#/([^/]+)/([^/]+)", str(node.get("$ref"))):
        inner.append(root.get(reference[1], {}).get(reference[2]))
    return found.union(*(_types(branch, root, depth - 1) for branch in inner))


def _typed(value: str, types: set[str]) -> str:
    """A bare value as JSON. Only the schema tells 2 from "2"."""
    literal = {"True": "true", "False": "false", "None": "null"}.get(value.strip(), value.strip())
    if "string" in types and not (types - {"string", "null"} or (literal == "null" and "null" in types)):
        return dumps(value)
    return literal if _is_json(literal) else dumps(value)


class PythonCall:
    """`name(key=literal)`. It is parsed, and never evaluated."""

    _PIECE = r"""(?P<quote>'{3}|"{3}|'|")(?:(?!(?P=quote))[^\\]|\\.)*+(?P=quote)|[^'"()]++"""

    def read(self, cursor: Cursor, schemas: Schemas) -> Call:
        head = cursor.expect(r"([\w.-]+)\(")
        depth = 1
        while depth:
            bracket = cursor.expect(rf"([()])|{self._PIECE}")[1]
            depth += {"(": 1, ")": -1, None: 0}[bracket]
        try:
            node = ast.parse("f(" + cursor.text[head.end() : cursor.at], mode="eval").body
            if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
                raise ValueError("a comment hides the end of the call")
            arguments = {each.arg: ast.literal_eval(_Constants().visit(each.value)) for each in node.keywords}
            if node.args or None in arguments or len(arguments) < len(node.keywords):
                raise ValueError("each argument is named once")
            return Call("", head[1], dumps(arguments))
        except (SyntaxError, TypeError, MemoryError, OverflowError) as error:
            raise ValueError("the arguments are not literals") from error

    def write(self, call: Call) -> str:
        pairs = (f"{key}={value!r}" for key, value in json.loads(call.arguments).items())
        return f"{call.name}({', '.join(pairs)})"


class _Constants(ast.NodeTransformer):
    """Models mix JSON's constants into Python."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(json.loads(node.id)) if node.id in ("true", "false", "null") else node
