"""Turns an MCP result into the value that a Python tool would have returned."""

from base64 import b64decode
from typing import Any

import mcp_types as types
from pydantic_core import from_json, to_json

from ferrule.core.content import Image
from ferrule.core.records import JsonObject

OUTCOME = "ferrule/outcome"  # in `_meta`, since `isError` cannot say that an outcome is unknown
# ferrule's client pages results itself. It asks for them whole, and skips the tool that bears this key.
PAGING = "ferrule/paging"


def value_of(result: types.CallToolResult) -> Any:
    """A result's content and its structured content, as one value.

    Servers often say the same thing in both. The model then gets it once.
    """
    parts = [_part(block) for block in result.content]
    content = _joined(parts)
    structure = result.structured_content
    if structure is None or _repeats_media(structure, result):
        return content
    if isinstance(structure, dict) and len(structure) == 1:
        [only_value] = structure.values()
        if only_value == content:
            return content
        if "result" in structure:  # how Python servers wrap what is not an object
            structure = only_value
    if not parts:
        return structure
    if _says_the_same(structure, parts):
        return structure if isinstance(structure, dict | list) else content
    if isinstance(structure, dict):
        # The structure's keys stay at the top, where the `fields` option looks for them.
        return {"_content": content} | structure
    return [*parts, structure]


def structure_of(result: types.CallToolResult, output_schema: JsonObject) -> Any:
    """The structured content alone, which always has the same shape, as a program needs."""
    structure = result.structured_content
    if _is_wrapper(output_schema) and isinstance(structure, dict):
        return structure.get("result", structure)
    return structure


def schema_of_structure(output_schema: JsonObject) -> JsonObject:
    """The schema of what `structure_of` gives."""
    if not _is_wrapper(output_schema):
        return output_schema
    definitions = {key: output_schema[key] for key in ("$defs", "definitions") if key in output_schema}
    inner: JsonObject = output_schema["properties"]["result"]
    return inner | definitions


def _is_wrapper(schema: JsonObject) -> bool:
    """Python servers wrap what is not an object as {"result": ...}."""
    listed = schema.get("properties")
    return isinstance(listed, dict) and list(listed) == ["result"] and isinstance(listed["result"], dict)


def error_text(result: types.CallToolResult) -> str:
    """The message of a result that has `isError` set. It is never empty."""
    value = value_of(result)
    text = value if isinstance(value, str) else to_json(value, fallback=repr).decode()
    return text or "The tool failed, and gave no reason."


def _joined(parts: list[str | Image]) -> Any:
    """One text if there are only texts, the image if it is alone, and otherwise the list."""
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) == len(parts):
        return "\n".join(texts)
    if len(parts) == 1:
        return parts[0]
    return parts


def _says_the_same(structure: Any, parts: list[str | Image]) -> bool:
    """Whether the parts are only the structure again: its items one by one, or all of it as JSON."""
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) < len(parts):
        return False
    values = [_parsed(text) for text in texts]
    return structure in (texts, values) or [structure] == values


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


def _repeats_media(structure: Any, result: types.CallToolResult) -> bool:
    """Whether the structure repeats the first image or file, as base64 that no model can read."""
    for block in result.content:
        source = getattr(block, "resource", block)
        encoded = getattr(source, "data", None) or getattr(source, "blob", None)
        if encoded:
            return to_json(encoded) in to_json(structure)
    return False


def _parsed(text: str) -> Any:
    try:
        return from_json(text)
    except ValueError:
        return text
