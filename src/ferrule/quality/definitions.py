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
_CONTAINERS = dict.fromkeys(_LISTS, list) | dict.fromkeys(_WRAPPERS, dict)
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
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
class RawDefinition:
    """A definition as it was written, valid or not.

    It is also the handler of its tool, so that the tool leads back to it. As a handler, it refuses to
    run.
    """

    given: Any
    place: str = ""
    group: str = ""  # set where a file has several lists of tools, which are never offered together

    def __call__(self, /, **arguments: Any) -> NoReturn:
        raise ToolError("This tool is only a definition, with no code to run.")

    @property
    def body(self) -> Mapping[str, Any]:
        """The object with the name and the schema, out of OpenAI's wrapper. Empty if there is none."""
        if not isinstance(self.given, Mapping):
            return {}
        body = self.given.get("function", self.given)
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
        """The tool that it defines: a read only if it says so. Raises as `Tool.from_json` does."""
        given = _with_standard_types(self.body) if self.body else self.given
        if self.effect == "irreversible" and isinstance(given.get("description"), str):
            given["description"] = given["description"].removesuffix(messages.IRREVERSIBLE).rstrip()
        # MCP takes a tool without hints to be destructive.
        assumed: Effect = "irreversible" if isinstance(self.body.get("inputSchema"), Mapping) else "write"
        return Tool.from_json(given, self, effect=self.effect or assumed)


def read_tools(path: str | os.PathLike[str]) -> list[Tool]:
    """A file's tools, without exact repeats. Raises ValueError with the file, the place and the cause."""
    tools = []
    distinct = {json.dumps(definition.given): definition for definition in read_definitions(path)}
    for definition in distinct.values():
        try:
            tools.append(definition.tool())
        except (TypeError, ValueError) as error:
            raise ValueError(f"{definition.place}: {error}") from None
    return tools


def read_definitions(path: str | os.PathLike[str]) -> list[RawDefinition]:
    """Whatever stands in a file where a definition should, valid or not.

    Raises ValueError if the file cannot be read, or if nothing in it has a name.
    """
    documents = read_documents(path)
    found = []
    for line, document in documents:
        for own_line, given in definitions_in(document, line):
            # In BFCL's files, for example, each line is a request with its own list of tools.
            is_in_request = given is not document and not isinstance(document, list)
            group = f"{path}:{line}" if is_in_request and len(documents) > 1 else ""
            found.append(RawDefinition(given, place=f"{path}:{own_line}", group=group))
    if not any("name" in definition.body for definition in found):
        raise ValueError(f"{path}: there is no tool definition in it, that is, no object with a `name`")
    return found


def definitions_in(value: Any, line: int) -> Iterator[tuple[int, Any]]:
    """Each definition in a value, after its line. Lists, requests and replies are looked into."""
    line = line_of(value, line)
    if isinstance(value, list):
        for item in value:
            yield from definitions_in(item, line)
    elif not isinstance(value, dict) or any(key in value for key in _SCHEMA_KEYS):
        yield line, value
    elif contents := [value[key] for key, kind in _CONTAINERS.items() if isinstance(value.get(key), kind)]:
        yield from definitions_in(contents, line)
    elif not _is_hosted(value):
        yield line, value


def _is_hosted(value: JsonObject) -> bool:
    """A provider's own tool, such as {"type": "web_search"} or {"googleSearch": {}}, defines nothing."""
    if "type" in value:
        return value["type"] not in ("function", "custom") and not value.keys() & {"description", "function"}
    return list(value.values()) == [{}]


def _with_standard_types(body: Mapping[str, Any]) -> JsonObject:
    """A copy whose schema has JSON Schema's type names."""
    copy = dict(body)
    if not any(_KNOWN_SCHEMA.fullmatch(str(key)) for key in body):
        for key, value in body.items():
            # Otherwise it would load as a tool that takes no arguments.
            is_schema = isinstance(value, dict) and (key == "properties" or "properties" in value)
            if is_schema and not _RESULT.match(key):
                raise ValueError(f"its schema is under {key!r}; put it under `parameters` or `input_schema`")
    for key in copy.keys() & _SCHEMA_KEYS:
        schema = json.loads(json.dumps(copy[key]))
        if isinstance(schema, dict) and list(schema) == ["json"]:  # Bedrock's wrapper
            schema = schema["json"]
        copy[key] = schema
        for node in subschemas(schema):
            kind = node.get("type")
            if not isinstance(kind, str):
                continue
            if kind.lower() in ("any", ""):
                del node["type"]
            else:
                node["type"] = _TYPES.get(kind.lower(), kind)
    return copy
