"""The four ways in which a format spells a call. Each reads one from a position, and writes one.

A reader raises ValueError on anything that is not whole and well formed: nothing is repaired.
"""

import ast
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from hashlib import blake2b
from typing import Any, Protocol

from ferrule.core.records import Call, JsonObject
from ferrule.json_schema import children, declared_types, resolve

Schemas = Mapping[str, JsonObject]  # by tool name
_DECODER = json.JSONDecoder()
_PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}


class Cursor:
    """A position in a text, which moves on as patterns are matched."""

    def __init__(self, text: str, at: int = 0) -> None:
        self.text = text
        self.at = at

    def take(self, pattern: str) -> re.Match[str] | None:
        """Step over `pattern`, and any white space before it, if it comes next."""
        match = re.compile(rf"\s*+(?:{pattern})", re.DOTALL).match(self.text, self.at)
        if match:
            self.at = match.end()
        return match

    def expect(self, pattern: str) -> re.Match[str]:
        """Like `take`, but raises ValueError if the pattern does not come next."""
        if match := self.take(pattern):
            return match
        raise ValueError(f"expected {pattern}")

    def json(self) -> str:
        """The next JSON value as it was written, so that no number is rounded on the way."""
        start = self.expect("").end()
        _, self.at = _DECODER.raw_decode(self.text, start)
        return self.text[start : self.at]


class Syntax(Protocol):
    """One way to spell a call."""

    def read(self, cursor: Cursor, schemas: Schemas) -> Call:
        """Read the call at the cursor, and move past it. Raises ValueError."""

    def write(self, call: Call) -> str:
        """Spell a call whose arguments are a JSON object."""


def dumps(value: Any) -> str:
    """JSON with every character left as it is."""
    return json.dumps(value, ensure_ascii=False)


def join_object(members: Iterable[tuple[str, str]]) -> str:
    """A JSON object from its keys and the JSON text of its values."""
    return "{" + ", ".join(f"{dumps(key)}: {value}" for key, value in members) + "}"


def short_id(call: Call) -> str:
    """Nine letters and digits, as Mistral's ids are."""
    return blake2b(call.id.encode()).hexdigest()[:9]


@dataclass(frozen=True)
class JsonCall:
    """One object with the name and the arguments."""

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
            key = match["key"]
            value = match["value"]
            flag = match.groupdict().get("string")
            if flag is None:
                value = _typed(value, _types(schema.get("properties", {}).get(key), schema))
            elif flag == "true" or not _is_json(value):
                value = dumps(value)
            members.append((key, value))
        cursor.expect(self.tail)
        return Call("", name, join_object(members))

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
    found = set(declared_types(node))
    options = list(node.get("enum", ()))
    if "const" in node:
        options.append(node["const"])
    found |= {"string" if isinstance(option, str) else dumps(option) for option in options}
    branches = children(node, ("anyOf", "oneOf", "allOf"))
    if isinstance(node.get("$ref"), str):
        branches.append(resolve(root, node["$ref"]))
    for branch in branches:
        found |= _types(branch, root, depth - 1)
    return found


def _typed(value: str, types: set[str]) -> str:
    """A bare value as JSON. Only the schema tells 2 from "2"."""
    literal = _PYTHON_CONSTANTS.get(value.strip(), value.strip())
    if not _is_json(literal):
        return dumps(value)
    if "string" in types and not types & {literal, *_types_of_literal(literal)}:
        return dumps(value)  # text is all that it can be here, so it stays letter for letter
    return literal


def _types_of_literal(literal: str) -> tuple[str, ...]:
    """The types other than string that could take this JSON text."""
    if literal in ("true", "false"):
        return ("boolean",)
    by_first_character = {"n": ("null",), "[": ("array",), "{": ("object",), '"': ()}
    return by_first_character.get(literal[0], ("integer", "number"))


class PythonCall:
    """`name(key=literal)`. It is parsed, and never evaluated."""

    _PIECE = r"""(?P<quote>'{3}|"{3}|'|")(?:(?!(?P=quote))[^\\]|\\.)*+(?P=quote)|[^'"()]++"""

    def read(self, cursor: Cursor, schemas: Schemas) -> Call:
        head = cursor.expect(r"([\w.-]+)\(")
        depth = 1
        while depth:
            bracket = cursor.expect(rf"([()])|{self._PIECE}")[1]
            depth += {"(": 1, ")": -1, None: 0}[bracket]
        source = "f(" + cursor.text[head.end() : cursor.at]
        try:
            node = ast.parse(source, mode="eval").body
            if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
                raise ValueError("a comment hides the end of the call")
            lines = source.encode().splitlines()
            arguments = {each.arg: _literal_as_json(each.value, lines) for each in node.keywords if each.arg}
            if node.args or len(arguments) < len(node.keywords):
                raise ValueError("each argument is named once")
            return Call("", head[1], join_object(arguments.items()))
        except (SyntaxError, TypeError, MemoryError, ArithmeticError) as error:
            raise ValueError("the arguments are not literals") from error

    def write(self, call: Call) -> str:
        pairs = (f"{key}={value!r}" for key, value in json.loads(call.arguments).items())
        return f"{call.name}({', '.join(pairs)})"


def _literal_as_json(node: ast.expr, lines: list[bytes]) -> str:
    """A Python literal as JSON. A float is copied from the source's `lines`, so that no digit is lost."""
    match node:
        case ast.Name(id="true" | "false" | "null" as constant):  # models mix JSON's constants into Python
            return constant
        case ast.Constant(value=float()):
            written = lines[node.lineno - 1][node.col_offset : node.end_col_offset].decode()
            return written if _is_json(written) else str(Decimal(written))
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=float())):
            return "-" + _literal_as_json(node.operand, lines)
        case ast.UnaryOp(op=ast.UAdd(), operand=ast.Constant(value=float())):
            return _literal_as_json(node.operand, lines)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return "[" + ", ".join(_literal_as_json(item, lines) for item in items) + "]"
        case ast.Dict(keys=keys, values=values):
            names = [_key_as_text(key, lines) for key in keys]
            return join_object(zip(names, [_literal_as_json(value, lines) for value in values], strict=True))
    return dumps(ast.literal_eval(node))


def _key_as_text(key: ast.expr | None, lines: list[bytes]) -> str:
    """JSON has only strings as keys, so a number or a constant is spelt out."""
    if key is None or isinstance(key, ast.List | ast.Tuple | ast.Dict):
        raise ValueError("a key is a string, a number or a constant")
    if isinstance(key, ast.Constant) and isinstance(key.value, str):
        return key.value
    return _literal_as_json(key, lines)
