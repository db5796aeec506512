"""The tools of one conversation, by name, with ferrule's built-in ones."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any

from pydantic import Field

from ferrule.core.transcript import Transcript
from ferrule.errors import ToolError
from ferrule.tools.context import Context
from ferrule.tools.tool import Tool, refuse_undeclared, tool
from ferrule.tools.validation import nearest


@dataclass(frozen=True, slots=True)
class Passage:
    """A stored result from `offset` on. It is shown in pages, and keeps the mark of its source."""

    call_id: str
    whole: str
    offset: int
    outside: bool


async def read_result(ctx: Context[Transcript], call_id: str, offset: Annotated[int, Field(ge=0)]) -> Passage:
    """Read on in a tool result that was cut. Use it only when a result says so.

    Args:
        call_id: The id given in the notice.
        offset: The character to start from.
    """
    state = ctx.deps.calls.get(call_id)
    if state is None or state.result is None:
        raise ToolError("No result has that call_id. Use the one in the notice that ends the cut result.")
    whole = state.result.whole or state.result.text
    if offset >= len(whole) > 0:
        raise ToolError(f"That result ends at character {len(whole)}.")
    return Passage(call_id, whole, offset, state.result.outside)


@cache
def _builtins() -> dict[str, Tool]:
    return {"read_result": tool.read(read_result, trusted=True)}


class Toolbox:
    def __init__(self, tools: Iterable[Any]) -> None:
        if callable(tools):
            raise TypeError("tools= takes a list of tools")
        self.own: dict[str, Tool] = {}
        for item in tools:
            self._add(item)
        self.builtins = _builtins() if self.own else {}
        self.by_name = self.own | self.builtins
        self.definitions = (
            *(each.definition for each in self.own.values()),
            *(replace(each.definition, builtin=True) for each in self.builtins.values()),
        )

    def _add(self, item: Any) -> None:
        if not isinstance(item, Tool):
            if callable(item):
                refuse_undeclared(item)
            raise TypeError(
                f"tools= holds a {type(item).__name__}; for a JSON definition, use Tool.from_json"
            )
        if item.is_unbound:
            raise TypeError(f"{item.name} is a method: pass it from an instance, as in account.{item.name}")
        if item.name in _builtins() or self.own.setdefault(item.name, item) is not item:
            raise ValueError(
                f"the name {item.name!r} is taken; give one tool another, with .replace(name=...)"
            )

    def near(self, name: str) -> list[Tool]:
        return [self.own[match] for match in nearest(name, self.own)]
