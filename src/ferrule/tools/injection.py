"""Finds the parameters of a function that take the `Context`: in tools, JSON handlers and rules alike."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from inspect import Parameter
from typing import Any, get_origin

from ferrule.tools.context import Context
from ferrule.tools.hints import UNRESOLVED, alternatives, names_seen_by, resolve_hint

BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def context_parameters(parameters: Iterable[Parameter], names: Mapping[str, Any]) -> list[Parameter]:
    """Those whose hint is `Context`, in any spelling. `names` resolves the hints that are strings."""
    return [each for each in parameters if each.kind not in VARIADIC and _is_context(each.annotation, names)]


class ContextInjector:
    """Adds the Context to the arguments of a handler or a rule, wherever that takes one.

    `if_unhinted` picks the parameter for it where no hint does.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        if_unhinted: Callable[[list[Parameter]], list[Parameter]] | None = None,
    ) -> None:
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:  # a built-in with no signature
            parameters = []
        self._parameters = parameters
        self._takers = context_parameters(parameters, names_seen_by(function, {}))
        if not self._takers and if_unhinted is not None:
            self._takers = if_unhinted(parameters)
        # An argument with one of these names would clash with the Context.
        self.keywords = {each.name for each in self._takers if each.kind is not Parameter.POSITIONAL_ONLY}

    def bind(
        self, context: Context, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The arguments for the call, with the Context among them."""
        positional = list(args)
        keywords = dict(kwargs)
        for parameter in self._takers:
            position = self._parameters.index(parameter)
            if parameter.kind in BY_POSITION and position <= len(positional):
                positional.insert(position, context)
            else:
                keywords[parameter.name] = context
        return positional, keywords


class Callback:
    """A user's function, which also gets the Context if it takes one. See `ContextInjector`."""

    def __init__(
        self, function: Callable[..., Any], if_unhinted: Callable[[list[Parameter]], list[Parameter]]
    ) -> None:
        self._function = function
        self._injector = ContextInjector(function, if_unhinted)

    def bind(self, context: Context, *arguments: Any) -> Callable[[], Any]:
        """The function with all of its arguments."""
        args, kwargs = self._injector.bind(context, arguments, {})
        return partial(self._function, *args, **kwargs)


def required_after(count: int, parameters: list[Parameter]) -> list[Parameter]:
    """The parameter that follows the first `count`, if a call must fill it by position."""
    following = parameters[count : count + 1]
    return [each for each in following if each.kind in BY_POSITION and each.default is Parameter.empty]


def _is_context(annotation: Any, names: Mapping[str, Any]) -> bool:
    try:
        hints = alternatives(resolve_hint(annotation, names))
    except (*UNRESOLVED, TypeError):
        # Context, or the type of its deps, may be imported only for type checking.
        spelt_so = re.match(r"['\"]?(?:Optional\[)?(?:ferrule\.)?Context\b", str(annotation))
        return spelt_so is not None and names.get("Context", Context) is Context
    return any((get_origin(hint) or hint) is Context for hint in hints)
