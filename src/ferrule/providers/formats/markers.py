"""Keeps chat-template markers in a conversation from being read as control tokens.

A server renders the template and then tokenizes the whole, so `<|im_end|>` in a tool's result would end
the turn. A zero-width space after the first character leaves it readable, and only text.
"""

import json
import re
from collections.abc import Callable, Container, Hashable
from dataclasses import replace

from ferrule.core.records import Definition, Reply, Setup
from ferrule.core.request import Message, Request, ToolResults, UserMessage

_KNOWN = re.compile(
    r"<(?=/?[|｜]|\w{1,30}\|>|/?(?:function|parameter)[=>]"
    r"|/?(?:s|bos|eos|(?:start|end)_of_turn|think(?:ing)?|tools|tool_(?:calls?|response|result))>)"
    r"|\[(?=/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_(?:CALLS|RESULTS|CONTENT)|CALL_ID|ARGS|THINK)\])"
)
_TAG = re.compile(r"(?=(<[^<>\n]{1,60}>|\[[^\[\]\n]{1,60}\])).")
_SPACE = "\u200b"
_SPACE_IN_JSON = re.compile(r"(?P<bracket>[<\[])(?:\u200b|\\u200[bB])")
_JSON_ESCAPE = re.compile(r'\\u[0-9a-fA-F]{4}|\\["\\/bfnrt]')
_LONGEST_IN_JSON = 6 * 61  # the rest of the longest tag, with every character escaped


def escape(text: str, special: Container[str] = ()) -> str:
    """Break the markers of the known families, and the `special` tokens of one vocabulary."""

    def escape_special(tag: re.Match[str]) -> str:
        return tag[0] + _SPACE if tag[1] in special else tag[0]

    if special:
        text = _TAG.sub(escape_special, text)
    return _KNOWN.sub("\\g<0>" + _SPACE, text)


def unescape_calls(reply: Reply, special: Container[str] = ()) -> Reply:
    """A marker that the model copied into a call reaches the tool as it was first written."""
    calls = [replace(call, arguments=unescape_json(call.arguments, special)) for call in reply.calls]
    return replace(reply, calls=tuple(calls))


def unescape_json(text: str, special: Container[str] = ()) -> str:
    """JSON text with its markers as they were before `escape`.

    A zero-width space goes only from where `escape` puts one. Any other is the model's own, and stays.
    """

    def unescape(match: re.Match[str]) -> str:
        bracket = match["bracket"]
        following = match.string[match.end() : match.end() + _LONGEST_IN_JSON]
        following = _JSON_ESCAPE.sub(lambda escaped: json.loads(f'"{escaped[0]}"'), following)
        is_marker = not following.startswith(_SPACE) and escape(bracket + following, special)[1:2] == _SPACE
        return bracket if is_marker else match[0]

    return _SPACE_IN_JSON.sub(unescape, text)


def escape_definition(tool: Definition, special: Container[str] = ()) -> Definition:
    """The tool with the markers in its description and its schema escaped."""
    schema = json.loads(escape(json.dumps(tool.schema, ensure_ascii=False), special))
    return replace(tool, description=escape(tool.description, special), schema=schema)


def escape_request(request: Request, special: frozenset[str] = frozenset()) -> Request:
    """The request with the markers in all of its texts escaped."""

    def safe(text: str) -> str:
        return escape(text, special)

    def setup(old: Setup) -> Setup:
        tools = tuple(escape_definition(tool, special) for tool in old.tools)
        return replace(old, system=safe(old.system), tools=tools)

    def message(old: Message) -> Message:
        if isinstance(old, UserMessage):
            return replace(old, parts=tuple(safe(p) if isinstance(p, str) else p for p in old.parts))
        if isinstance(old, ToolResults):
            return ToolResults(tuple(replace(r, text=safe(r.text), note=safe(r.note)) for r in old.results))
        calls = tuple(replace(c, name=safe(c.name), arguments=safe(c.arguments)) for c in old.calls)
        return replace(old, text=safe(old.text), calls=calls)

    return map_request(request, special, setup, message)


def map_request(
    request: Request, key: Hashable, setup: Callable[[Setup], Setup], message: Callable[[Message], Message]
) -> Request:
    """A request with each part mapped once per conversation, and a memo of its own."""
    if key not in request.memo:
        request.memo[key] = setup(request.setup), [], {}
    new_setup, messages, memo = request.memo[key]
    messages += map(message, request.messages[len(messages) :])
    return replace(request, setup=new_setup, messages=messages, memo=memo)
