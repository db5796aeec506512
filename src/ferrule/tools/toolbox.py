"""The tools of one conversation, by name, and which of them the model is shown at the start."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ferrule.core.records import Definition
from ferrule.core.tokens import definition_tokens
from ferrule.tools.builtins import builtins
from ferrule.tools.run_code import RUN_CODE, ProgramLimits, description, with_stub
from ferrule.tools.tool import Tool, refuse_undeclared
from ferrule.tools.validation import nearest

if TYPE_CHECKING:
    from ferrule.tools.search import ToolIndex
    from ferrule.tools.stubs import Stubs

STARTERS = 8  # the tools shown at the start, when the rest must be searched for
_LARGE_SHARE = 0.2  # of the context
_MOST_LISTED = 256


@dataclass(frozen=True, slots=True)
class Programs:
    """The tool `run_code`, and the limits that its description states."""

    tool: Tool
    limits: ProgramLimits


class Toolbox:
    """`own` holds the user's tools, `builtins` ferrule's, and `by_name` both."""

    def __init__(
        self, tools: Iterable[Any], embeddings: bool | str | None = None, programs: Programs | None = None
    ) -> None:
        if callable(tools):
            raise TypeError("tools= takes a list of tools")
        self._embeddings = embeddings
        self.programs = programs
        self.own: dict[str, Tool] = {}
        for item in tools:
            self._add(item)
        self.definitions = {name: each.definition for name, each in self.own.items()}
        self.has_writes = any(each.effect != "read" for each in self.own.values())
        self._offer(searching=False)

    def fit(self, context_tokens: int, most_tools: int | None, search: bool | None) -> None:
        """Switch search on if that is asked for, or if the definitions are too many or too large."""
        if search is None and len(self.own) > STARTERS + 2:
            search = (
                len(self.by_name) > min(most_tools or _MOST_LISTED, _MOST_LISTED)
                or definition_tokens(self.definitions.values()) > _LARGE_SHARE * context_tokens
            )
        self._offer(searching=bool(search and self.own))

    @cached_property
    def index(self) -> "ToolIndex":
        """The search index, which is built on first use."""
        from ferrule.tools.search import ToolIndex

        return ToolIndex(self.own.values(), embeddings=self._embeddings)

    @cached_property
    def stubs(self) -> "Stubs":
        """The tools as a program sees them."""
        from ferrule.tools.stubs import Stubs

        return Stubs(self.own.values())

    def search(self, query: str, most: int) -> list[Tool]:
        """The tools that best fit the query, the best first."""
        return self.index.search(query, most)

    def as_found(self, name: str) -> Definition:
        """For a provider that loads found tools itself, and shows the model only their definitions."""
        definition = self.definitions[name]
        return with_stub(definition, self.stubs.source([name])) if self.programs else definition

    @property
    def builtin_listing(self) -> tuple[Definition, ...]:
        """The definitions of the built-in tools, but for `run_code`."""
        return tuple(replace(each.definition, builtin=True) for each in builtins(self.searching).values())

    def listing(self, names: Iterable[str]) -> tuple[Definition, ...]:
        """The definitions of the named tools that exist, and the built-in ones. No tools means none."""
        if not (self.own or self.programs):
            return ()
        shown = [name for name in dict.fromkeys(names) if name in self.definitions]
        listed = (*(self.definitions[name] for name in shown), *self.builtin_listing)
        if self.programs is None:
            return listed
        text = description(self.programs.limits, self.stubs.source(shown), self.searching)
        return (*listed, replace(self.builtins[RUN_CODE].definition, description=text, builtin=True))

    @property
    def choices(self) -> Container[str]:
        """The tools that a prompt can require a call to."""
        return {*self.own, RUN_CODE} if self.programs else self.own

    def near(self, name: str) -> list[Tool]:
        """The tools that a misspelt name may have meant."""
        return [self.own[match] for match in nearest(name, self.own)]

    def _offer(self, searching: bool) -> None:
        self.searching = searching
        self.builtins = builtins(searching)
        if self.programs:
            run_code = self.programs.tool.replace(effect="write" if self.has_writes else "read")
            self.builtins = self.builtins | {RUN_CODE: run_code}
        self.by_name = self.own | self.builtins
        if taken := self.own.keys() & self.builtins.keys():
            raise _name_taken(min(taken), f"one of ferrule's own tools, which are {', '.join(self.builtins)}")

    def _add(self, item: Any) -> None:
        if not isinstance(item, Tool):
            if callable(item):
                refuse_undeclared(item)
            advice = "for JSON definitions, use Tool.from_json"
            if isinstance(item, list):
                advice = "unpack it with *"
            raise TypeError(f"tools= holds a {type(item).__name__}, not a Tool; {advice}")
        if item.is_unbound:
            raise TypeError(f"{item.name} is a method: pass it from an instance, as in account.{item.name}")
        if self.own.setdefault(item.name, item) is not item:
            raise _name_taken(item.name, "another tool")


def _name_taken(name: str, by: str) -> ValueError:
    return ValueError(f"the name {name!r} is taken by {by}; give yours another, with .replace(name=...)")
