"""Checks what a caller gives to begin a run: the prompt, and the conversation's id."""

from collections.abc import Container, Sequence
from typing import Any, cast, get_args

from ferrule.core.content import Image, Outside, Part, encodable
from ferrule.core.records import Prompt, ToolChoice
from ferrule.tools.tool import Tool

PromptLike = Part | Sequence[Part]


def make_prompt(prompt: PromptLike, tool_choice: str | Tool, tools: Container[str]) -> Prompt:
    """Raises ValueError or TypeError for an empty prompt, a bad part, or a choice that is not in `tools`."""
    given = prompt if isinstance(prompt, list | tuple) else [prompt]
    parts = tuple(_part(part) for part in given if not isinstance(part, str) or part.strip())
    if not parts:
        raise ValueError("the prompt is empty")
    if isinstance(tool_choice, str) and tool_choice in get_args(ToolChoice):
        if tool_choice == "required" and not tools:
            raise ValueError("tool_choice='required' needs at least one tool")
        return Prompt(parts, cast(ToolChoice, tool_choice))
    name = tool_choice.name if isinstance(tool_choice, Tool) else tool_choice
    if name not in tools:
        raise ValueError(f"tool_choice must be 'auto', 'none', 'required' or one of the tools, not {name!r}")
    return Prompt(parts, "required", name)


def _part(part: Any) -> Part:
    if isinstance(part, str):
        return encodable(part)
    if isinstance(part, Outside) and isinstance(part.text, str):
        return Outside(encodable(part.text))
    if isinstance(part, Image):
        return part
    raise TypeError(f"a prompt holds strings, Image and Outside(text) parts, not {type(part).__name__}")


def require_id(id: str | None) -> None:
    """Raises ValueError unless this is None or a valid conversation id."""
    if id is not None and not (isinstance(id, str) and 0 < len(id) <= 200 and id.isprintable()):
        raise ValueError(f"a conversation id is 1 to 200 printable characters, not {id!r}")
