"""The two ways to call a tool that a search found: by its own name, or through the dispatcher.

A transcript is the same for both. Where the service can load tools in mid-conversation, the request
leaves the dispatcher out, and a search's result goes in the service's own form.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace

from pydantic_core import to_json

from ferrule.core.dispatch import DISPATCHER, searches, unwrapped
from ferrule.core.records import Call, Definition, JsonObject, Setup
from ferrule.core.request import ToolResult


class Loader(ABC):
    """Writes one conversation's calls and results for a service that loads tools, in its codec's place."""

    @abstractmethod
    def assistant(self, text: str, calls: list[Call], native: JsonObject) -> list[JsonObject]:
        """The messages for a past reply, as in `Codec.assistant`."""

    @abstractmethod
    def results(self, results: list[ToolResult]) -> list[JsonObject]:
        """The messages for one reply's results, which load the tools that a search found."""


def without_dispatcher(setup: Setup) -> Setup:
    """The setup as a model that loads tools is offered it."""
    return replace(setup, tools=tuple(tool for tool in setup.tools if tool.name != DISPATCHER))


def as_offered(call: Call, setup: Setup, loading: bool) -> Call:
    """A call in the form that this model must use, since it will imitate the history."""
    if loading:
        return unwrapped(call) if call.name == DISPATCHER else call
    if not searches(setup) or any(tool.name == call.name for tool in setup.tools):
        return call
    name = to_json(call.name).decode()
    arguments = call.arguments.strip() or "{}"
    return Call(call.id, DISPATCHER, f'{{"name":{name},"arguments":{arguments}}}')


def names_of(tools: Iterable[Definition]) -> str:
    """The tools' names, with commas between them."""
    return ", ".join(tool.name for tool in tools)
