"""Rewrites a JSON Schema into the subset that a service accepts.

Arguments are always validated here against the true schema, so what is sent may be looser than the truth.
A keyword that the service lacks moves into the description, where the model can still read it.

Each service has a loose dialect, which can say something for any schema. Some also have a strict one, for
constrained decoding. A strict rewriting gives up as soon as it would have to change the schema's meaning.
"""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic_core import to_json

from ferrule.core.records import JsonObject
from ferrule.json_schema import children, declared_types, resolve


@dataclass(frozen=True)
class Dialect:
    """The part of JSON Schema that a service accepts."""

    keywords: frozenset[str]
    refs: Literal["any", "optional cycles", "no cycles", "none"] = "any"
    formats: frozenset[str] | None = None  # None allows any
    argument_names: str = ".*"  # a pattern for the names at the root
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
# The keywords that describe a value or its parts, as opposed to conditions and definitions.
VALUE_KEYWORDS = _ONE_SCHEMA | _SCHEMA_LISTS | _SCHEMA_MAPS | {"oneOf", "allOf"}
_DROPPED = _words("$schema $id id $anchor $comment $defs definitions title discriminator")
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
        return _Rewriter(schema, dialect, answer).root()
    except _NotStrictError:
        return None


def strictest(
    schema: JsonObject, loose: Dialect, strict: Dialect | None, *, answer: bool = False
) -> tuple[JsonObject, bool]:
    """The schema to send, and whether it is strict."""
    if strict:
        strict_schema = adapt(schema, strict, answer=answer)
        if strict_schema is not None:
            return strict_schema, True
    return _Rewriter(schema, loose, answer).root(), False


def _required(schema: JsonObject) -> list[str]:
    names = schema.get("required")
    return names if isinstance(names, list) else []


def _without_optional(schema: JsonObject) -> JsonObject:
    """The node with only its required properties."""
    narrowed = dict(schema)
    for keyword in _SCHEMA_MAPS:
        members = schema.get(keyword)
        if isinstance(members, dict):
            narrowed[keyword] = {name: members[name] for name in members if name in _required(schema)}
    return narrowed


def _merged(first: JsonObject, second: JsonObject) -> JsonObject:
    """A schema that accepts at least what both accept."""
    merged = {**second, **first}
    if "properties" in first and "properties" in second:
        ours = first["properties"]
        theirs = second["properties"]
        shared = {name: {"allOf": [ours[name], theirs[name]]} for name in ours if name in theirs}
        merged["properties"] = ours | theirs | shared
    if "required" in merged:
        merged["required"] = list(dict.fromkeys(_required(first) + _required(second)))
    return merged


def _with_notes(schema: JsonObject, notes: JsonObject) -> JsonObject:
    """The node with these keywords added to its description."""
    if not notes:
        return schema
    description = f"{schema.get('description', '')} {to_json(notes).decode()}"
    return schema | {"description": description.lstrip()}


class _Rewriter:
    """One schema's rewriting. `path` is always the references being written out around the node."""

    def __init__(self, source: JsonObject, dialect: Dialect, answer: bool) -> None:
        self.source = source
        self.dialect = dialect
        self.answer = answer
        self.names: dict[str, str] = {}  # of the references that stay references
        self.pending: list[str] = []  # references whose definitions are yet to be written
        self.cycles: dict[str, bool] = {}
        self.count = 0  # nodes written so far

    def root(self) -> JsonObject:
        """The whole schema, as an object with the definitions that it refers to."""
        schema, path = self.flatten(self.source, ())
        schema = {"type": "object", "properties": {}} | self.without_root_union(schema, path)
        schema["type"] = "object"
        notes: JsonObject = {key: schema.pop(key) for key in ("enum", "const") if key in schema}
        legal = re.compile(self.dialect.argument_names, re.DOTALL)
        illegal = {name: value for name, value in schema["properties"].items() if not legal.fullmatch(name)}
        if illegal:
            notes["properties"] = illegal
            schema["properties"] = {k: v for k, v in schema["properties"].items() if k not in illegal}
            schema["additionalProperties"] = True
        result = self.node(_with_notes(schema, notes), path, 0)
        while self.pending:
            ref = self.pending.pop(0)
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
        return _with_notes(rest, {"anyOf": needs}) if all(map(_required, branches)) else rest

    def target(self, ref: str) -> JsonObject:
        """What a local pointer points at. Any other reference allows anything."""
        node = resolve(self.source, ref)
        return node if isinstance(node, dict) else {}

    def flatten(self, schema: Any, path: tuple[str, ...]) -> tuple[JsonObject, tuple[str, ...]]:
        """Write the node's own `$ref` and `allOf` out in place."""
        if not isinstance(schema, dict):
            as_object: JsonObject = {"not": {}} if schema is False else {}
            return as_object, path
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
            flat = _merged(flat, inner)
        return flat, path

    def is_cyclic(self, ref: str) -> bool:
        """Whether the reference leads back to itself in a way that the dialect forbids."""
        if ref not in self.cycles:
            seen: set[str] = set()
            pending = [self.target(ref)]
            while pending and ref not in seen:
                node = pending.pop()
                if self.dialect.refs == "optional cycles":
                    node = _without_optional(node)
                pending += children(node, VALUE_KEYWORDS)
                inner = node.get("$ref")
                if inner and inner not in seen:
                    seen.add(inner)
                    pending.append(self.target(inner))
            self.cycles[ref] = ref in seen
        return self.cycles[ref]

    def reference(self, schema: JsonObject) -> JsonObject | None:
        """The node as a reference to a top-level definition, if the dialect allows that."""
        ref = schema.get("$ref")
        refs = self.dialect.refs
        if not ref or refs == "none" or schema.keys() - _DROPPED - {"$ref", "description", "default"}:
            return None
        if refs != "any" and self.is_cyclic(ref):
            self.refuse_strict()
            return None
        if ref not in self.names:
            name = re.sub(r"\W", "_", ref.rpartition("/")[2], flags=re.ASCII)
            self.names[ref] = f"{name}_{len(self.names)}" if name in self.names.values() else name
            self.pending.append(ref)
        pointer = {"$ref": f"#/$defs/{self.names[ref]}"}
        beside = {"description": schema["description"]} if "description" in schema else {}
        if "default" in schema:
            beside = _with_notes(beside, {"default": schema["default"]})
        return {"anyOf": [pointer], **beside} if beside else pointer  # a reference may have no siblings

    def node(self, schema: Any, path: tuple[str, ...], depth: int) -> JsonObject:
        """One node and all below it, in the dialect."""
        self.count += 1
        if self.count > MAX_NODES or depth > _MAX_STRICT_DEPTH:
            self.refuse_strict()
        if depth > _MAX_DEPTH:
            return {}
        if isinstance(schema, dict) and (reference := self.reference(schema)):
            return reference
        schema, path = self.flatten(schema, path)
        kept, notes = self.split_keywords(schema)
        for key, value in kept.items():
            if key in _SCHEMA_MAPS:
                kept[key] = {name: self.node(inner, path, depth + 1) for name, inner in value.items()}
            elif key in _SCHEMA_LISTS:
                kept[key] = [self.node(inner, path, depth + 1) for inner in value]
            elif key in _ONE_SCHEMA and not (key == "additionalProperties" and isinstance(value, bool)):
                kept[key] = self.node(value, path, depth + 1)
        if "array" in declared_types(kept) and "items" not in kept:  # OpenAI and Gemini demand it
            self.refuse_strict()
            kept["items"] = {}
        if self.dialect.strict:
            self.make_strict(kept, schema, depth)
        return _with_notes(kept, notes)

    def split_keywords(self, schema: JsonObject) -> tuple[JsonObject, JsonObject]:
        """Split a node into what the dialect takes and what can only be described."""
        schema = {key: value for key, value in schema.items() if key not in _DROPPED and key[:2] != "x-"}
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
        """Whether the dialect takes this keyword with this value."""
        if key not in self.dialect.keywords:
            return False
        if key == "format":
            return self.dialect.formats is None or value in self.dialect.formats
        if key == "pattern":
            return not _UNPORTABLE_REGEX.search(value)
        if key == "enum" and "const" not in self.dialect.keywords:
            return all(type(option) in (str, int, float) for option in value)
        if key in ("enum", "const"):
            options = value if key == "enum" else [value]
            return not any(isinstance(option, dict | list) for option in options)
        if key in _NUMERIC or key == "required":
            return not isinstance(value, bool)  # as older drafts had them
        return True

    def refuse_strict(self) -> None:
        """Give up if the dialect is strict. A loose one goes on with an approximation."""
        if self.dialect.strict:
            raise _NotStrictError

    def make_strict(self, kept: JsonObject, source: JsonObject, depth: int) -> None:
        """Meet strict mode's demands on one node, or give strict mode up."""
        if len(kept.keys() & {"type", "anyOf"}) != 1:
            raise _NotStrictError
        if "object" not in declared_types(kept):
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
            defaults_to_null = "default" in source and source["default"] is None
            if depth > 0 or not defaults_to_null:
                raise _NotStrictError
            return sent
        inner = {key: value for key, value in sent.items() if key != "description"}
        beside = {key: value for key, value in sent.items() if key == "description"}
        return {"anyOf": [*inner.get("anyOf", [inner]), {"type": "null"}], **beside}

    def is_nullable(self, schema: Any, path: tuple[str, ...]) -> bool:
        """Whether the node, or any of its branches, has the type null."""
        schema, path = self.flatten(schema, path)
        branches = schema.get("anyOf", []) + schema.get("oneOf", [])
        return "null" in declared_types(schema) or any(self.is_nullable(branch, path) for branch in branches)
