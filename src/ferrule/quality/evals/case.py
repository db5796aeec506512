"""A case as it is put to a model, whatever kind of file it came from."""

from collections.abc import Callable
from dataclasses import dataclass

from ferrule.core.records import JsonObject
from ferrule.core.request import Message
from ferrule.tools.tool import Tool


@dataclass(frozen=True, slots=True)
class Attempt:
    """A call that the model made. Validation gave either its `arguments` or a `problem`."""

    name: str
    text: str
    arguments: JsonObject | None = None
    problem: str = ""


@dataclass(frozen=True, slots=True)
class Expected:
    """A call that a case wants. `faults` lists what is wrong with an attempt's arguments."""

    name: str
    arguments: JsonObject | None  # as the file has them; None allows any that are valid
    faults: Callable[[Attempt], list[str]]


@dataclass(frozen=True, slots=True)
class Case:
    """`calls` is None where any call is right. `tools` is None where the case leaves the choice open."""

    id: str
    prompt: str
    calls: tuple[Expected, ...] | None
    tools: tuple[Tool, ...] | None = None
    system: str = ""
    history: tuple[Message, ...] = ()
    own_tools: bool = False  # its tools came with it, and are not the catalogue's
    file: str = ""
    place: str = ""
