"""One tool as the rules see it, whether it came from Python, a file or a server."""

import inspect
import linecache
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter

from ferrule.core.records import Effect, JsonObject
from ferrule.quality.definitions import Written
from ferrule.quality.words import FILLERS, VERB_KINDS, Name, as_verb, split_name, words
from ferrule.tools.reading import resolve
from ferrule.tools.tool import Tool

_SENTENCE_END = re.compile(r"(?<!e\.g\.)(?<!i\.e\.)(?<=[.!?])\s+|\n\s*\n")
_IGNORE = re.compile(r"#\s*ferrule:\s*ignore\[([^\]]*)\]")
_END_OF_HEADER = re.compile(r":\s*(?:\.\.\.\s*)?(?:#.*)?$")
_UNIONS = ("anyOf", "oneOf", "allOf")
_FOREIGN = re.compile(
    r"\b(?:el|la|los|las|del|una|para|les|des|une|pour|der|das|und|eine[nr]?|für|uma|yang)\b"
)


@dataclass(eq=False)
class Subject:
    name: str  # as written, which may not be what is sent
    description: str
    place: str = ""
    tool: Tool | None = None
    refusal: str = ""  # why there is no tool
    effect: Effect | None = None  # None where nothing declares it
    result: JsonObject | None = None  # the result's schema, where there is a hint or a schema to read
    given: Mapping[str, Any] = field(default_factory=dict)
    ignored: Any = ()

    @property
    def schema(self) -> JsonObject:
        return self.tool.schema if self.tool else {}

    @cached_property
    def parts(self) -> Name:
        return split_name(self.name)

    @property
    def kind(self) -> str | None:
        return VERB_KINDS.get(self.parts.verb or "")

    @cached_property
    def opening(self) -> list[str]:
        """The words of the description's first sentence, without "This tool is used to"."""
        found = words(sentences(self.description)[0])
        return next((found[i:] for i, word in enumerate(found) if word not in FILLERS), [])

    @cached_property
    def is_english(self) -> bool:
        """The rules on wording know no other language, and keep quiet about one."""
        found = words(self.description)
        if sum(not word.isascii() for word in found) * 4 > len(found):
            return False
        foreign = len(_FOREIGN.findall(self.description))
        return foreign <= sum(len(word) > 1 and (word in FILLERS or bool(as_verb(word))) for word in found)

    @cached_property
    def parameters(self) -> list["Parameter"]:
        return list(_parameters(self.schema, self.schema, "", set()))


@dataclass(frozen=True)
class Parameter:
    path: str
    schema: JsonObject  # as written
    forms: list[JsonObject]
    required: bool
    nested: bool

    @property
    def description(self) -> str:
        return next((str(form["description"]) for form in self.forms if form.get("description")), "")

    def has(self, *keywords: str) -> bool:
        return any(keyword in form for form in self.forms for keyword in keywords)


def sentences(text: str) -> list[str]:
    return _SENTENCE_END.split(text.strip())


def forms_of(schema: Any, root: JsonObject) -> list[JsonObject]:
    """A schema and all that describe the same value: its references and the members of its unions."""
    found: dict[int, JsonObject] = {}
    todo = [schema]
    while todo:
        node = todo.pop()
        if isinstance(node, dict) and id(node) not in found:
            found[id(node)] = node
            todo += [resolve(root, node["$ref"])] if isinstance(node.get("$ref"), str) else []
            for key in _UNIONS:
                todo += node[key] if type(node.get(key)) is list else ()
    return list(found.values())


def types_of(forms: list[JsonObject]) -> set[str]:
    kinds = (form.get("type", []) for form in forms)
    return {str(name) for kind in kinds for name in (kind if isinstance(kind, list) else [kind])}


def items_of(forms: list[JsonObject], root: JsonObject) -> list[JsonObject]:
    return [item for form in forms for item in forms_of(form.get("items"), root)]


def _parameters(schema: Any, root: JsonObject, prefix: str, seen: set[int]) -> Iterator[Parameter]:
    forms = forms_of(schema, root)
    for form in (*forms, *items_of(forms, root)):
        if id(form) in seen or not isinstance(form.get("properties"), dict) or prefix.count(".") > 32:
            continue
        seen.add(id(form))
        required = form["required"] if isinstance(form.get("required"), list) else []
        for name, value in form["properties"].items():
            if value is not False:
                inner = value if isinstance(value, dict) else {}
                yield Parameter(prefix + name, inner, forms_of(inner, root), name in required, bool(prefix))
                yield from _parameters(inner, root, f"{prefix}{name}.", seen)


def from_written(written: Written) -> Subject:
    try:
        return from_tool(written.tool())
    except (TypeError, ValueError) as error:
        name, description = (written.body.get(key) for key in ("name", "description"))
        return Subject(
            name if isinstance(name, str) else "",
            description if isinstance(description, str) else "",
            written.place,
            refusal=str(error).removeprefix(f"{name}: "),
            given=written.body,
            ignored=written.body.get("x-ferrule-ignore", ()),
        )


def from_tool(tool: Tool) -> Subject:
    subject = Subject(tool.name, tool.description, tool=tool, effect=tool.effect)
    if isinstance(written := tool.function, Written):
        body = subject.given = written.body
        subject.name = tool.options.get("name", body["name"])
        subject.place, subject.effect = written.place, written.effect
        subject.ignored = body.get("x-ferrule-ignore", ())
        results = (
            body.get(key) for key in ("outputSchema", "output_schema", "responseJsonSchema", "response")
        )
        subject.result = next((result for result in results if isinstance(result, dict)), None)
    elif not tool.signature and getattr(tool.function, "__module__", "").startswith("ferrule.mcp."):
        subject.place = "MCP"
    else:
        subject.place, subject.ignored = _source(tool.function)
        subject.result = _result_schema(tool.signature.returns) if tool.signature else None
    return subject


def _source(function: Any) -> tuple[str, list[str]]:
    """Where a function is declared, and the codes in `# ferrule: ignore[...]` on the lines of its header."""
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    if code is None:
        return "", []
    ignored: list[str] = []
    for line in linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : code.co_firstlineno + 99]:
        ignored += [name.strip() for names in _IGNORE.findall(line) for name in names.split(",")]
        if _END_OF_HEADER.search(line.partition("#")[0]):
            break
    return f"{code.co_filename.removeprefix(os.getcwd() + os.sep)}:{code.co_firstlineno}", ignored


def _result_schema(hint: Any) -> JsonObject | None:
    """None for a class that pydantic cannot describe: that is typed, but there is nothing to read."""
    try:
        return _described(hint)
    except TypeError:  # a hint that holds a list, say, cannot be hashed
        return _described.__wrapped__(hint)


@lru_cache(maxsize=256)
def _described(hint: Any) -> JsonObject | None:
    with suppress(PydanticUserError, PydanticUndefinedAnnotation):
        return TypeAdapter(hint).json_schema(mode="serialization")
    return None
