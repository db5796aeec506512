"""Text that stands in for what a protocol has no field for, such as an error flag or an answer format."""

from collections.abc import Iterable

from pydantic_core import from_json, to_json

from ferrule.core.content import Image
from ferrule.core.records import Setup
from ferrule.core.request import ToolResult


def object_text(text: str) -> str:
    """`text` if it is a JSON object, else an empty one: servers refuse a history with anything else in it."""
    try:
        value = from_json(text, allow_inf_nan=False)
    except ValueError:
        return "{}"
    return text if isinstance(value, dict) else "{}"


def is_blank(part: str | Image) -> bool:
    """Whether the part is text with nothing but white space."""
    return isinstance(part, str) and (not part or part.isspace())


def image_placeholder(image: Image) -> str:
    """The note that a model reads in place of an image that it cannot take."""
    return f"[An image ({image.media_type}) is left out: this model cannot take it.]"


def data_url(image: Image) -> str:
    """The image as a `data:` URL."""
    return f"data:{image.media_type};base64,{image.base64}"


def result_text(result: ToolResult) -> str:
    """A result's text, for protocols that have no error flag."""
    text = result.content
    if result.is_error and not text.startswith("Error"):
        return f"Error: {text}"
    return text


def images_of(results: Iterable[ToolResult]) -> list[str | Image]:
    """The results' images as the parts of a user turn, for protocols whose results can only be text."""
    parts: list[str | Image] = []
    for result in results:
        if result.images:
            parts.append(f"Call {result.call.id} to {result.call.name} returned this data:")
            parts += result.images
    return parts


def system_with_schema(setup: Setup) -> str:
    """The system text, which asks in words for the answer format that the service cannot enforce."""
    if setup.output_schema is None:
        return setup.system
    schema = to_json(setup.output_schema).decode()
    ask = f"Give your final answer as one JSON object, with no other text, that fits this schema:\n{schema}"
    return f"{setup.system}\n\n{ask}".lstrip()
