"""Rewrites a JSON Schema into the subset that a service accepts.

Arguments are always validated here against the true schema, so what is sent may be looser than the truth.
A keyword that the service lacks moves into the description, where the model can still read it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal
from urllib.parse import unquote

from pydantic_core import to_json

from ferrule.core.records import JsonObject


@dataclass(frozen=True)
class Dialect:
    keywords: frozenset[str]
    refs: Literal["any", "optional cycles", "no cycles", "none"] = "any"
    formats: frozenset[str] | None = None  # None allows any
    argument_names: str = ".*"
    strict: bool = False  # every object is closed and every value typed
    all_required: bool = False  # an optional property must be sent as a nullable one


def _words(words: str) -> frozenset[str]:
    return frozenset(words.split())


_BASIC = _words("type description enum items anyOf properties required")
_CLOSED = _BASIC | {"additionalProperties"}
_BOUNDS = _words("minimum maximum minItems maxItems")
_NUMERIC = _words("exclusiveMinimum exclusiveMaximum multipleOf")
_FORMATS = _words("date-time time date duration email hostname ipv4 ipv6 uuid")
_ONE_SCHEMA = _words("items additionalProperties propertyNames contains")
_SCHEMA_LISTS = _words("anyOf prefixItems")
_SCHEMA_MAPS = _words("properties patternProperties")
_UNSENT = _words("$schema $id id $anchor $comment $defs definitions title discriminator")
_REST = _words("const default format pattern minLength maxLength uniqueItems minProperties maxProperties")

FULL = Dialect(_BASIC | _BOUNDS | _NUMERIC | _ONE_SCHEMA | _SCHEMA_LISTS | _SCHEMA_MAPS | _REST)
OPENAI_STRICT = Dialect(
    _CLOSED | _BOUNDS | _NUMERIC | {"format", "pattern"}, formats=_FORMATS, strict=True, all_required=True
)
ANTHROPIC = replace(FULL, argument_names=r"[a-zA-Z0-9_.-]{1,64}")
ANTHROPIC_STRICT = replace(
    ANTHROPIC,
    keywords=_CLOSED | {"const", "default", "format"},
    refs="no cycles",
    formats=_FORMATS | {"uri"},
    strict=True,
)
GEMINI = Dialect(_CLOSED | _BOUNDS | {"format", "prefixItems"}, refs="optional cycles")
OLLAMA = Dialect(_BASIC, refs="none")
# llama.cpp compiles schemas to a grammar, and fails on most patterns and on long repeats.
LLAMACPP = Dialect(_CLOSED | {"const", "default", "prefixItems"})

_UNROLLED = 3  # times that a recursive definition is written out inside itself
MAX_NODES = 5000  # past this no reference is written out, since reuse can double the size at each level
_MAX_DEPTH = 32
_MAX_STRICT_DEPTH = 10
_UNPORTABLE_REGEX = re.compile(r"\(\?[^:]|\\[pPkAZz1-9]")


class _NotStrictError(Exception):
    """Strict mode would refuse the schema or change its meaning."""


def adapt(schema: JsonObject, dialect: Dialect, *, answer: bool = False) -> JsonObject | None:
    """The schema in `dialect`, as a plain object at its root; None if a strict dialect cannot say it.

    The schema of an `answer` may also be narrowed, since any valid answer will do.
    """
    try:
        return _Rewrite(schema, dialect, answer).root()
    except _NotStrictError:
        return None


def strictest(
    schema: JsonObject, loose: Dialect, strict: Dialect | None, *, answer: bool = False
) -> tuple[JsonObject, bool]:
    """The schema to send, and whether it is strict."""
    tight = adapt(schema, strict, answer=answer) if strict else None
    return tight or _Rewrite(schema, loose, answer).root(), tight is not None


def children(schema: JsonObject, *, required_only: bool = False) -> Iterator[JsonObject]:
    """The subschemas just below a node."""
    for key, value in schema.items():
        found = []
        if key in _SCHEMA_MAPS and isinstance(value, dict):
            found = [v for name, v in value.items() if not required_only or name in _required(schema)]
        elif key in _ONE_SCHEMA or key in _SCHEMA_LISTS or key in ("oneOf", "allOf"):
            found = value if isinstance(value, list) else [value]
        yield from (child for child in found if isinstance(child, dict))


def _required(schema: JsonObject) -> list[str]:
    names = schema.get("required")
    return names if isinstance(names, list) else []


def _types(schema: JsonObject) -> list[str]:
    kind = schema.get("type", [])
    return kind if isinstance(kind, list) else [kind]


def _both(first: JsonObject, second: JsonObject) -> JsonObject:
    """A schema that accepts at least what both accept."""
    merged = {**second, **first}
    if "properties" in first and "properties" in second:
        ours, theirs = first["properties"], second["properties"]
        merged["properties"] = (
            ours | theirs | {k: {"allOf": [ours[k], theirs[k]]} for k in ours if k in theirs}
        )
    if "required" in merged:
        merged["required"] = list(dict.fromkeys(_required(first) + _required(second)))
    return merged


def _noted(schema: JsonObject, notes: JsonObject) -> JsonObject:
    if not notes:
        return schema
    return schema | {"description": f"{schema.get('description', '')} {to_json(notes).decode()}".lstrip()}


class _Rewrite:
    """One schema's rewriting. `path` is always the references being written out around the node."""

    def __init__(self, source: JsonObject, dialect: Dialect, answer: bool) -> None:
        self.source = source
        self.dialect = dialect
        self.answer = answer
        self.names: dict[str, str] = {}  # of the references that stay references
        self.waiting: list[str] = []
        self.cycles: dict[str, bool] = {}
        self.count = 0

    def root(self) -> JsonObject:
        schema, path = self.flatten(self.source, ())
        schema = {"type": "object", "properties": {}} | self.without_root_union(schema, path)
        schema["type"] = "object"
        notes: JsonObject = {key: schema.pop(key) for key in ("enum", "const") if key in schema}
        legal = re.compile(self.dialect.argument_names, re.DOTALL).fullmatch
        if odd := {name: value for name, value in schema["properties"].items() if not legal(name)}:
            notes["properties"] = odd
            schema["properties"] = {k: v for k, v in schema["properties"].items() if k not in odd}
            schema["additionalProperties"] = True
        result = self.node(_noted(schema, notes), path, 0)
        while self.waiting:
            ref = self.waiting.pop(0)
            result.setdefault("$defs", {})[self.names[ref]] = self.node(self.target(ref), (), 1)
        return result

    def without_root_union(self, schema: JsonObject, path: tuple[str, ...]) -> JsonObject:
        """No service takes a union at the root, so offer every branch's properties side by side."""
        unions = schema.get("anyOf", []) + schema.get("oneOf", [])
        if not unions:
            return schema
        self.refuse_strict()
        branches = [self.without_root_union(*self.flatten(branch, path)) for branch in unions]
        options: dict[str, list[Any]] = {}
        for branch in branches:
            for name, value in branch.get("properties", {}).items():
                if value not in options.setdefault(name, []):
                    options[name].append(value)
        merged = {name: same[0] if len(same) == 1 else {"anyOf": same} for name, same in options.items()}
        common = [name for name in _required(branches[0]) if all(name in _required(b) for b in branches)]
        rest = {key: value for key, value in schema.items() if key not in ("anyOf", "oneOf")}
        rest["properties"] = merged | rest.get("properties", {})
        rest["required"] = list(dict.fromkeys(_required(schema) + common))
        needs = [{"required": _required(branch)} for branch in branches]
        return _noted(rest, {"anyOf": needs}) if all(map(_required, branches)) else rest

    def target(self, ref: str) -> JsonObject:
        """What a local pointer points at. Any other reference allows anything."""
        node: Any = self.source if ref == "#" or ref.startswith("#/") else {}
        for step in unquote(ref).split("/")[1:]:
            if isinstance(node, list):
                node = {str(index): item for index, item in enumerate(node)}
            node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
        return node if isinstance(node, dict) else {}

    def flatten(self, schema: Any, path: tuple[str, ...]) -> tuple[JsonObject, tuple[str, ...]]:
        """Write the node's own `$ref` and `allOf` out in place."""
        if not isinstance(schema, dict):
            return ({"not": {}} if schema is False else {}), path
        flat = {key: value for key, value in schema.items() if key not in ("$ref", "allOf")}
        members = list(schema.get("allOf", ()))
        if ref := schema.get("$ref"):
            self.count += 1
            target = self.target(ref)
            if path.count(ref) >= _UNROLLED or self.count > MAX_NODES or len(path) > _MAX_DEPTH:
                self.refuse_strict()
                target = {"type": target["type"]} if "type" in target else {}
            members.append(target)
            path = (*path, ref)
        for member in members:
            inner, path = self.flatten(member, path)
            flat = _both(flat, inner)
        return flat, path

    def is_cyclic(self, ref: str) -> bool:
        if ref not in self.cycles:
            seen: set[str] = set()
            todo = [self.target(ref)]
            while todo and ref not in seen:
                node = todo.pop()
                todo += children(node, required_only=self.dialect.refs == "optional cycles")
                if (inner := node.get("$ref")) and inner not in seen:
                    seen.add(inner)
                    todo.append(self.target(inner))
            self.cycles[ref] = ref in seen
        return self.cycles[ref]

    def reference(self, schema: JsonObject) -> JsonObject | None:
        """The node as a reference to a top-level definition, if the dialect allows that."""
        ref, refs = schema.get("$ref"), self.dialect.refs
        if not ref or refs == "none" or schema.keys() - _UNSENT - {"$ref", "description", "default"}:
            return None
        if refs != "any" and self.is_cyclic(ref):
            self.refuse_strict()
            return None
        if ref not in self.names:
            name = re.sub(r"\W", "_", ref.rpartition("/")[2], flags=re.ASCII)
            self.names[ref] = f"{name}_{len(self.names)}" if name in self.names.values() else name
            self.waiting.append(ref)
        pointer = {"$ref": f"#/$defs/{self.names[ref]}"}
        beside = {"description": schema["description"]} if "description" in schema else {}
        beside = _noted(beside, {"default": schema["default"]} if "default" in schema else {})
        return {"anyOf": [pointer], **beside} if beside else pointer  # a reference may have no siblings

    def node(self, schema: Any, path: tuple[str, ...], depth: int) -> JsonObject:
        self.count += 1
        if self.count > MAX_NODES or depth > _MAX_STRICT_DEPTH:
            self.refuse_strict()
        if depth > _MAX_DEPTH:
            return {}
        if isinstance(schema, dict) and (reference := self.reference(schema)):
            return reference
        schema, path = self.flatten(schema, path)
        kept, notes = self.sort_keywords(schema)
        for key, value in kept.items():
            if key in _SCHEMA_MAPS:
                kept[key] = {name: self.node(inner, path, depth + 1) for name, inner in value.items()}
            elif key in _SCHEMA_LISTS:
                kept[key] = [self.node(inner, path, depth + 1) for inner in value]
            elif key in _ONE_SCHEMA and not (key == "additionalProperties" and isinstance(value, bool)):
                kept[key] = self.node(value, path, depth + 1)
        if "array" in _types(kept) and "items" not in kept:  # OpenAI and Gemini demand it
            self.refuse_strict()
            kept["items"] = {}
        if self.dialect.strict:
            self.tighten(kept, schema, depth)
        return _noted(kept, notes)

    def sort_keywords(self, schema: JsonObject) -> tuple[JsonObject, JsonObject]:
        """Split a node into what the dialect takes and what can only be described."""
        schema = {key: value for key, value in schema.items() if key not in _UNSENT and key[:2] != "x-"}
        if "oneOf" in schema and "anyOf" not in schema:
            schema["anyOf"] = schema.pop("oneOf")
        if "const" in schema and "const" not in self.dialect.keywords:
            schema["enum"] = [schema.pop("const")]
        if isinstance(schema.get("items"), list):  # a tuple, before draft 2020-12
            schema["prefixItems"] = schema.pop("items")
        notes = {key: value for key, value in schema.items() if not self.accepts(key, value)}
        # These speak of "all the others", so alone they would forbid what their partner allowed.
        for partner, rest in (("patternProperties", "additionalProperties"), ("prefixItems", "items")):
            if partner in notes and rest in schema:
                notes[rest] = schema[rest]
        kept = {key: value for key, value in schema.items() if key not in notes}
        if "patternProperties" in notes:
            self.refuse_strict()
        if isinstance(notes.get("additionalProperties"), bool):
            del notes["additionalProperties"]
        return kept, notes

    def accepts(self, key: str, value: Any) -> bool:
        if key not in self.dialect.keywords:
            return False
        if key == "format":
            return self.dialect.formats is None or value in self.dialect.formats
        if key == "pattern":
            return not _UNPORTABLE_REGEX.search(value)
        if key == "enum" and "const" not in self.dialect.keywords:
            return all(type(option) in (str, int, float) for option in value)
        if key in ("enum", "const"):
            return not any(isinstance(v, dict | list) for v in (value if key == "enum" else [value]))
        return not (isinstance(value, bool) and (key in _NUMERIC or key == "required"))  # older drafts

    def refuse_strict(self) -> None:
        if self.dialect.strict:
            raise _NotStrictError

    def tighten(self, kept: JsonObject, source: JsonObject, depth: int) -> None:
        """Meet strict mode's demands on one node, or give strict mode up."""
        if ("type" in kept) == ("anyOf" in kept):
            raise _NotStrictError
        if "object" not in _types(kept):
            if "properties" in kept:
                raise _NotStrictError
            return
        if self.answer and kept.get("properties"):
            kept.setdefault("additionalProperties", False)
        properties = kept.setdefault("properties", {})
        if kept.get("additionalProperties") is not False or set(_required(kept)) - properties.keys():
            raise _NotStrictError
        if self.dialect.all_required:
            for name in properties.keys() - set(_required(kept)):
                properties[name] = self.as_required(properties[name], source["properties"][name], depth)
            kept["required"] = list(properties)

    def as_required(self, sent: JsonObject, source: JsonObject, depth: int) -> JsonObject:
        """An optional property that the model must now write, with null standing for "left out"."""
        if self.answer and "default" in source:  # the model can write the default itself
            return sent
        if self.is_nullable(source, ()):
            # Null is a value here. In a nested object, such as a patch, even a default null is not "unset".
            if depth or source.get("default", ...) is not None:
                raise _NotStrictError
            return sent
        inner = {key: value for key, value in sent.items() if key != "description"}
        beside = {key: value for key, value in sent.items() if key == "description"}
        return {"anyOf": [*inner.get("anyOf", [inner]), {"type": "null"}], **beside}

    def is_nullable(self, schema: Any, path: tuple[str, ...]) -> bool:
        schema, path = self.flatten(schema, path)
        branches = schema.get("anyOf", []) + schema.get("oneOf", [])
        return "null" in _types(schema) or any(self.is_nullable(branch, path) for branch in branches)
