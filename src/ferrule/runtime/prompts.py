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
        made = Prompt(parts, cast(ToolChoice, tool_choice))
    else:
        made = Prompt(
            parts, "required", tool_choice.name if isinstance(tool_choice, Tool) else str(tool_choice)
        )
    require_choice(made, tools)
    return made


def require_choice(prompt: Prompt, tools: Container[str]) -> None:
    """Raises ValueError if the prompt requires a call that these tools cannot give."""
    name = prompt.only_tool
    if name is not None and name not in tools:
        raise ValueError(f"tool_choice must be 'auto', 'none', 'required' or one of the tools, not {name!r}")
    if prompt.tool_choice == "required" and not tools:
        raise ValueError("tool_choice='required' needs at least one tool")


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
    require_name("a conversation id", id)


def require_name(what: str, name: str | None) -> None:
    """Raises ValueError unless this is None, or fit to be stored and listed as an id or a person's name."""
    if name is not None and not (isinstance(name, str) and 0 < len(name) <= 200 and name.isprintable()):
        raise ValueError(f"{what} is a string of 1 to 200 printable characters, not {name!r}")
