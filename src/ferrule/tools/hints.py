"""Rewrites the type hints that pydantic refuses, or would give in a form that a call cannot use."""

import functools
import operator
import sys
import types
import typing
from collections.abc import Collection, Iterable
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin

import typing_extensions

UNIONS = (typing.Union, types.UnionType)


def usable(hint: Any, within: tuple[Any, ...] = ()) -> Any:
    origin, members = get_origin(hint), get_args(hint)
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
    return origin[rewritten if len(rewritten) > 1 else rewritten[0]]


def _backported(typed_dict: Any, within: tuple[Any, ...]) -> Any:
    """On Python 3.11, pydantic takes only the TypedDict of typing_extensions."""
    try:
        hints = typing.get_type_hints(typed_dict, include_extras=True)
    except NameError:
        return typed_dict  # pydantic's own refusal then says which to use
    fields = {}
    for name, hint in hints.items():
        settled = get_origin(hint) in (Required, NotRequired) or name in typed_dict.__required_keys__
        fields[name] = usable(hint, within) if settled else NotRequired[usable(hint, within)]
    twin = typing_extensions.TypedDict(typed_dict.__name__, fields)  # type: ignore[misc]
    twin.__doc__ = typed_dict.__doc__
    return twin
