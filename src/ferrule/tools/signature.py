"""Reads a Python callable: its name, its parameters' schema, and how to pass it validated values.

The parameters that the model may give become the keys of one TypedDict, from which pydantic makes both the
JSON Schema and the converter to Python values. The others are hidden from the model: `self`, those that a
partial binds, and those that take the Context.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from inspect import Parameter
from types import GenericAlias
from typing import Annotated, Any, NotRequired, get_args, get_origin

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, to_jsonable_python
from typing_extensions import TypedDict

from ferrule.core.records import JsonObject
from ferrule.secrets import is_secret_name
from ferrule.tools.context import Context
from ferrule.tools.docstrings import read_docstring
from ferrule.tools.hints import UNRESOLVED, names_seen_by, resolve_hint, return_hint, usable
from ferrule.tools.injection import BY_POSITION, VARIADIC, context_parameters
from ferrule.tools.schemas import schema_of
from ferrule.tools.validation import Invalid, convert


class Signature:
    """A callable's `name`, `description` and `schema`. Raises TypeError if it cannot be a tool.

    `scope` holds the names visible where the tool was declared, for hints written as strings. `hints` has
    the type of each parameter that the model sees, and `aliases` its name in the schema, if that differs.
    """

    def __init__(self, function: Callable[..., Any], scope: Mapping[str, Any]) -> None:
        self._function = function
        target, self._bound = _unwrap(function)
        self.name: str = getattr(target, "__name__", type(target).__name__)
        if inspect.isroutine(target) or inspect.isclass(target):
            docstring = inspect.getdoc(target)
            self._scope = names_seen_by(target, scope)
        else:  # a callable object
            docstring = type(target).__call__.__doc__ or inspect.getdoc(type(target))
            self._scope = names_seen_by(target.__call__, scope)
        self.description, self._docs = read_docstring(docstring)

        parameters = self._unbound_parameters()
        self.is_method = _lacks_instance(function, parameters, in_class="__qualname__" in scope)
        if self.is_method:
            del parameters[0]
        if _takes_anything(parameters):
            raise TypeError(
                f"{self.name}(*args, **kwargs) hides the real parameters: its decorator needs functools.wraps"
            )
        self._positional = _passed_by_position(parameters)
        self._contexts = [each.name for each in context_parameters(parameters, self._scope)]
        # With **kwargs, these would otherwise reach the function from the model.
        self._reserved = frozenset((*self._bound, *self._contexts))

        shown = [each for each in parameters if each.name not in self._contexts]
        self.hints = {each.name: self._resolve(each) for each in shown}
        self._defaults = {each.name: each.default for each in shown if _has_plain_default(each)}
        self._defaults |= {each.name: () for each in shown if each.kind is Parameter.VAR_POSITIONAL}
        adapter, self.schema = self._build(shown)
        self._validate_json = adapter.validator.validate_json
        self.aliases: dict[str, str] = {}
        if self.schema["properties"].keys() - self.hints.keys():
            names = schema_of(adapter, by_alias=False)["properties"]
            self.aliases = dict(zip(names, self.schema["properties"], strict=False))
        for parameter in shown:
            self._document(parameter)

    @property
    def secrets(self) -> list[str]:
        """Credentials that a partial binds, which an exception might quote."""
        return [v for name, v in self._bound.items() if isinstance(v, str) and is_secret_name(name)]

    @property
    def returns(self) -> Any:
        """The return hint, or Any where there is none that resolves: running does not depend on it."""
        return return_hint(self._function, self._scope)

    def convert(self, arguments: JsonObject) -> dict[str, Any]:
        """The declared types' values for valid JSON arguments, defaults included."""
        if not self._reserved.isdisjoint(arguments):
            raise Invalid(f"`{min(self._reserved.intersection(arguments))}` is not a known key")
        return {**self._defaults, **convert(self._validate_json, arguments)}

    def bind(self, values: dict[str, Any], context: Context) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments for a call with these values."""
        keywords = values.copy()
        positional: list[Any] = []
        for name in self._contexts:
            keywords[name] = context
        for parameter in self._positional:
            value = keywords.pop(parameter.name)
            if parameter.kind is Parameter.VAR_POSITIONAL:
                positional.extend(value)
            else:
                positional.append(value)
        return positional, keywords

    def _unbound_parameters(self) -> list[Parameter]:
        try:
            signature = inspect.signature(self._function)
        except ValueError as error:
            raise TypeError(f"{self.name} has no readable signature; wrap it in a function") from error
        return [each for each in signature.parameters.values() if each.name not in self._bound]

    def _resolve(self, parameter: Parameter) -> Any:
        try:
            return resolve_hint(parameter.annotation, self._scope)
        except UNRESOLVED as error:
            raise TypeError(
                f"{self.name}: the hint of parameter {parameter.name!r} cannot be resolved ({error}). "
                "Define or import it before the tool, and not only under TYPE_CHECKING."
            ) from error

    def _build(self, shown: list[Parameter]) -> tuple[TypeAdapter[Any], JsonObject]:
        # A TypedDict, unlike a model, takes any name as a key: `_id`, `schema`, `model_config`.
        fields = {}
        extra = {}
        for parameter in shown:
            if parameter.kind is Parameter.VAR_KEYWORD:
                extra["extra_items"] = self.hints[parameter.name]
            else:
                fields[parameter.name] = self._field(parameter)
        try:
            adapter: TypeAdapter[Any] = TypeAdapter(TypedDict("Arguments", fields, **extra))  # type: ignore[operator]
            if not adapter.pydantic_complete:
                adapter.rebuild(_types_namespace=self._scope)
            return adapter, schema_of(adapter)
        except (PydanticUserError, PydanticUndefinedAnnotation) as error:
            if len(shown) > 1:
                for parameter in shown:  # the one at fault raises an error that names it
                    self._build([parameter])
            raise TypeError(
                f"{self.name}: parameter {shown[0].name!r} has a type that JSON cannot give. Pass such "
                f"objects through Context.deps or functools.partial. {error.message.partition('. ')[0]}"
            ) from error

    def _field(self, parameter: Parameter) -> Any:
        hint = self.hints[parameter.name]
        if parameter.kind is Parameter.VAR_POSITIONAL:
            hint = GenericAlias(list, hint)
        elif parameter.default is None and hint is not Any and not _is_annotated(hint):
            hint = hint | None  # `limit: int = None`
        hint = usable(hint)
        if isinstance(parameter.default, FieldInfo):
            return Annotated[hint, parameter.default]
        return NotRequired[hint] if parameter.name in self._defaults else hint

    def _document(self, parameter: Parameter) -> None:
        """Add the description and the default. That is far quicker than having pydantic do it."""
        properties = self.schema["properties"]
        key = self.aliases.get(parameter.name, parameter.name)
        if key not in properties:
            return
        schema = dict(properties[key])  # a type may give the same dict every time
        properties[key] = schema
        description = self._description_of(parameter)
        if description:
            schema["description"] = description
        if _has_plain_default(parameter) and not _has_secret_default(parameter):
            with suppress(PydanticSerializationError, ValueError):  # a sentinel has no JSON form
                schema["default"] = to_jsonable_python(parameter.default, inf_nan_mode="null")

    def _description_of(self, parameter: Parameter) -> str | None:
        """The text from `Annotated` or the docstring. None if pydantic has already taken one from a Field."""
        hint = self.hints[parameter.name]
        notes = get_args(hint)[1:] if _is_annotated(hint) else ()
        if any(isinstance(note, FieldInfo) and note.description for note in (*notes, parameter.default)):
            return None
        for note in notes:
            if isinstance(note, str):
                return note
        return self._docs.get(parameter.name)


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
        names = [each.name for each in parameters if each.kind in BY_POSITION]
    return dict(zip(names, partial.args, strict=False)) | partial.keywords


def _takes_anything(parameters: list[Parameter]) -> bool:
    """Whether the parameters are just `*args, **kwargs`, with no hints."""
    kinds = tuple(each.kind for each in parameters)
    return kinds == VARIADIC and all(each.annotation is Parameter.empty for each in parameters)


def _lacks_instance(function: Any, parameters: list[Parameter], in_class: bool) -> bool:
    """Whether the function is a method whose first parameter still waits for its instance or class."""
    function = inspect.unwrap(function, stop=inspect.ismethod)  # a decorator such as lru_cache is no function
    if not parameters or not inspect.isfunction(function):
        return False
    owner = function.__qualname__.rpartition(".")[0]
    if not owner or owner.endswith("<locals>"):
        return False
    first = parameters[0]
    return first.name in ("self", "cls") or (in_class and first.annotation is Parameter.empty)


def _passed_by_position(parameters: list[Parameter]) -> list[Parameter]:
    """The parameters up to the last one that cannot be given by keyword."""
    count = 0
    for position, parameter in enumerate(parameters, start=1):
        if parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL):
            count = position
    return parameters[:count]


def _has_secret_default(parameter: Parameter) -> bool:
    """As in `token: str = TOKEN`."""
    return isinstance(parameter.default, str) and parameter.default != "" and is_secret_name(parameter.name)


def _has_plain_default(parameter: Parameter) -> bool:
    return parameter.default is not Parameter.empty and not isinstance(parameter.default, FieldInfo)


def _is_annotated(hint: Any) -> bool:
    return get_origin(hint) is Annotated
