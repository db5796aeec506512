"""Turns an MCP result into the value that a Python tool would have returned."""

from base64 import b64decode
from typing import Any

import mcp_types as types
from pydantic_core import from_json, to_json

from ferrule.core.content import Image

OUTCOME = "ferrule/outcome"  # in `_meta`, since `isError` cannot say that an outcome is unknown
# ferrule's client pages results itself. It asks for them whole, and skips the tool that bears this key.
PAGING = "ferrule/paging"


def value_of(result: types.CallToolResult) -> Any:
    """Servers often say one thing twice, as content and as structure. The model reads it once."""
    parts = [_part(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    content = "\n".join(texts) if texts == parts else parts[0] if len(parts) == 1 else parts
    data = result.structured_content
    if data is None or _holds_media(data, result):
        return content
    if isinstance(data, dict) and len(data) == 1:
        [inner] = data.values()
        if inner == content:
            return content
        if "result" in data:  # how Python servers wrap what is not an object
            data = inner
    if not parts:
        return data
    said = [_parsed(text) for text in texts] if texts == parts else None
    if said is not None and data in (texts, said, *(said if len(said) == 1 else ())):
        return data if isinstance(data, dict | list) else content
    # The structure's keys stay at the top, where the `fields` option looks for them.
    return {"_content": content} | data if isinstance(data, dict) else [*parts, data]


def error_text(result: types.CallToolResult) -> str:
    value = value_of(result)
    text = value if isinstance(value, str) else to_json(value, fallback=repr).decode()
    return text or "The tool failed, and gave no reason."


def _part(block: types.ContentBlock) -> str | Image:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _image(block.data, block.mime_type)
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[{resource.uri}]\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return _image(blob.blob, f"{blob.uri} ({blob.mime_type or 'binary'})")
    assert isinstance(block, types.ResourceLink)
    return f"[{block.name}]({block.uri}) {block.description or ''}".strip()


def _image(encoded: str, label: str) -> str | Image:
    try:
        return Image(b64decode(encoded))
    except ValueError as error:
        return f"[{label} cannot be shown: {error}]"


def _holds_media(data: Any, result: types.CallToolResult) -> bool:
    """Whether the structure repeats an image or a file, as base64 that no model can read."""
    holders = (getattr(block, "resource", block) for block in result.content)
    media = [
        found for each in holders if (found := getattr(each, "data", None) or getattr(each, "blob", None))
    ]
    return bool(media) and to_json(media[0]) in to_json(data)


def _parsed(text: str) -> Any:
    try:
        return from_json(text)
    except ValueError:
        return text
