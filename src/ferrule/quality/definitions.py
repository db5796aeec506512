"""Reads files of tool definitions, in any provider's form, as tools that can be shown but not run."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from ferrule.core import messages
from ferrule.core.records import Effect, JsonObject
from ferrule.errors import ToolError
from ferrule.json_schema import subschemas
from ferrule.quality.files import line_of, read_documents
from ferrule.tools.tool import Tool

_LISTS = ("tools", "functions", "function", "functionDeclarations", "function_declarations")
_WRAPPERS = ("result", "toolConfig", "toolSpec")  # a JSON-RPC reply's, and Bedrock's
_HOLDERS = dict.fromkeys(_LISTS, list) | dict.fromkeys(_WRAPPERS, dict)
_SCHEMAS = ("parameters", "input_schema", "inputSchema")
_KNOWN_SCHEMA = re.compile(r"parameters(?:JsonSchema|_json_schema)?|input(?:_s|S)chema")
_RESULT = re.compile(r"output|response|return")
# BFCL writes the types of Python, Java and JavaScript.
_TYPES = {
    **dict.fromkeys(("dict", "hashmap", "hashtable"), "object"),
    **dict.fromkeys(("tuple", "list", "arraylist", "queue", "stack"), "array"),
    **dict.fromkeys(("float", "double"), "number"),
    **dict.fromkeys(("long", "short", "byte", "bigint"), "integer"),
    "char": "string",
}


@dataclass(frozen=True)
class Written:
    """A definition as it was written. It also stands in as its tool's handler, which refuses to run."""

    given: Any
    place: str = ""
    group: str = ""  # set where a file holds several lists of tools, which are never offered together

    def __call__(self, /, **arguments: Any) -> NoReturn:
        raise ToolError("This tool is only a definition, with no code to run.")

    @property
    def body(self) -> Mapping[str, Any]:
        body = self.given.get("function", self.given) if isinstance(self.given, Mapping) else None
        return body if isinstance(body, Mapping) else {}

    @property
    def effect(self) -> Effect | None:
        """What the definition itself declares, as `ferrule schema` or an MCP server writes it."""
        if effect := self.body.get("effect"):
            return effect  # type: ignore[no-any-return]
        hints = self.body.get("annotations")
        if not isinstance(hints, Mapping) or not hints.keys() & {"readOnlyHint", "destructiveHint"}:
            return None
        if hints.get("readOnlyHint") is True:
            return "read"
        return "write" if hints.get("destructiveHint") is False else "irreversible"

    def tool(self) -> Tool:
        """One that declares no effect is not taken for a read. Raises as `Tool.from_json` does."""
        given = _standard(self.body) if self.body else self.given
        if self.effect == "irreversible" and isinstance(given.get("description"), str):
            given["description"] = given["description"].removesuffix(messages.IRREVERSIBLE).rstrip()
        # MCP takes a tool without hints to be destructive.
        assumed: Effect = "irreversible" if isinstance(self.body.get("inputSchema"), Mapping) else "write"
        return Tool.from_json(given, self, effect=self.effect or assumed)


def read_tools(path: str | os.PathLike[str]) -> list[Tool]:
    """A file's tools, without exact repeats. Raises ValueError with the file, the place and the cause."""
    tools = []
    for written in {json.dumps(each.given): each for each in read_definitions(path)}.values():
        try:
            tools.append(written.tool())
        except (TypeError, ValueError) as error:
            raise ValueError(f"{written.place}: {error}") from None
    return tools


def read_definitions(path: str | os.PathLike[str]) -> list[Written]:
    """Whatever stands in a file where a definition should, right or wrong."""
    documents = read_documents(path)
    found = []
    for line, document in documents:
        for at, given in definitions_in(document, line):
            apart = len(documents) > 1 and given is not document and not isinstance(document, list)
            found.append(Written(given, f"{path}:{at}", f"{path}:{line}" if apart else ""))
    if not any("name" in written.body for written in found):
        raise ValueError(f"{path}: there is no tool definition in it, that is, no object with a `name`")
    return found


def definitions_in(value: Any, line: int) -> Iterator[tuple[int, Any]]:
    line = line_of(value, line)
    if isinstance(value, list):
        for item in value:
            yield from definitions_in(item, line)
    elif not isinstance(value, dict) or any(key in value for key in _SCHEMAS):
        yield line, value
    elif held := [value[key] for key, kind in _HOLDERS.items() if isinstance(value.get(key), kind)]:
        yield from definitions_in(held, line)
    elif not _is_hosted(value):
        yield line, value


def _is_hosted(value: JsonObject) -> bool:
    """A provider's own tool, such as {"type": "web_search"} or {"googleSearch": {}}, defines nothing."""
    if "type" in value:
        return value["type"] not in ("function", "custom") and not value.keys() & {"description", "function"}
    return list(value.values()) == [{}]


def _standard(body: Mapping[str, Any]) -> JsonObject:
    """A copy whose schema has JSON Schema's type names."""
    copy = dict(body)
    if not any(_KNOWN_SCHEMA.fullmatch(str(key)) for key in body):
        for key, value in body.items():
            # Otherwise it would load as a tool that takes no arguments.
            is_schema = isinstance(value, dict) and (key == "properties" or "properties" in value)
            if is_schema and not _RESULT.match(key):
                raise ValueError(f"its schema is under {key!r}; put it under `parameters` or `input_schema`")
    for key in copy.keys() & _SCHEMAS:
        schema = copy[key] = json.loads(json.dumps(copy[key]))
        if isinstance(schema, dict) and list(schema) == ["json"]:
            schema = copy[key] = schema["json"]
        for node in subschemas(schema):
            if isinstance(kind := node.get("type"), str):
                node["type"] = _TYPES.get(kind.lower(), kind)
                if kind.lower() in ("any", ""):
                    del node["type"]
    return copy
