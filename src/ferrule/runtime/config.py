"""What an agent fixes for all of its runs. None of it changes, so any number of runs can share it."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

from ferrule.core.content import encodable
from ferrule.core.model_steps import Limits
from ferrule.core.records import Record, Setup
from ferrule.core.request import Model
from ferrule.runtime.decisions import Approver
from ferrule.runtime.ports import Observer
from ferrule.tools.injection import Callback, required_after
from ferrule.tools.output import OutputType
from ferrule.tools.tool import Tool
from ferrule.tools.toolbox import Toolbox

Hook = Callable[..., Awaitable[Any]]  # of the ToolCall and `proceed`, and the Context if it takes one


@dataclass(frozen=True)
class CallConfig:
    """All that it takes to check and run a call. The fields are the `Agent`'s options of those names."""

    toolbox: Toolbox
    approve: Callback | None = None
    hook: Callback | None = None
    guard: bool = True
    max_result_chars: int = 30_000
    max_parallel: int | None = None

    @cached_property
    def has_nesting_tools(self) -> bool:
        """Whether any tool is an agent or runs programs."""
        return any(isinstance(tool.function, NestingFunction) for tool in self.toolbox.by_name.values())

    @staticmethod
    def of(
        toolbox: Toolbox, approve: Approver | None, hook: Hook | None, guard: bool, max_result_chars: int
    ) -> "CallConfig":
        """From the options as a user gives them. Raises TypeError for one that should be a function."""
        return CallConfig(
            toolbox, _callback("approve", approve, 1), _callback("hook", hook, 2), guard, max_result_chars
        )


def _callback(option: str, function: Callable[..., Any] | None, arity: int) -> Callback | None:
    if function is not None and not callable(function):
        raise TypeError(f"{option} must be a function, not {function!r}")
    if function is None:
        return None
    if hasattr(function, "__wrapped__") and _takes_only(arity, function):
        # Its decorator supplies any further parameter of the function inside.
        return Callback(function, if_unhinted=lambda parameters: [])
    return Callback(function, partial(required_after, arity))


def _takes_only(arity: int, function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind(*range(arity + 1))
    except TypeError:
        return True
    except ValueError:  # a built-in with no signature
        pass
    return False


@dataclass(frozen=True, slots=True)
class Planner:
    """The model that writes the guard's plan, and the most tokens that its request may hold."""

    model: Model
    window: int


@dataclass(frozen=True)
class AgentConfig:
    """An `Agent`'s options, checked and resolved. Whatever runs an agent, such as a worker, starts here."""

    name: str
    model: Model
    planner: Planner
    calls: CallConfig
    limits: Limits
    instructions: str
    system: str | None
    output: OutputType | None
    tool_search: bool | None
    embeddings: bool | str | None
    telemetry: bool | Literal["content"]
    observers: tuple[Observer, ...]

    @property
    def toolbox(self) -> Toolbox:
        """The agent's tools."""
        return self.calls.toolbox

    @cached_property
    def setup(self) -> Setup:
        """What opens each request, with every tool listed. Tool search lists only some of them."""
        text = "\n\n".join(filter(None, (self.instructions, self.system)))
        return Setup(
            system=encodable(text),
            tools=self.toolbox.listing(self.toolbox.own),
            output_schema=self.output.schema if self.output else None,
            follows_agent=True,
        )

    def with_tools(self, tools: Iterable[Tool]) -> "AgentConfig":
        """A copy with these tools. Search comes on if they are too many for the model."""
        toolbox = Toolbox(tools, self.embeddings, self.toolbox.programs)
        toolbox.fit(self.limits.context, getattr(self.model, "max_tools", None), self.tool_search)
        return replace(self, calls=replace(self.calls, toolbox=toolbox))


class NestingFunction:
    """The base of a tool's function that makes calls of its own, whose records are nested in its call's."""

    def opening(self) -> Record | None:
        """The first of those records, if it can be made before the function is entered."""
        return None


class AgentFunction(NestingFunction):
    """The base of the function behind `Agent.as_tool`, by which the runtime finds an inner agent's tools."""

    def __init__(self, config: AgentConfig) -> None:
        self.config = config


def inner_agent(toolbox: Toolbox, name: str) -> AgentConfig | None:
    """The agent that the tool of this name runs, if there is such a tool and it runs one."""
    tool = toolbox.by_name.get(name)
    function: object = tool.function if tool else None
    return function.config if isinstance(function, AgentFunction) else None


def find_tool(toolbox: Toolbox, agents: tuple[str, ...], name: str) -> Tool | None:
    """A tool of an inner agent, given the names of the agents that lead to it."""
    for agent in agents:
        config = inner_agent(toolbox, agent)
        if config is None:
            return None
        toolbox = config.toolbox
    return toolbox.by_name.get(name)


def same_tool(one: Tool, other: Tool | None) -> bool:
    """Whether both run the same code with the same options. A method gives a new Tool at each access."""
    if other is None:
        return False
    return (one.function, one.effect, one.options) == (other.function, other.effect, other.options)
