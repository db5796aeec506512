"""Unwraps a call made through the dispatcher, so that all that follows sees a call to the real tool.

With tool search on, a model calls a tool that it has found through the fixed tool `call_tool`.
"""

import json
import re
from functools import lru_cache

from ferrule.core.records import Call, Setup

SEARCH = "search_tools"
DISPATCHER = "call_tool"

_SEPARATORS = re.compile(r"\s*[{,:]\s*")
_DECODER = json.JSONDecoder()


@lru_cache(maxsize=32)
def searches(setup: Setup) -> bool:
    """Whether the model is offered tool search."""
    return any(tool.builtin and tool.name == DISPATCHER for tool in setup.tools)


def real_call(call: Call, setup: Setup) -> Call:
    """The call that the model meant: this one, unless it goes through the dispatcher."""
    if call.name == DISPATCHER and searches(setup):
        return unwrapped(call)
    return call


def unwrapped(call: Call) -> Call:
    """The call inside a call to the dispatcher. A malformed one stays as it is, and fails validation."""
    try:
        members = _member_texts(call.arguments)
        name = json.loads(members.get("name", "null"))
    except (ValueError, RecursionError):
        return call
    if not isinstance(name, str) or members.keys() - {"name", "arguments"}:
        return call
    return Call(call.id, name.encode(errors="replace").decode(), members.get("arguments", ""))


def _member_texts(text: str) -> dict[str, str]:
    """The text of each of an object's values. Encoding anew would round numbers and hide repeated keys."""
    whole = json.loads(text)
    if not isinstance(whole, dict):
        raise ValueError("not an object")
    pieces, end = [], 0
    for _ in range(2 * len(whole)):
        gap = _SEPARATORS.match(text, end)
        start = gap.end() if gap else end
        _, end = _DECODER.raw_decode(text, start)
        pieces.append(text[start:end])
    if text[end:].strip() != "}":
        raise ValueError("a key is repeated")
    keys, values = pieces[::2], pieces[1::2]
    return {json.loads(key): value for key, value in zip(keys, values, strict=True)}
