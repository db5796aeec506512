"""The tools that ferrule itself offers the model."""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field
from pydantic_core import to_json

from ferrule.core.content import Image
from ferrule.core.pruning import describe_call
from ferrule.core.records import Definition
from ferrule.core.transcript import Transcript
from ferrule.errors import ToolError
from ferrule.tools.context import Context
from ferrule.tools.tool import Tool, tool

if TYPE_CHECKING:
    from ferrule.tools.toolbox import Toolbox

FOUND = 5


@dataclass(frozen=True, slots=True)
class Surroundings:
    """What a built-in tool gets as its `deps`."""

    transcript: Transcript
    toolbox: "Toolbox"


@dataclass(frozen=True, slots=True)
class Passage:
    """Text that is ready to show from `offset` on, a page at a time. `source` is the id to read on with."""

    whole: str
    source: str
    offset: int = 0
    outside: bool = False
    images: tuple[Image, ...] = ()
    found: tuple[Definition, ...] = ()


async def read_result(
    ctx: Context[Surroundings], call_id: str, offset: Annotated[int, Field(ge=0)] = 0
) -> Passage:
    """Read a tool result that was cut or left out. Use it only when a notice says so.

    Args:
        call_id: The id given in the notice.
        offset: The character to start from.
    """
    transcript = ctx.deps.transcript
    state = transcript.calls.get(call_id)
    if state and state.result:
        result = state.result
        images = () if offset else result.images
        passage = Passage(result.whole or result.text, call_id, offset, result.outside, images, result.found)
    elif call_id == "index":
        lines = (describe_call(state) for state in transcript.calls.values() if state.result)
        passage = Passage("\n".join(lines), call_id, offset)
    else:
        raise ToolError('No result has that call_id. For a list of the calls so far, use call_id="index".')
    if offset >= len(passage.whole) > 0:
        raise ToolError(f"That result ends at character {len(passage.whole)}.")
    return passage


def search_tools(ctx: Context[Surroundings], query: str) -> Passage:
    """Find more tools. Only a few of many are listed, so search before you say that you cannot do something.

    Args:
        query: What you need to do, in a few words, or a tool's name.
    """
    found = tuple(each.definition for each in ctx.deps.toolbox.index.search(query, FOUND))
    if not found:
        return Passage("No tool matches. Try other words.", ctx.call_id)
    listed = [
        {"name": each.name, "description": each.description, "parameters": each.schema} for each in found
    ]
    return Passage(f"Use these through call_tool:\n{to_json(listed).decode()}", ctx.call_id, found=found)


async def call_tool(name: str, arguments: dict[str, Any]) -> None:
    """Call a tool that search_tools found.

    Args:
        name: The tool's name.
        arguments: Its arguments, as its parameters describe them.
    """
    # A well-formed call never gets here: the core has made it a call to the tool itself.
    raise ToolError("Give `name` and `arguments` once each, and name a tool that search_tools found.")


@cache
def builtins(searching: bool) -> dict[str, Tool]:
    tools: list[Tool] = [tool.read(read_result, trusted=True, allow=True)]
    if searching:
        # The first search may fetch and run an embedding model.
        tools.append(tool.read(search_tools, trusted=True, allow=True, timeout=None))
        tools.append(tool.write(call_tool, trusted=True, allow=True))
    return {each.name: each for each in tools}
