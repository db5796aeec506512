"""Unwraps a call made through the dispatcher, so that all that follows sees a call to the real tool."""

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
    return any(tool.builtin and tool.name == DISPATCHER for tool in setup.tools)


def unwrapped(call: Call) -> Call:
    """A malformed one stays a call to the dispatcher, and fails its validation."""
    try:
        whole = json.loads(call.arguments)
        if not isinstance(whole, dict) or not isinstance(whole.get("name"), str):
            return call
        # The arguments' own text is cut out: encoding them again would round numbers and hide repeated keys.
        texts, end = [], 0
        for _ in range(2 * len(whole)):
            gap = _SEPARATORS.match(call.arguments, end)
            start = gap.end() if gap else end
            end = _DECODER.raw_decode(call.arguments, start)[1]
            texts.append(call.arguments[start:end])
    except (ValueError, RecursionError):
        return call
    members = dict(zip(map(json.loads, texts[::2]), texts[1::2], strict=True))
    if members.keys() - {"name", "arguments"} or call.arguments[end:].strip() != "}":
        return call
    return Call(call.id, whole["name"].encode(errors="replace").decode(), members.get("arguments", ""))
