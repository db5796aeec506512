"""Checks request bodies against the vendor SDKs' own types.

pydantic would let unknown keys through and never look inside an Iterable, so TypedDicts are walked here.
"""

import collections.abc
import types
import typing
from functools import cache

from typing_extensions import get_type_hints, is_typeddict

# Fields of compatible servers, which OpenAI's types cannot know.
_EXTENSIONS = {"reasoning_content"}


@cache
def _fields(kind):
    marked = get_type_hints(kind, include_extras=True)
    required = {name for name, hint in marked.items() if "Required" in str(typing.get_origin(hint))}
    return get_type_hints(kind), required


def problem(value, kind, at="body"):
    """Why `value` is not a `kind`, or None."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind in (object, typing.Any):
        return None
    if origin in (typing.Union, types.UnionType):
        problems = [problem(value, option, at) for option in arguments]
        return max(problems, key=lambda text: text.index(":")) if all(problems) else None
    if origin is typing.Literal:
        return None if value in arguments else f"{at}: {value!r} is not one of {arguments}"
    if is_typeddict(kind) and isinstance(value, dict):
        hints, required = _fields(kind)
        if wrong := (value.keys() - hints.keys() - _EXTENSIONS) | (required - value.keys()):
            return f"{at}: {sorted(wrong)} unknown or missing in {kind.__name__}"
        inner = [(item, hints[key], f"{at}.{key}") for key, item in value.items() if key in hints]
    elif origin is dict and isinstance(value, dict):
        inner = [(item, arguments[1], f"{at}.{key}") for key, item in value.items()]
    elif origin and origin is not dict and isinstance(value, list):
        assert issubclass(origin, collections.abc.Iterable)
        inner = [(item, arguments[0], f"{at}[{index}]") for index, item in enumerate(value)]
    else:
        return None if type(value) is kind else f"{at}: {value!r} is not {kind}"
    return next(filter(None, (problem(*entry) for entry in inner)), None)


def validate(prefix, body):
    if prefix == "gemini":
        return _validate_gemini(body)
    if prefix == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParams as Params
    elif prefix == "openai":
        from openai.types.responses.response_create_params import ResponseCreateParams as Params
    else:
        from openai.types.chat.completion_create_params import CompletionCreateParams as Params
    found = problem(body, Params)
    assert not found, found
    return None


def _validate_gemini(body):
    from google.genai import types as gemini
    from pydantic import TypeAdapter
    from pydantic_core import to_json

    kinds = {
        "contents": list[gemini.Content],
        "systemInstruction": gemini.Content,
        "tools": list[gemini.Tool],
        "toolConfig": gemini.ToolConfig,
        "generationConfig": gemini.GenerationConfig,
        "continuationToken": bytes,
    }
    for key, value in body.items():
        TypeAdapter(kinds[key]).validate_json(to_json(value))
