"""A tool's `approval` and `allow` options: a constant, or a function of the call's values."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from ferrule.threads import call_aside
from ferrule.tools.context import Context

RuleFunction = Callable[..., bool | Awaitable[bool]]


class Rule:
    def __init__(self, rule: bool | RuleFunction) -> None:
        if not isinstance(rule, bool) and not callable(rule):
            raise TypeError(f"a rule is True, False or a function of the arguments, not {rule!r}")
        self._rule = rule
        self.constant = rule if isinstance(rule, bool) else None
        self._context_at = None if isinstance(rule, bool) else _context_position(rule)

    async def __call__(self, values: dict[str, Any], context: Context, seconds: float) -> bool:
        """Raises TimeoutError if there is no verdict in time."""
        if isinstance(self._rule, bool):
            return self._rule
        given: list[Any] = [dict(values)]
        if self._context_at is not None:
            given.insert(self._context_at, context)
        async with asyncio.timeout(seconds):
            return bool(await call_aside(self._rule, *given))


def _context_position(rule: RuleFunction) -> int | None:
    """The context comes second, unless the first parameter is plainly meant for it."""
    for position, parameter in enumerate(list(inspect.signature(rule).parameters.values())[:2]):
        by_position = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        meant = "Context" in str(parameter.annotation) or parameter.name in ("ctx", "context")
        if by_position and (meant or (position == 1 and parameter.default is parameter.empty)):
            return position
    return None
