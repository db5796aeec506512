"""Resolves type hints, and rewrites those that pydantic refuses or would give in an unusable form."""

import functools
import inspect
import operator
import sys
import types
import typing
from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin

import typing_extensions

UNIONS = (typing.Union, types.UnionType)
UNRESOLVED = (NameError, AttributeError, SyntaxError)  # what `resolve_hint` raises for a bad string


def names_seen_by(function: Any, scope: Mapping[str, Any]) -> Mapping[str, Any]:
    """The names that a callable's hints may use. `scope` has those visible where its tool was declared."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return names_seen_by(function.func, scope)
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    own = getattr(function, "__globals__", None) or getattr(module, "__dict__", {})
    generics = {each.__name__: each for each in getattr(function, "__type_params__", ())}
    # The declaring code's locals must not shadow the names of a function that was written elsewhere.
    is_local = "<locals>" in getattr(function, "__qualname__", "")
    layers: tuple[Any, ...] = (scope, own) if is_local else (own, scope)
    return ChainMap(generics, *layers)  # a copy for each tool would be quadratic


def resolve_hint(annotation: Any, names: Mapping[str, Any]) -> Any:
    """The annotation with its strings evaluated, or Any if there is none. Raises one of `UNRESOLVED`."""
    if annotation is inspect.Parameter.empty:
        return Any
    if type(annotation) is type:
        return annotation
    holder = types.SimpleNamespace(__annotations__={"hint": annotation})
    return typing.get_type_hints(holder, {}, names, include_extras=True)["hint"]


def return_hint(function: Any, scope: Mapping[str, Any]) -> Any:
    """A callable's return hint, or Any where there is none that resolves: running does not depend on it."""
    try:
        annotation = inspect.signature(function).return_annotation
        return resolve_hint(annotation, names_seen_by(function, scope))
    except (*UNRESOLVED, TypeError, ValueError):
        return Any


def alternatives(hint: Any) -> list[Any]:
    """The types that a hint allows, with unions, aliases, NewType and markers like Annotated taken off."""
    found = []
    waiting = [hint]
    aliases: list[Any] = []
    while waiting:
        hint = waiting.pop()
        origin = get_origin(hint) or hint
        if origin in UNIONS:
            waiting.extend(get_args(hint))
        elif origin in (Annotated, Required, NotRequired, typing_extensions.ReadOnly, typing.Final):
            waiting.extend(get_args(hint)[:1])
        elif isinstance(hint, typing.NewType):
            waiting.append(hint.__supertype__)
        elif type(origin).__name__ != "TypeAliasType":
            found.append(hint)
        elif origin not in aliases:  # an alias may refer to itself
            aliases.append(origin)
            waiting.append(origin.__value__)
    return found


def has_own_serializer(model: Any, field_name: str) -> bool:
    """Whether a pydantic class turns this field into JSON with code of its own."""
    decorators = model.__pydantic_decorators__
    if decorators.model_serializers:
        return True
    for serializer in decorators.field_serializers.values():
        if field_name in serializer.info.fields or "*" in serializer.info.fields:
            return True
    notes = model.__pydantic_fields__[field_name].metadata
    return any(type(note).__name__ in ("PlainSerializer", "WrapSerializer") for note in notes)


def usable(hint: Any, within: tuple[Any, ...] = ()) -> Any:
    """The hint in a form that pydantic accepts. `within` holds the TypedDicts that are being rewritten."""
    origin = get_origin(hint)
    members = get_args(hint)
    if sys.version_info < (3, 12) and typing.is_typeddict(hint) and hint not in within:
        return _backported(hint, (*within, hint))
    if origin is Annotated:
        return Annotated[(usable(members[0], within), *members[1:])]
    rewritten = tuple(usable(member, within) for member in members)
    # For an Iterable, pydantic gives a one-shot iterator, which a rule or an approval would use up.
    if (origin or hint) in (Iterable, Collection):
        return types.GenericAlias(list, rewritten or Any)
    if rewritten == members:
        return hint
    if origin in UNIONS:
        return functools.reduce(operator.or_, rewritten)
    if len(rewritten) == 1:
        return origin[rewritten[0]]
    return origin[rewritten]


def _backported(typed_dict: Any, within: tuple[Any, ...]) -> Any:
    """On Python 3.11, pydantic takes only the TypedDict of typing_extensions."""
    try:
        hints = typing.get_type_hints(typed_dict, include_extras=True)
    except NameError:
        return typed_dict  # pydantic's own refusal then says which to use
    fields = {}
    for name, hint in hints.items():
        fields[name] = usable(hint, within)
        is_marked = get_origin(hint) in (Required, NotRequired)
        if not is_marked and name not in typed_dict.__required_keys__:
            fields[name] = NotRequired[fields[name]]
    backported = typing_extensions.TypedDict(typed_dict.__name__, fields)  # type: ignore[misc]
    backported.__doc__ = typed_dict.__doc__
    return backported
