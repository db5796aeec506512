"""A tool-calling runtime: every tool says what it does to the world.

Declare functions with `tool`, give them to an `Agent`, and call its `run`. `ferrule.testing` has a scripted
model, and `ferrule.extend` what you need to write a model, a journal or an observer.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ferrule.core.content import Image as Image
    from ferrule.core.content import Outside as Outside
    from ferrule.core.events import CallEnd as CallEnd
    from ferrule.core.events import CallProgress as CallProgress
    from ferrule.core.events import CallStart as CallStart
    from ferrule.core.events import TextDelta as TextDelta
    from ferrule.core.events import ToolCall as ToolCall
    from ferrule.core.records import Usage as Usage
    from ferrule.errors import BusyError as BusyError
    from ferrule.errors import FerruleError as FerruleError
    from ferrule.errors import JournalError as JournalError
    from ferrule.errors import ModelError as ModelError
    from ferrule.errors import NoAnswerError as NoAnswerError
    from ferrule.errors import OwnerError as OwnerError
    from ferrule.errors import ToolError as ToolError
    from ferrule.journal.journal import Journal as Journal
    from ferrule.runtime.agent import Agent as Agent
    from ferrule.runtime.conversation import Conversation as Conversation
    from ferrule.runtime.decisions import Approve as Approve
    from ferrule.runtime.decisions import Deny as Deny
    from ferrule.runtime.run import Run as Run
    from ferrule.runtime.stream import Stream as Stream
    from ferrule.tools.context import Context as Context
    from ferrule.tools.group import ToolGroup as ToolGroup
    from ferrule.tools.run_code import ProgramLimits as ProgramLimits
    from ferrule.tools.search import ToolIndex as ToolIndex
    from ferrule.tools.tool import Tool as Tool
    from ferrule.tools.tool import tool as tool

# Each name is imported on first use, so that `ferrule --help` and the pure core pay for nothing else.
_EXPORTS = {
    "core.content": ("Image", "Outside"),
    "core.events": ("CallEnd", "CallProgress", "CallStart", "TextDelta", "ToolCall"),
    "core.records": ("Usage",),
    "errors": (
        "BusyError",
        "FerruleError",
        "JournalError",
        "ModelError",
        "NoAnswerError",
        "OwnerError",
        "ToolError",
    ),
    "journal.journal": ("Journal",),
    "runtime.agent": ("Agent",),
    "runtime.conversation": ("Conversation",),
    "runtime.decisions": ("Approve", "Deny"),
    "runtime.run": ("Run",),
    "runtime.stream": ("Stream",),
    "tools.context": ("Context",),
    "tools.run_code": ("ProgramLimits",),
    "tools.search": ("ToolIndex",),
    "tools.group": ("ToolGroup",),
    "tools.tool": ("Tool", "tool"),
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
_SUBMODULES = ("allow", "extend", "mcp", "providers", "testing")

if not TYPE_CHECKING:  # hidden, so that a type checker still reports a misspelt name
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return import_module(f"ferrule.{name}")
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'ferrule' has no attribute {name!r}")
        value = getattr(import_module(f"ferrule.{_MODULE_OF[name]}"), name)
        globals()[name] = value  # so that the next use does not come here
        return value

    def __dir__() -> list[str]:
        return __all__
