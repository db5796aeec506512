"""A function that a model may call, with a declaration of what it does to the world.

A `Tool` joins a function, its effect, its options and a schema. The schema comes from a Python `Signature`
or from a JSON `Definition`. Everything is checked when the tool is declared. For each call, the runtime
then uses `validate` to turn the model's text into values, `lock_names` to learn what those values touch,
and `invoke` to run the function.
"""

import copy
import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from hashlib import blake2b
from typing import Any, Concatenate, Generic, NoReturn, TypedDict, Unpack, get_args, overload

from pydantic_core import from_json, to_json
from typing_extensions import ParamSpec, TypeVar

from ferrule.core import messages
from ferrule.core.guard.declarations import Declaration
from ferrule.core.guard.targets import is_link_name
from ferrule.core.records import Definition, Effect, JsonObject
from ferrule.json_schema import subschemas
from ferrule.slots import Slots
from ferrule.tools.context import Context
from ferrule.tools.definitions import closed, read_definition, read_output_schema
from ferrule.tools.hints import return_hint
from ferrule.tools.injection import ContextInjector
from ferrule.tools.locks import LockTemplate
from ferrule.tools.paths import check_attribute_path, check_result_path, check_schema_path, suggestion
from ferrule.tools.results import field_tree
from ferrule.tools.rules import Rule, RuleFunction
from ferrule.tools.signature import Signature
from ferrule.tools.validation import Invalid, Validator, nearest

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any)
Q = ParamSpec("Q", default=...)

USUAL_TIMEOUT = 120
_LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # what every provider accepts
_LINK_FORMATS = ("uri", "url", "iri", "uri-reference", "multi-host-uri", "hostname", "ipv4", "ipv6")


class Options(TypedDict, total=False):
    """The keywords that a declaration and `Tool.replace` take. docs/tools.md explains each."""

    name: str
    description: str
    trusted: bool | Sequence[str]
    choices: bool | Sequence[str]
    private: Sequence[str]
    targets: Sequence[str]
    content: Sequence[str]
    allow: bool | RuleFunction
    deny: bool | RuleFunction
    locks: Sequence[str]
    idempotent: bool
    approval: bool | RuleFunction
    fields: Sequence[str]
    timeout: float | None
    concurrency: int | None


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
        self.output_schema: JsonObject | None = None  # of its results, if a JSON definition gives one
        self._injector = None if self.signature else ContextInjector(function)
        self.is_async = _is_async(function)
        trusted = options.get("trusted", False)
        self.trusted = trusted is True  # as a whole
        self.idempotent = options.get("idempotent", effect == "read")
        self.timeout = options.get("timeout", USUAL_TIMEOUT)
        try:
            check_options(effect, options)
            concurrency = options.get("concurrency")
            self.slots = None if concurrency is None else Slots(concurrency)
            self._validator = Validator(self.schema if self.signature else closed(self.schema))
            self.approval = Rule(options.get("approval", effect == "irreversible"))
            self.allow = Rule(options.get("allow", False))
            self.deny = Rule(options.get("deny", False))
            self.trusted_fields = () if isinstance(trusted, bool) else tuple(trusted)
            self.choice_fields = _choice_fields(options.get("choices", False))
            self.private_fields = tuple(options.get("private", ()))
            self.content = [path.split(".") for path in options.get("content", ())]
            self.fields = field_tree(options.get("fields", ())) or None
            self._locks = [LockTemplate(lock) for lock in options.get("locks", ())]
            self.targets = [target.split(".") for target in options.get("targets", ())]
            self._check_paths()
            self._check_context_name()
        except (TypeError, ValueError) as error:
            raise type(error)(f"{source.name}: {error}") from None

    def _check_paths(self) -> None:
        for steps in self.targets:
            self._check_parameter_path(f"the target {'.'.join(steps)!r}", steps)
        for steps in self.content:
            label = f"the content {'.'.join(steps)!r}"
            self._check_parameter_path(label, steps)
            if any(steps[: len(target)] == target[: len(steps)] for target in self.targets):
                raise ValueError(f"{label} is always free, so it cannot be or hold a target")
        for template in self._locks:
            label = f"the lock {template.text!r}"
            for steps in template.paths:
                if steps[0] not in self.parameters:
                    advice = suggestion(steps[0], self.parameters)
                    raise ValueError(f"{label} must name parameters, as {{name}} or {{name.field}}{advice}")
                if self.signature:
                    check_attribute_path(label, steps, self.by_schema_name(self.signature.hints))
                else:
                    check_schema_path(label, steps, self.schema)
        for path in (*self.approval.paths, *self.allow.paths, *self.deny.paths):
            # Tools with other parameters may share a rule, which then holds their calls.
            label = f"the rule's parameter {path!r}"
            steps = path.split(".")
            if self.signature and steps[0] in self.signature.hints:
                check_attribute_path(label, steps, self.signature.hints)
            elif not self.signature and steps[0] in self.parameters:
                check_schema_path(label, steps, self.schema)
        for path in (
            *self.options.get("fields", ()),
            *self.trusted_fields,
            *self.private_fields,
            *filter(None, self.choice_fields),
        ):
            returns = self.signature.returns if self.signature else return_hint(self.function, {})
            check_result_path(f"the result field {path!r}", path.split("."), returns)

    def _check_parameter_path(self, label: str, steps: list[str]) -> None:
        if steps[0] not in self.parameters:
            raise ValueError(f"{label} is not one of its parameters{suggestion(steps[0], self.parameters)}")
        check_schema_path(label, steps, self.schema)

    def _check_context_name(self) -> None:
        if self._injector is None:
            return
        clashes = self._injector.keywords.intersection(self.parameters)
        if clashes:
            name = min(clashes)
            raise TypeError(f"{name!r} is both an argument and the Context; write `{name}: Context, /`")

    @staticmethod
    def from_json(
        definition: Mapping[str, Any],
        handler: Callable[..., R],
        *,
        effect: Effect,
        **options: Unpack[Options],
    ) -> "Tool[..., R]":
        """From an Anthropic, OpenAI, Gemini or MCP definition. The handler gets keywords.

        A parameter with the hint `Context` gets the Context, as in any other tool.
        """
        if not callable(handler):
            raise TypeError(f"the handler must be callable, not {type(handler).__name__}")
        made = Tool(handler, effect, read_definition(definition), options)
        made.output_schema = read_output_schema(definition)
        return made

    def replace(self, *, effect: Effect | None = None, **options: Unpack[Options]) -> "Tool[P, R]":
        """A copy with other options."""
        other = Tool(self.function, effect or self.effect, self._source, self.options | options)
        other.output_schema = self.output_schema
        if "concurrency" not in options:  # the calls of both reach the same thing
            other.slots = self.slots
        return other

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
        """Whether this is a method that was taken from its class, and has no instance yet."""
        return self.signature is not None and self.signature.is_method and not inspect.ismethod(self.function)

    @property
    def has_rules(self) -> bool:
        """Whether `approval`, `allow` or `deny` is a function, whose verdict may change."""
        return None in (self.approval.constant, self.allow.constant, self.deny.constant)

    @functools.cached_property
    def declared_keys(self) -> set[str]:
        """The property names that the schema lists, at any depth."""
        return {name for node in subschemas(self.schema) for name in node.get("properties", {})}

    @functools.cached_property
    def link_parameters(self) -> set[str]:
        """Names, at any depth, that the schema types as a link or a host."""
        names = set()
        for node in subschemas(self.schema):
            for name, schema in node.get("properties", {}).items():
                if any(inner.get("format") in _LINK_FORMATS for inner in subschemas(schema)):
                    names.add(name)
        return names

    @functools.cached_property
    def declaration(self) -> Declaration:
        """What the guard and the planner know of the tool."""
        targets = [tuple(path) for path in self.targets]
        if self.effect == "read":
            links = (name for name in self.parameters if name in self.link_parameters or is_link_name(name))
            targets += ((name,) for name in links if (name,) not in targets)
        content = tuple(tuple(path) for path in self.content)
        return Declaration(
            self.definition, tuple(targets), content, self.trusted, self.trusted_fields, self.choice_fields
        )

    @property
    def parameters(self) -> JsonObject:
        """The schema of each parameter, by the name that the model uses."""
        return dict(self.schema.get("properties", {}))

    @property
    def secrets(self) -> list[str]:
        """Credentials that are bound to the function, to be masked in its errors."""
        return self.signature.secrets if self.signature else []

    @property
    def definition(self) -> Definition:
        """What the model is shown."""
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
        if self.signature:
            return self.signature.convert(arguments)
        assert self._injector is not None
        clashes = self._injector.keywords.intersection(arguments)
        if clashes:
            raise Invalid(f"`{min(clashes)}` is not a known key")
        return dict(from_json(to_json(arguments)))

    def by_schema_name(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """The values under the names that locks, targets and people use: a parameter's alias, if any."""
        if not self.signature or not self.signature.aliases:
            return values
        aliases = self.signature.aliases
        return {aliases.get(name, name): value for name, value in values.items()}

    def lock_names(self, values: Mapping[str, Any]) -> tuple[str, ...]:
        """The sorted names of the locks that a call with these values needs. Raises Invalid for too many."""
        if not self._locks:
            return ()
        if not self.signature:  # a call that leaves a value out must lock what its default would
            listed = self.parameters.items()
            defaults = {name: schema.get("default") for name, schema in listed if isinstance(schema, dict)}
            values = {**defaults, **values}
        values = self.by_schema_name(values)
        return tuple(sorted({name for template in self._locks for name in template.names(values)}))

    def invoke(self, values: dict[str, Any], context: Context) -> Any:
        """Call the function with validated values. What it returns may still have to be awaited or read."""
        if self.signature:
            args, kwargs = self.signature.bind(values, context)
        else:
            assert self._injector is not None
            args, kwargs = self._injector.bind(context, (), values)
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
    """The type of `tool`. Used as a decorator itself, with no effect named, it raises TypeError."""

    read = _Declaration("read")
    write = _Declaration("write")
    irreversible = _Declaration("irreversible")

    def __call__(self, function: Any = None, /, **options: Any) -> Callable[[Any], NoReturn]:
        if function is None:
            return refuse_undeclared
        return refuse_undeclared(function)


tool = _Effects()


def refuse_undeclared(function: Any) -> NoReturn:
    """Raise the TypeError that explains how to declare a plain function as a tool."""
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
    if len(legal) > 64 or not name.isascii():  # the hash keeps apart names that would otherwise be equal
        digest = blake2b(name.encode(errors="replace"), digest_size=4).hexdigest()
        legal = f"{legal[:55]}_{digest}"
    return legal


def _visible_names() -> dict[str, Any]:
    """The locals of the code that declares a tool, where a hint may name a local class."""
    frame = inspect.currentframe()
    for _ in range(2):  # past this function and the decorator
        frame = frame.f_back if frame else None
    if frame is None:
        return {}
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
    """Raises TypeError or ValueError for an unknown effect or option, or a value of the wrong kind."""
    if effect not in get_args(Effect):
        raise ValueError(f"the effect must be 'read', 'write' or 'irreversible', not {effect!r}")
    for key, value in options.items():
        if key not in Options.__annotations__:
            near = nearest(key, Options.__annotations__, 1) or list(Options.__annotations__)
            raise TypeError(f"there is no option {key!r}; try {', '.join(near)}")
        if key in ("targets", "content", "private", "locks", "fields") and not _is_list_of_strings(value):
            raise TypeError(f"{key} must be a list of strings, not {value!r}")
        if key in ("trusted", "choices") and not (isinstance(value, bool) or _is_list_of_strings(value)):
            raise TypeError(f"{key} must be True, False or a list of the result's fields, not {value!r}")
        if key == "idempotent" and not isinstance(value, bool):
            raise TypeError(f"{key} must be True or False, not {value!r}")
        if key == "timeout" and not _is_timeout(value):
            raise ValueError(f"timeout must be a positive number of seconds or None, not {value!r}")
        if key == "concurrency" and not (value is None or (type(value) is int and value > 0)):
            raise ValueError(f"concurrency must be a positive whole number or None, not {value!r}")
        if key in ("name", "description") and not isinstance(value, str):
            raise TypeError(f"{key} must be a string, not {value!r}")
        if key == "name" and not _LEGAL_NAME.fullmatch(value):
            raise ValueError(f"the name {value!r} must match {_LEGAL_NAME.pattern}, as providers demand")


def _choice_fields(choices: bool | Sequence[str]) -> tuple[str, ...]:
    if isinstance(choices, bool):
        return ("",) if choices else ()
    return tuple(choices)


def _is_list_of_strings(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) and item for item in value)


def _is_timeout(value: Any) -> bool:
    return value is None or (isinstance(value, int | float) and value > 0)
