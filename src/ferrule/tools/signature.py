"""Reads a Python callable: its name, its parameters' schema, and how to pass it validated values."""

import functools
import inspect
import sys
import types
import typing
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextlib import suppress
from inspect import Parameter
from typing import Annotated, Any, NotRequired, get_args, get_origin

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, to_jsonable_python
from typing_extensions import TypedDict

from ferrule.core.records import JsonObject
from ferrule.secrets import is_secret_name
from ferrule.tools.context import Context
from ferrule.tools.docstrings import read_docstring
from ferrule.tools.hints import UNIONS, usable
from ferrule.tools.schemas import schema_of
from ferrule.tools.validation import Invalid, convert

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Signature:
    """`scope` holds the names visible where the tool was declared, for hints written as strings."""

    def __init__(self, function: Callable[..., Any], scope: Mapping[str, Any]) -> None:
        target, self._bound = _unwrap(function)
        self.name: str = getattr(target, "__name__", type(target).__name__)
        named = inspect.isroutine(target) or inspect.isclass(target)
        code = target if named else target.__call__
        self.description, self._docs = read_docstring(inspect.getdoc(target) if named else _own_docs(target))
        self._scope = _names_seen_by(code, scope)
        try:
            signature = inspect.signature(function)
        except ValueError as error:
            raise TypeError(f"{self.name} has no readable signature; wrap it in a function") from error
        self._returns = signature.return_annotation
        self._parameters = [p for p in signature.parameters.values() if p.name not in self._bound]
        self.is_method = _lacks_instance(function, self._parameters, in_class="__qualname__" in scope)
        if self.is_method:
            del self._parameters[0]
        if [(p.kind, p.annotation) for p in self._parameters] == [(k, Parameter.empty) for k in _VARIADIC]:
            raise TypeError(
                f"{self.name}(*args, **kwargs) hides the real parameters: its decorator needs functools.wraps"
            )
        hints = {p.name: self._resolve(p) for p in self._parameters}
        self._contexts = [name for name, hint in hints.items() if _is_context(hint)]
        shown = [p for p in self._parameters if p.name not in self._contexts]
        self._defaults = {p.name: p.default for p in shown if _has_plain_default(p)}
        self._defaults |= {p.name: () for p in shown if p.kind is Parameter.VAR_POSITIONAL}
        self._positional = _passed_by_position(self._parameters)
        # With **kwargs, these would otherwise reach the function from the model.
        self._reserved = frozenset((*self._bound, *self._contexts))
        adapter, self.schema = self._build(shown, hints)
        self._validate_json = adapter.validator.validate_json
        self.aliases: dict[str, str] = {}  # a parameter -> its other name in the schema
        if self.schema["properties"].keys() - hints.keys():
            names = schema_of(adapter, by_alias=False)["properties"]
            self.aliases = dict(zip(names, self.schema["properties"], strict=False))
        for parameter in shown:
            self._document(parameter, hints[parameter.name])

    @property
    def secrets(self) -> list[str]:
        """Credentials that a partial binds, which an exception might quote."""
        return [v for name, v in self._bound.items() if isinstance(v, str) and is_secret_name(name)]

    @property
    def returns(self) -> Any:
        """The return hint, or Any where there is none that resolves: running does not depend on it."""
        try:
            return self._resolve(Parameter("result", Parameter.KEYWORD_ONLY, annotation=self._returns))
        except TypeError:
            return Any

    def convert(self, arguments: JsonObject) -> dict[str, Any]:
        """The declared types' values for valid JSON arguments, defaults included."""
        if not self._reserved.isdisjoint(arguments):
            raise Invalid(f"`{min(self._reserved.intersection(arguments))}` is not a known key")
        return {**self._defaults, **convert(self._validate_json, arguments)}

    def bind(self, values: dict[str, Any], context: Context) -> tuple[list[Any], dict[str, Any]]:
        keywords = values.copy()
        positional: list[Any] = []
        for name in self._contexts:
            keywords[name] = context
        for parameter in self._positional:
            value = keywords.pop(parameter.name)
            positional += value if parameter.kind is Parameter.VAR_POSITIONAL else [value]
        return positional, keywords

    def _resolve(self, parameter: Parameter) -> Any:
        if parameter.annotation is Parameter.empty:
            return Any
        if type(parameter.annotation) is type:
            return parameter.annotation
        holder = types.SimpleNamespace(__annotations__={"hint": parameter.annotation})
        try:
            return typing.get_type_hints(holder, {}, self._scope, include_extras=True)["hint"]
        except (NameError, AttributeError, SyntaxError) as error:
            raise TypeError(
                f"{self.name}: the hint of parameter {parameter.name!r} cannot be resolved ({error}). "
                "Define or import it before the tool, and not only under TYPE_CHECKING."
            ) from error

    def _build(self, shown: list[Parameter], hints: dict[str, Any]) -> tuple[TypeAdapter[Any], JsonObject]:
        # A TypedDict, unlike a model, takes any name as a key: `_id`, `schema`, `model_config`.
        fields = {p.name: self._field(p, hints[p.name]) for p in shown if p.kind is not p.VAR_KEYWORD}
        extra = {"extra_items": hints[shown[-1].name]} if len(fields) < len(shown) else {}  # **kwargs
        try:
            adapter: TypeAdapter[Any] = TypeAdapter(TypedDict("Arguments", fields, **extra))  # type: ignore[operator]
            if not adapter.pydantic_complete:
                adapter.rebuild(_types_namespace=self._scope)
            return adapter, schema_of(adapter)
        except (PydanticUserError, PydanticUndefinedAnnotation) as error:
            if len(shown) > 1:
                for parameter in shown:  # finds the one to blame
                    self._build([parameter], hints)
            raise TypeError(
                f"{self.name}: parameter {shown[0].name!r} has a type that JSON cannot give. Pass such "
                f"objects through Context.deps or functools.partial. {error.message.partition('. ')[0]}"
            ) from error

    def _field(self, parameter: Parameter, hint: Any) -> Any:
        if parameter.kind is Parameter.VAR_POSITIONAL:
            hint = list[hint]
        elif parameter.default is None and hint is not Any and not _is_annotated(hint):
            hint = hint | None  # `limit: int = None`
        hint = usable(hint)
        if isinstance(parameter.default, FieldInfo):
            return Annotated[hint, parameter.default]
        return NotRequired[hint] if parameter.name in self._defaults else hint

    def _document(self, parameter: Parameter, hint: Any) -> None:
        """Add the description and the default. That is far quicker than having pydantic do it."""
        name, default = parameter.name, parameter.default
        properties, key = self.schema["properties"], self.aliases.get(name, name)
        if key not in properties:
            return
        schema = properties[key] = dict(properties[key])  # a type may give the same one every time
        notes = get_args(hint)[1:] if _is_annotated(hint) else ()
        text = next((note for note in notes if isinstance(note, str)), self._docs.get(name))
        if text and not any(isinstance(note, FieldInfo) and note.description for note in (*notes, default)):
            schema["description"] = text
        is_secret = isinstance(default, str) and default and is_secret_name(name)  # `token: str = TOKEN`
        if _has_plain_default(parameter) and not is_secret:
            with suppress(PydanticSerializationError, ValueError):  # a sentinel
                schema["default"] = to_jsonable_python(default, inf_nan_mode="null")


def _unwrap(function: Any) -> tuple[Any, dict[str, Any]]:
    """The callable under any partials and decorators, and the values that partials bound."""
    bound: dict[str, Any] = {}
    outermost_named = None
    while True:
        if isinstance(function, functools.partial):
            bound = _bound_by(function) | bound
            function = function.func
            continue
        inner = getattr(function, "__wrapped__", None)
        if inner is None:
            return outermost_named or function, bound
        if not isinstance(inspect.unwrap(inner), functools.partial):
            outermost_named = outermost_named or function
        function = inner


def _bound_by(partial: "functools.partial[Any]") -> dict[str, Any]:
    names: list[str] = []
    with suppress(ValueError):  # no signature, which is reported later
        parameters = inspect.signature(partial.func).parameters.values()
        names = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
    return dict(zip(names, partial.args, strict=False)) | partial.keywords


def _own_docs(instance: Any) -> str | None:
    return type(instance).__call__.__doc__ or inspect.getdoc(type(instance))


def _names_seen_by(code: Any, scope: Mapping[str, Any]) -> Mapping[str, Any]:
    code = inspect.unwrap(code)
    if isinstance(code, functools.partial):
        return _names_seen_by(code.func, scope)
    module = sys.modules.get(getattr(code, "__module__", None) or "")
    own = getattr(code, "__globals__", None) or getattr(module, "__dict__", {})
    # The declaring code's locals must not shadow the names of a function that was written elsewhere.
    names = (scope, own) if "<locals>" in getattr(code, "__qualname__", "") else (own, scope)
    generics = {each.__name__: each for each in getattr(code, "__type_params__", ())}
    return ChainMap(generics, *names)  # a copy for each tool would be quadratic


def _lacks_instance(function: Any, parameters: list[Parameter], in_class: bool) -> bool:
    function = inspect.unwrap(function, stop=inspect.ismethod)  # a decorator such as lru_cache is no function
    if not parameters or not inspect.isfunction(function):
        return False
    owner = function.__qualname__.rpartition(".")[0]
    if not owner or owner.endswith("<locals>"):
        return False
    first = parameters[0]
    return first.name in ("self", "cls") or (in_class and first.annotation is Parameter.empty)


def _passed_by_position(parameters: list[Parameter]) -> list[Parameter]:
    by_position = (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL)
    last = max((i for i, p in enumerate(parameters) if p.kind in by_position), default=-1)
    return parameters[: last + 1]


def _has_plain_default(parameter: Parameter) -> bool:
    return parameter.default is not Parameter.empty and not isinstance(parameter.default, FieldInfo)


def _is_annotated(hint: Any) -> bool:
    return get_origin(hint) is Annotated


def _is_context(hint: Any) -> bool:
    kind = get_origin(hint) or hint
    if kind in (Annotated, *UNIONS):
        return any(_is_context(member) for member in get_args(hint))
    return _is_context(kind.__value__) if type(kind).__name__ == "TypeAliasType" else kind is Context
