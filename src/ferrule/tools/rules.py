"""A tool's `approval` and `allow` options: a constant, or a function of the call's values."""

import asyncio
from collections.abc import Awaitable, Callable
from inspect import Parameter
from typing import Any

from ferrule.threads import call_aside
from ferrule.tools.context import Context
from ferrule.tools.injection import BY_POSITION, Callback, required_after

RuleFunction = Callable[..., bool | Awaitable[bool]]


class Rule:
    """Gives a verdict on a call. `constant` is that verdict if it never varies, and otherwise None.

    If the function lists the dotted paths that it reads as `parameter_paths`, the tool checks them.
    """

    def __init__(self, rule: bool | RuleFunction) -> None:
        self._rule = rule
        self.paths: tuple[str, ...] = tuple(getattr(rule, "parameter_paths", ()))
        self.constant: bool | None = None
        if isinstance(rule, bool):
            self.constant = rule
        elif callable(rule):
            self._callback = Callback(rule, if_unhinted=_unhinted_context)
        else:
            raise TypeError(f"a rule is True, False or a function of the arguments, not {rule!r}")

    async def __call__(self, values: dict[str, Any], context: Context, seconds: float) -> bool:
        """Raises TimeoutError if there is no verdict in time."""
        if isinstance(self._rule, bool):
            return self._rule
        async with asyncio.timeout(seconds):
            return bool(await call_aside(self._callback.bind(context, dict(values))))


def _unhinted_context(parameters: list[Parameter]) -> list[Parameter]:
    """A lambda cannot have hints. It gets the Context by its usual name, or as a required second argument."""
    for parameter in parameters[:2]:
        if parameter.kind in BY_POSITION and parameter.name in ("ctx", "context"):
            return [parameter]
    return required_after(1, parameters)
