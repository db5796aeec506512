"""Checks the dotted paths in a tool's options when it is declared, since a misspelt one would do nothing.

A path is followed one step at a time. At each step, a `_Members` value says which names can come next,
and what each leads to. Lists and unions take no step. Each option is checked against what it is applied to:

- `targets` against the JSON Schema, as the guard reads the arguments as JSON.
- `locks` against the type hints, as a template reads Python values; for a JSON definition, the schema.
- `fields` against the return hint, under the names that the result has as JSON.
"""

import dataclasses
import inspect
import typing
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any, Literal, get_args, get_origin
from uuid import UUID

from typing_extensions import is_typeddict

from ferrule.core.records import JsonObject
from ferrule.json_schema import resolve
from ferrule.tools.hints import UNRESOLVED, alternatives, has_own_serializer
from ferrule.tools.validation import nearest

_SCALARS = (str, bytes, int, float, type(None), Decimal, date, time, timedelta, UUID, PurePath)
_MOST_NAMES_SHOWN = 20


@dataclasses.dataclass
class _Members:
    """What the next step can lead to, as schemas or as hints: by name, and for any other name."""

    named: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    other: list[Any] = dataclasses.field(default_factory=list)

    def add(self, members: "_Members") -> None:
        for name, nodes in members.named.items():
            self.named.setdefault(name, []).extend(nodes)
        self.other.extend(members.other)


def check_schema_path(label: str, steps: Sequence[str], schema: JsonObject) -> None:
    """Raises ValueError, beginning with `label`, unless arguments that fit the schema can have the path."""
    _follow(label, steps, schema, lambda node: _schema_members(node, schema))


def check_attribute_path(label: str, steps: Sequence[str], hints: Mapping[str, Any]) -> None:
    """The same, for a path from a parameter through the fields and other attributes of its Python value."""
    _follow(label, steps, hints[steps[0]], lambda hint: _hint_members(hint, _attributes), start=1)


def check_result_path(label: str, steps: Sequence[str], returns: Any) -> None:
    """The same, for a path into the JSON form of a value of the type `returns`."""
    if all(hint in (str, bytes, type(None)) for hint in alternatives(returns)):
        return  # text may hold any JSON
    _follow(label, steps, returns, lambda hint: _hint_members(hint, _json_fields))


def suggestion(name: str, names: Iterable[str]) -> str:
    """The end of a message about an unknown name: the likely one, or else those that there are."""
    known = list(names)
    near = nearest(name, known, 1)
    if near:
        return f"; did you mean {near[0]!r}?"
    if known:
        return f"; it has {', '.join(known[:_MOST_NAMES_SHOWN])}"
    return ""


def _follow(
    label: str, steps: Sequence[str], root: Any, members_of: Callable[[Any], _Members], start: int = 0
) -> None:
    nodes = [root]
    for position in range(start, len(steps)):
        step = steps[position]
        members = _Members()
        for node in {id(node): node for node in nodes}.values():
            members.add(members_of(node))
        nodes = members.named.get(step, []) + members.other
        if not step or not nodes:
            owner = repr(".".join(steps[:position])) if position else "the value"
            raise ValueError(f"{label}: {owner} has no field {step!r}{suggestion(step, members.named)}")


def _schema_members(node: Any, root: JsonObject) -> _Members:
    members = _Members()
    if _collect(node, root, members, ()):
        members.other.append(True)
    return members


def _collect(node: Any, root: JsonObject, members: _Members, above: tuple[int, ...]) -> bool:
    """Adds the keys that a schema declares. Returns whether it is free-form: it says nothing about keys."""
    if not isinstance(node, dict):
        return bool(node)
    if id(node) in above:
        return False

    def collect_all(schemas: Iterable[Any]) -> list[bool]:
        return [_collect(schema, root, members, (*above, id(node))) for schema in schemas]

    listed = node.get("properties") or {}
    members.add(_Members({name: [schema] for name, schema in listed.items()}))
    members.other.extend(node.get("patternProperties", {}).values())
    for keyword in ("additionalProperties", "unevaluatedProperties"):
        if node.get(keyword, False) is not False:
            members.other.append(node[keyword])

    declared = node.get("type", ["object", "array"])
    types = [declared] if isinstance(declared, str) else declared
    says_nothing = not listed and node.keys().isdisjoint(("additionalProperties", "patternProperties"))
    if "items" in node or "prefixItems" in node:
        items = node.get("items", [])
        elements = [*node.get("prefixItems", ()), *(items if isinstance(items, list) else [items])]
        is_free = any(collect_all(elements))
    else:
        is_free = says_nothing and ("object" in types or "array" in types)
    if "enum" in node or "const" in node:
        is_free = is_free and any(isinstance(v, dict | list) for v in node.get("enum", [node.get("const")]))

    # A value must fit all of these as well, so it is free-form only if each of them is.
    verdicts = [is_free, *collect_all(node.get("allOf", ()))]
    if "$ref" in node:
        verdicts += collect_all([resolve(root, node["$ref"])])
    for keyword in ("anyOf", "oneOf"):
        if keyword in node:
            verdicts.append(any(collect_all(node[keyword])))
    collect_all(node[keyword] for keyword in ("then", "else") if keyword in node)
    collect_all(node.get("dependentSchemas", {}).values())
    return all(verdicts)


def _hint_members(
    hint: Any, members_of_class: Callable[[Any], _Members], above: tuple[Any, ...] = ()
) -> _Members:
    members = _Members()
    for option in alternatives(hint):
        if option in above:
            continue
        kind = get_origin(option) or option
        if kind is Literal:
            continue
        if option is Any or option is object or not isinstance(kind, type):
            members.other.append(Any)
        elif is_typeddict(kind):
            members.add(_Members({name: [field] for name, field in _field_hints(kind).items()}))
            if getattr(kind, "__pydantic_config__", {}).get("extra") == "allow" or _has_extra_items(kind):
                members.other.append(Any)
        elif issubclass(kind, Mapping):
            arguments = get_args(option)
            members.other.append(arguments[1] if len(arguments) == 2 else Any)
        elif elements := _element_hints(option, kind):
            for element in elements:
                members.add(_hint_members(element, members_of_class, (*above, option)))
        else:
            members.add(members_of_class(kind))
    return members


def _has_extra_items(typed_dict: Any) -> bool:
    extra = getattr(typed_dict, "__extra_items__", None)
    return extra is not None and "NoExtraItems" not in repr(extra)


def _element_hints(hint: Any, kind: Any) -> list[Any]:
    """The hints of what a list or the like holds. Empty for any other type."""
    if getattr(kind, "__pydantic_root_model__", False):
        return [kind.__pydantic_fields__["root"].annotation]
    if issubclass(kind, (*_SCALARS, Enum)) or _is_record(kind):
        return []
    arguments = [argument for argument in get_args(hint) if argument is not ...]
    if issubclass(kind, tuple):
        return arguments or [Any]
    if issubclass(kind, Awaitable):
        return arguments[-1:] or [Any]
    if issubclass(kind, Iterable | AsyncIterable):
        return arguments[:1] or [Any]
    return []


def _attributes(kind: Any) -> _Members:
    """What a lock template can read from an instance: fields by name or alias, and properties."""
    members = _Members()
    for name in dir(kind):
        is_method = inspect.isroutine(getattr(kind, name, None)) and not _is_cached_property(kind, name)
        if not is_method and not name.startswith(("_", "model_")):
            members.named[name] = [Any]
    for name, hint in _field_hints(kind).items():
        members.named[name] = [hint]
    for field in getattr(kind, "__pydantic_fields__", {}).values():
        if isinstance(field.validation_alias, str):
            members.named[field.validation_alias] = [field.annotation]
    if issubclass(kind, Enum):
        members.named.update(name=[str], value=[Any])
    if _allows_extra_fields(kind):
        members.other.append(Any)
    return members


def _is_cached_property(kind: type, name: str) -> bool:
    return type(getattr(kind, name)).__name__ == "cached_property"


def _json_fields(kind: Any) -> _Members:
    """The keys of an instance's JSON form."""
    if issubclass(kind, _SCALARS):
        return _Members()
    if not _is_record(kind) or _allows_extra_fields(kind):
        return _Members(other=[Any])
    if not hasattr(kind, "__pydantic_fields__"):
        return _Members({name: [hint] for name, hint in _field_hints(kind).items()})
    decorators = kind.__pydantic_decorators__
    if decorators.model_serializers:
        return _Members(other=[Any])
    members = _Members()
    for name, field in kind.__pydantic_fields__.items():
        if not field.exclude:
            hint = Any if has_own_serializer(kind, name) else field.annotation
            members.named[field.serialization_alias or name] = [hint]
    for name, computed in decorators.computed_fields.items():
        members.named[computed.info.alias or name] = [Any]
    return members


def _field_hints(kind: Any) -> dict[str, Any]:
    if hasattr(kind, "__pydantic_fields__"):
        return {name: field.annotation for name, field in kind.__pydantic_fields__.items()}
    try:
        return typing.get_type_hints(kind, localns={kind.__name__: kind})
    except (*UNRESOLVED, TypeError):  # the names are known all the same
        return {name: Any for base in kind.__mro__ for name in getattr(base, "__annotations__", ())}


def _is_record(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or hasattr(kind, "__pydantic_fields__")


def _allows_extra_fields(kind: type) -> bool:
    config = getattr(kind, "model_config", None) or getattr(kind, "__pydantic_config__", {})
    return bool(config.get("extra") == "allow")
