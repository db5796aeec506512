"""One tool as the rules see it, whether it came from Python, a file or a server."""

import inspect
import linecache
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import dropwhile
from typing import Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter

from ferrule.core.records import Effect, JsonObject
from ferrule.json_schema import resolve
from ferrule.quality.definitions import RawDefinition
from ferrule.quality.words import FILLERS, VERB_KINDS, Name, as_verb, split_name, words
from ferrule.tools.tool import Tool

MAX_NESTING = 32  # objects within objects that the rules look into

_MAX_HEADER_LINES = 100
_RESULT_KEYS = ("outputSchema", "output_schema", "responseJsonSchema", "response")
_SENTENCE_END = re.compile(r"(?<!e\.g\.)(?<!i\.e\.)(?<=[.!?])\s+|\n\s*\n")
_IGNORE = re.compile(r"#\s*ferrule:\s*ignore\[([^\]]*)\]")
_END_OF_HEADER = re.compile(r":\s*(?:\.\.\.\s*)?(?:#.*)?$")
_UNIONS = ("anyOf", "oneOf", "allOf")
_FOREIGN_WORD = re.compile(
    r"\b(?:el|la|los|las|del|una|para|les|des|une|pour|der|das|und|eine[nr]?|für|uma|yang)\b"
)


@dataclass(eq=False)
class Subject:
    """A tool under check. `tool` is None for a definition that cannot be loaded."""

    name: str  # as written, which may not be what is sent
    description: str
    place: str = ""
    tool: Tool | None = None
    load_error: str = ""  # why there is no tool
    effect: Effect | None = None  # None where nothing declares it
    result: JsonObject | None = None  # the result's schema, where there is a hint or a schema to read
    given: Mapping[str, Any] = field(default_factory=dict)  # the JSON definition, if it came from one
    ignored: Any = ()  # the codes of the rules that the tool itself switches off, not yet checked

    @property
    def schema(self) -> JsonObject:
        """The schema of its parameters, which is empty if it could not be loaded."""
        return self.tool.schema if self.tool else {}

    @cached_property
    def parts(self) -> Name:
        """Its name, split at the verb."""
        return split_name(self.name)

    @property
    def kind(self) -> str | None:
        """The kind of the verb in its name, such as "read" for `fetch_page`, if that is known."""
        return VERB_KINDS.get(self.parts.verb or "")

    @cached_property
    def opening(self) -> list[str]:
        """The words of the description's first sentence, without "This tool is used to"."""
        found = words(sentences(self.description)[0])
        return list(dropwhile(lambda word: word in FILLERS, found))

    @cached_property
    def is_english(self) -> bool:
        """Whether the description seems to be English. The rules on wording skip any other language."""
        found = words(self.description)
        not_ascii = [word for word in found if not word.isascii()]
        if len(not_ascii) > len(found) / 4:
            return False
        foreign = _FOREIGN_WORD.findall(self.description)
        if not foreign:
            return True
        english = [word for word in found if len(word) > 1 and (word in FILLERS or as_verb(word))]
        return len(foreign) <= len(english)

    @cached_property
    def parameters(self) -> list["Parameter"]:
        """Its parameters, with the fields of their objects at any depth."""
        return list(_parameters(self.schema, root=self.schema, prefix="", seen=set()))


@dataclass(frozen=True)
class Parameter:
    """A parameter, or a `nested` field of one with a dotted `path`. For `forms`, see `forms_of`."""

    path: str
    schema: JsonObject  # as written
    forms: list[JsonObject]
    required: bool
    nested: bool

    @property
    def description(self) -> str:
        """The first description among its forms, or ""."""
        return next((str(form["description"]) for form in self.forms if form.get("description")), "")

    def has(self, *keywords: str) -> bool:
        """Whether any of its forms has any of these keywords."""
        return has_keyword(self.forms, *keywords)


def sentences(text: str) -> list[str]:
    """A text split into sentences and paragraphs. There is always one, which may be empty."""
    return _SENTENCE_END.split(text.strip())


def forms_of(schema: Any, root: JsonObject) -> list[JsonObject]:
    """The forms of a schema: itself, what it refers to, and the members of its unions, at any depth."""
    found: dict[int, JsonObject] = {}
    todo = [schema]
    while todo:
        node = todo.pop()
        if isinstance(node, dict) and id(node) not in found:
            found[id(node)] = node
            if isinstance(node.get("$ref"), str):
                todo.append(resolve(root, node["$ref"]))
            for key in _UNIONS:
                if type(node.get(key)) is list:
                    todo += node[key]
    return list(found.values())


def types_of(forms: list[JsonObject]) -> set[str]:
    """The names of the JSON types that any of these forms allows."""
    names: set[str] = set()
    for form in forms:
        declared = form.get("type", [])
        if isinstance(declared, list):
            names.update(str(name) for name in declared)
        else:
            names.add(str(declared))
    return names


def has_keyword(forms: list[JsonObject], *keywords: str) -> bool:
    """Whether any of these forms has any of these keywords."""
    return any(keyword in form for form in forms for keyword in keywords)


def required_names(schema: JsonObject) -> list[Any]:
    """A schema's `required`, or nothing if that is not a list."""
    required = schema.get("required")
    return required if isinstance(required, list) else []


def items_of(forms: list[JsonObject], root: JsonObject) -> list[JsonObject]:
    """The forms of the items, where these forms describe a list."""
    return [item for form in forms for item in forms_of(form.get("items"), root)]


def _parameters(schema: Any, root: JsonObject, prefix: str, seen: set[int]) -> Iterator[Parameter]:
    """The properties of a schema, at any depth. A form that is used in several places is visited once."""
    if prefix.count(".") > MAX_NESTING:
        return
    forms = forms_of(schema, root)
    for form in (*forms, *items_of(forms, root)):
        if id(form) in seen or not isinstance(form.get("properties"), dict):
            continue
        seen.add(id(form))
        required = required_names(form)
        for name, value in form["properties"].items():
            if value is False:  # the schema forbids this key
                continue
            inner = value if isinstance(value, dict) else {}
            yield Parameter(
                path=prefix + name,
                schema=inner,
                forms=forms_of(inner, root),
                required=name in required,
                nested=bool(prefix),
            )
            yield from _parameters(inner, root, f"{prefix}{name}.", seen)


def from_definition(definition: RawDefinition) -> Subject:
    """The subject for a JSON definition. If that is not valid, `load_error` says why."""
    try:
        return from_tool(definition.tool())
    except (TypeError, ValueError) as error:
        name = definition.body.get("name")
        description = definition.body.get("description")
        return Subject(
            name=name if isinstance(name, str) else "",
            description=description if isinstance(description, str) else "",
            place=definition.place,
            load_error=str(error).removeprefix(f"{name}: "),
            given=definition.body,
            ignored=definition.body.get("x-ferrule-ignore", ()),
        )


def from_tool(tool: Tool) -> Subject:
    """The subject for a tool, with what its source adds: its place, its result and the rules it ignores."""
    subject = Subject(tool.name, tool.description, tool=tool, effect=tool.effect)
    if isinstance(tool.function, RawDefinition):
        definition = tool.function
        body = definition.body
        subject.given = body
        subject.name = tool.options.get("name", body["name"])
        subject.place = definition.place
        subject.effect = definition.effect
        subject.ignored = body.get("x-ferrule-ignore", ())
        subject.result = next((body[key] for key in _RESULT_KEYS if isinstance(body.get(key), dict)), None)
    elif not tool.signature and getattr(tool.function, "__module__", "").startswith("ferrule.mcp."):
        subject.place = "MCP"
    else:
        subject.place, subject.ignored = _declaration(tool.function)
        if tool.signature:
            subject.result = _result_schema(tool.signature.returns)
    return subject


def _declaration(function: Any) -> tuple[str, list[str]]:
    """Where a function is declared, and the codes in `# ferrule: ignore[...]` on the lines of its header."""
    function = inspect.unwrap(function)
    while isinstance(function, partial):
        function = inspect.unwrap(function.func)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    if code is None:
        return "", []
    ignored: list[str] = []
    start = code.co_firstlineno - 1
    for line in linecache.getlines(code.co_filename)[start : start + _MAX_HEADER_LINES]:
        ignored += [name.strip() for names in _IGNORE.findall(line) for name in names.split(",")]
        if _END_OF_HEADER.search(line.partition("#")[0]):
            break
    file_name = code.co_filename.removeprefix(os.getcwd() + os.sep)
    return f"{file_name}:{code.co_firstlineno}", ignored


def _result_schema(hint: Any) -> JsonObject | None:
    """None for a class that pydantic cannot describe: that is typed, but there is nothing to read."""
    try:
        return _cached_schema(hint)
    except TypeError:  # a hint that contains a list, say, cannot be hashed
        return _cached_schema.__wrapped__(hint)


@lru_cache(maxsize=256)
def _cached_schema(hint: Any) -> JsonObject | None:
    with suppress(PydanticUserError, PydanticUndefinedAnnotation):
        return TypeAdapter(hint).json_schema(mode="serialization")
    return None
