"""The tools that ferrule itself offers the model."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any

from pydantic import Field
from pydantic_core import to_json

from ferrule.core.content import Image, Outside
from ferrule.core.paging import prompt_id, prompt_text
from ferrule.core.records import Definition
from ferrule.core.transcript import Transcript
from ferrule.errors import ToolError
from ferrule.tools.context import Context
from ferrule.tools.run_code import with_stub
from ferrule.tools.tool import Tool, tool

FOUND = 5


@dataclass(frozen=True, slots=True)
class Surroundings:
    """What a built-in tool gets as its `deps`."""

    transcript: Transcript
    search: Callable[[str, int], list[Tool]]
    read_whole: Callable[[], Awaitable[Transcript]] | None = None  # with the records before its checkpoint
    stubs_for: Callable[[list[str]], str] | None = None  # the named tools as a program sees them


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
    if ctx.deps.read_whole and _needs_earlier_records(transcript, call_id):
        transcript = await ctx.deps.read_whole()
    passage = _passage(transcript, call_id)
    if offset >= len(passage.whole) > 0:
        raise ToolError(f"That result ends at character {len(passage.whole)}.")
    return replace(passage, offset=offset, images=() if offset else passage.images)


def _needs_earlier_records(transcript: Transcript, source: str) -> bool:
    """To read them takes longer as a conversation ages, so it is done only for what is there."""
    checkpoint = transcript.checkpoint
    if not checkpoint.position or source in transcript.calls:
        return False
    is_old_prompt = any(source == prompt_id(number + 1) for number in range(checkpoint.prompts))
    return source == "index" or is_old_prompt or transcript.has_call(source)


def _passage(transcript: Transcript, source: str) -> Passage:
    state = transcript.calls.get(source)
    if state and state.result:
        result = state.result
        whole = result.whole or result.text
        return Passage(whole, source, outside=result.outside, images=result.images, found=result.found)
    if source == "index":
        lines = (state.describe() for state in transcript.calls.values() if state.result)
        return Passage("\n".join(lines), source)
    for number, prompt in enumerate(transcript.view.prompts, 1):
        if source == prompt_id(number):
            outside = any(isinstance(part, Outside) for part in prompt.parts)
            images = tuple(part for part in prompt.parts if isinstance(part, Image))
            if number in transcript.view.withheld_prompts:  # the provider would refuse them again
                images = ()
            return Passage(prompt_text(prompt), source, outside=outside, images=images)
    raise ToolError('No result has that call_id. For a list of the calls so far, use call_id="index".')


def search_tools(ctx: Context[Surroundings], query: str) -> Passage:
    """Find more tools. Only a few of many are listed, so search before you say that you cannot do something.

    Args:
        query: What you need to do, in a few words, or a tool's name.
    """
    found = tuple(each.definition for each in ctx.deps.search(query, FOUND))
    if not found:
        return Passage("No tool matches. Try other words.", ctx.call_id)
    listed = [
        {"name": each.name, "description": each.description, "parameters": each.schema} for each in found
    ]
    text = f"Use these through call_tool:\n{to_json(listed).decode()}"
    if stubs_for := ctx.deps.stubs_for:
        text += f"\nOr in run_code:\n{stubs_for([each.name for each in found])}"
        found = tuple(with_stub(each, stubs_for([each.name])) for each in found)
    return Passage(text, ctx.call_id, found=found)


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
    """The built-in tools by name, with or without those for tool search."""
    tools: list[Tool] = [tool.read(read_result, trusted=True, allow=True)]
    if searching:
        # The first search may fetch and run an embedding model.
        tools.append(tool.read(search_tools, trusted=True, allow=True, timeout=None))
        tools.append(tool.write(call_tool, trusted=True, allow=True))
    return {each.name: each for each in tools}
