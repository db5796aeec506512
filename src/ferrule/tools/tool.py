"""A function that a model may call, with a declaration of what it does to the world."""

import copy
import functools
import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from hashlib import blake2b
from typing import Any, Concatenate, Generic, NoReturn, TypedDict, Unpack, get_args, overload

from pydantic_core import from_json, to_json
from typing_extensions import ParamSpec, TypeVar

from ferrule.core import messages
from ferrule.core.records import Definition, Effect, JsonObject
from ferrule.json_schema import subschemas
from ferrule.tools.context import Context
from ferrule.tools.definitions import closed, read_definition
from ferrule.tools.locks import LockTemplate
from ferrule.tools.results import field_tree
from ferrule.tools.rules import Rule, RuleFunction
from ferrule.tools.signature import Signature
from ferrule.tools.validation import Validator, nearest

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any)
Q = ParamSpec("Q", default=...)

USUAL_TIMEOUT = 120
_LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # what every provider accepts
_LINK_FORMATS = ("uri", "url", "iri", "uri-reference", "multi-host-uri", "hostname", "ipv4", "ipv6")


class Options(TypedDict, total=False):
    name: str
    description: str
    trusted: bool
    targets: Sequence[str]
    allow: bool | RuleFunction
    locks: Sequence[str]
    idempotent: bool
    approval: bool | RuleFunction
    fields: Sequence[str]
    timeout: float | None


class Tool(Generic[P, R]):
    """Made by `tool.read`, `tool.write`, `tool.irreversible` or `Tool.from_json`. Still callable."""

    def __init__(
        self, function: Callable[P, R], effect: Effect, source: Signature | Definition, options: Options
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.effect = effect
        self.options = options
        self._source = source
        self.signature = source if isinstance(source, Signature) else None
        self.name = options.get("name", legal_name(source.name))
        self.description = options.get("description", source.description)
        self.schema = source.schema
        self.is_async = _is_async(function)
        self.trusted = options.get("trusted", False)
        self.idempotent = options.get("idempotent", effect == "read")
        self.timeout = options.get("timeout", USUAL_TIMEOUT)
        try:
            check_options(effect, options)
            self._validator = Validator(self.schema if self.signature else closed(self.schema))
            self.approval = Rule(options.get("approval", effect == "irreversible"))
            self.allow = Rule(options.get("allow", False))
            self.fields = field_tree(options.get("fields", ())) or None
            self._locks = [LockTemplate(lock, self.parameters) for lock in options.get("locks", ())]
            self.targets = [target.split(".") for target in options.get("targets", ())]
            if unknown := [steps[0] for steps in self.targets if steps[0] not in self.parameters]:
                raise ValueError(f"the target {unknown[0]!r} is not one of its parameters")
        except (TypeError, ValueError) as error:
            raise type(error)(f"{source.name}: {error}") from None

    @staticmethod
    def from_json(
        definition: Mapping[str, Any],
        handler: Callable[..., R],
        *,
        effect: Effect,
        **options: Unpack[Options],
    ) -> "Tool[..., R]":
        """From an Anthropic, OpenAI, Gemini or MCP definition. The handler gets keywords.

        To get the Context too, it begins with `ctx: Context, /`, which no argument's name can clash with.
        """
        if not callable(handler):
            raise TypeError(f"the handler must be callable, not {type(handler).__name__}")
        return Tool(handler, effect, read_definition(definition), options)

    def replace(self, *, effect: Effect | None = None, **options: Unpack[Options]) -> "Tool[P, R]":
        """A copy with other options."""
        return Tool(self.function, effect or self.effect, self._source, self.options | options)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type) -> "Tool[P, R]": ...
    @overload
    def __get__(self: "Tool[Concatenate[Any, Q], R]", instance: object, owner: type) -> "Tool[Q, R]": ...
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if not self.is_unbound:
            return self
        if isinstance(self.function, classmethod):
            instance = owner
        if instance is None:
            return self
        bound = copy.copy(self)
        bound.function = bound.__wrapped__ = self.function.__get__(instance, owner)  # type: ignore[attr-defined]
        return bound

    def __repr__(self) -> str:
        return f"<Tool {self.name} ({self.effect})>"

    @property
    def is_unbound(self) -> bool:
        """A method that was taken from its class, and has no instance yet."""
        return self.signature is not None and self.signature.is_method and not inspect.ismethod(self.function)

    @property
    def has_rules(self) -> bool:
        return self.approval.constant is None or self.allow.constant is None

    @functools.cached_property
    def declared_keys(self) -> set[str]:
        return {name for node in subschemas(self.schema) for name in node.get("properties", {})}

    @functools.cached_property
    def link_parameters(self) -> set[str]:
        """Names, at any depth, that the schema types as a link or a host."""
        named = (pair for node in subschemas(self.schema) for pair in node.get("properties", {}).items())
        return {
            name
            for name, schema in named
            if any(n.get("format") in _LINK_FORMATS for n in subschemas(schema))
        }

    @functools.cached_property
    def _handler_takes_context(self) -> bool:
        try:
            first, *_ = inspect.signature(self.function).parameters.values()
        except ValueError:  # no parameters, or a built-in with no signature
            return False
        return first.kind is first.POSITIONAL_ONLY and "Context" in str(first.annotation)

    @property
    def parameters(self) -> JsonObject:
        return dict(self.schema.get("properties", {}))

    @property
    def secrets(self) -> list[str]:
        return self.signature.secrets if self.signature else []

    @property
    def definition(self) -> Definition:
        warning = messages.IRREVERSIBLE if self.effect == "irreversible" else ""
        own = self.description.removesuffix(warning).rstrip()  # one from `ferrule serve` has it already
        description = f"{own}\n\n{warning}".strip()
        return Definition(self.name, description, self.schema, effect=self.effect)

    def validate(self, text: str) -> tuple[JsonObject, dict[str, Any]]:
        """The arguments as JSON and as the values that the function will get. Raises Invalid."""
        if not self.schema.get("properties") and text.strip() in ("", "null"):
            text = "{}"
        arguments = self._validator.read(text)
        return arguments, self.convert(arguments)

    def convert(self, arguments: JsonObject) -> dict[str, Any]:
        """Fresh values for valid arguments, so that a function which changes them changes no record."""
        return self.signature.convert(arguments) if self.signature else dict(from_json(to_json(arguments)))

    def by_schema_name(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """Locks, targets and people know a parameter by its alias, if it has one."""
        aliases = self.signature and self.signature.aliases
        return {aliases.get(name, name): value for name, value in values.items()} if aliases else values

    def lock_names(self, values: Mapping[str, Any]) -> tuple[str, ...]:
        if not self._locks:
            return ()
        if not self.signature:  # to leave a value out must lock what its default would
            listed = self.parameters.items()
            values = {name: s.get("default") for name, s in listed if isinstance(s, dict)} | dict(values)
        values = self.by_schema_name(values)
        return tuple(sorted({name for template in self._locks for name in template.names(values)}))

    def invoke(self, values: dict[str, Any], context: Context) -> Any:
        if self.signature:
            args, kwargs = self.signature.bind(values, context)
        else:
            args, kwargs = [context] if self._handler_takes_context else [], values
        function: Callable[..., Any] = self.function
        return function(*args, **kwargs)


class _Declaration:
    """`tool.read` and its siblings: bare, with options, or called on an existing callable."""

    def __init__(self, effect: Effect) -> None:
        self._effect = effect

    @overload
    def __call__(self, function: Callable[P, R], /, **options: Unpack[Options]) -> Tool[P, R]: ...
    @overload
    def __call__(self, /, **options: Unpack[Options]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
    def __call__(self, function: Any = None, /, **options: Unpack[Options]) -> Any:
        if function is None:
            return functools.partial(self, **options)
        if isinstance(function, Tool):
            return function.replace(effect=self._effect, **options)
        scope = _visible_names()
        if isinstance(function, staticmethod):
            function = function.__func__
            scope.pop("__qualname__", None)  # so that its first parameter is not taken for `self`
        inner = function.__func__ if isinstance(function, classmethod) else function
        if not callable(inner):
            raise TypeError(f"tool.{self._effect} takes a callable, and options by keyword, not {function!r}")
        return Tool(function, self._effect, Signature(inner, scope), options)


class _Effects:
    read = _Declaration("read")
    write = _Declaration("write")
    irreversible = _Declaration("irreversible")

    def __call__(self, function: Any = None, /, **options: Any) -> Callable[[Any], NoReturn]:
        return refuse_undeclared if function is None else refuse_undeclared(function)


tool = _Effects()


def refuse_undeclared(function: Any) -> NoReturn:
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    raise TypeError(
        f"{name} does not say what it does to the world. Declare it with one of:\n"
        "  @tool.read          it changes nothing\n"
        "  @tool.write         it changes something\n"
        "  @tool.irreversible  it cannot be undone, so a person approves each call"
    )


def legal_name(name: str) -> str:
    """A name that every provider accepts, the same each time."""
    legal = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if not re.match(r"[A-Za-z_]", legal):
        legal = f"_{legal}"
    if len(legal) > 64 or not name.isascii():  # the hash keeps apart what the cut would merge
        legal = f"{legal[:55]}_{blake2b(name.encode(errors='replace'), digest_size=4).hexdigest()}"
    return legal


def _visible_names() -> dict[str, Any]:
    """The locals of the code that declares a tool, where a hint may name a local class."""
    frame = sys._getframe(2)
    if frame.f_locals is frame.f_globals:
        return {}
    if "__qualname__" in frame.f_locals and frame.f_back:  # a class body, which sees its surroundings
        nested = {name: kind for name, kind in frame.f_locals.items() if isinstance(kind, type)}
        return {**frame.f_back.f_locals, **nested, "__qualname__": ""}
    return dict(frame.f_locals)


def _is_async(function: Any) -> bool:
    function = getattr(function, "__func__", function)
    return any(
        inspect.iscoroutinefunction(code) or inspect.isasyncgenfunction(code)
        for code in (function, type(function).__call__)
    )


def check_options(effect: Effect, options: Mapping[str, Any]) -> None:
    if effect not in get_args(Effect):
        raise ValueError(f"the effect must be 'read', 'write' or 'irreversible', not {effect!r}")
    for key, value in options.items():
        if key not in Options.__annotations__:
            near = nearest(key, Options.__annotations__, 1) or list(Options.__annotations__)
            raise TypeError(f"there is no option {key!r}; try {', '.join(near)}")
        if key in ("targets", "locks", "fields") and not (
            isinstance(value, list | tuple) and all(isinstance(item, str) and item for item in value)
        ):
            raise TypeError(f"{key} must be a list of strings, not {value!r}")
        if key in ("trusted", "idempotent") and not isinstance(value, bool):
            raise TypeError(f"{key} must be True or False, not {value!r}")
        if key == "timeout" and value is not None and not (isinstance(value, int | float) and value > 0):
            raise ValueError(f"timeout must be a positive number of seconds or None, not {value!r}")
        if key in ("name", "description") and not isinstance(value, str):
            raise TypeError(f"{key} must be a string, not {value!r}")
        if key == "name" and not _LEGAL_NAME.fullmatch(value):
            raise ValueError(f"the name {value!r} must match {_LEGAL_NAME.pattern}, as providers demand")
