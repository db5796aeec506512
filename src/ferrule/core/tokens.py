"""Estimates of size in tokens. No tokenizer is needed, since the provider's own counts correct them."""

import json
from collections.abc import Iterable
from functools import lru_cache

from ferrule.core.records import Definition, Reply, Setup
from ferrule.core.request import Message, ToolResults

_PER_IMAGE = 1600  # about the most that providers charge, after scaling it down
IMAGE_CHARS = 4 * _PER_IMAGE  # the text that takes as much room
_PER_ITEM = 32  # the frame around a message, call, result or definition


def estimate_tokens(text: str) -> int:
    """Four ASCII characters to a token; for other text, three bytes."""
    if text.isascii():
        return (len(text) + 3) // 4
    return (len(text.encode(errors="replace")) + 2) // 3


def definition_tokens(definitions: Iterable[Definition]) -> int:
    """The size of these tools' definitions in a request."""
    texts = (f"{each.name}{each.description}{json.dumps(each.schema)}" for each in definitions)
    return sum(estimate_tokens(text) + _PER_ITEM // 2 for text in texts)


@lru_cache(maxsize=32)
def setup_tokens(setup: Setup) -> int:
    """The size of what opens every request."""
    fixed = setup.system
    if setup.output_schema:
        fixed += json.dumps(setup.output_schema)
    return estimate_tokens(fixed) + definition_tokens(setup.tools)


def message_tokens(message: Message) -> int:
    """The size of one message in a request."""
    total = 0
    if isinstance(message, ToolResults):
        for result in message.results:
            total += estimate_tokens(result.text) + _PER_IMAGE * len(result.images) + _PER_ITEM
        return total
    if isinstance(message, Reply):
        for call in message.calls:
            total += estimate_tokens(call.arguments) + _PER_ITEM
        total += estimate_tokens(message.text)
        if message.native:  # it repeats the text and the calls, and may add reasoning
            total = max(total, estimate_tokens(str(message.native)))
    else:
        for part in message.parts:
            total += estimate_tokens(part) if isinstance(part, str) else _PER_IMAGE
    return total + _PER_ITEM // 2
