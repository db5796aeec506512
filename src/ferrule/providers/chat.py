"""OpenAI Chat Completions, and the many servers that speak it more or less.

Those servers differ most in how they stream a call, so much of the decoder is about telling which call a
fragment belongs to.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, ClassVar

from ferrule.core.content import Image
from ferrule.core.records import Call, Definition, JsonObject, Setup, ToolChoice, Usage
from ferrule.core.request import ToolResult
from ferrule.providers.decoder import Decoder, Reaction, read_call, read_count
from ferrule.providers.encoding import Codec
from ferrule.providers.failures import RequestError, from_body
from ferrule.providers.rendering import (
    data_url,
    images_of,
    object_text,
    result_text,
    system_with_schema,
)
from ferrule.providers.schemas import Dialect, strictest

_OPENAI_MODEL = r"(ft:)?(gpt-\d|o\d)"
_NO_TOOLS_WHILE_REASONING = r"gpt-(5\.[46]|6)"
_ALWAYS_REASONING = r"astra|gpt-6\.[12]-sol"
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_REASONING_TEXT_FIELDS = {"reasoning.text": "text", "reasoning.summary": "summary"}  # by type of detail


@dataclass(slots=True)
class _PartialCall:
    """A call whose fragments are still arriving."""

    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Any = None  # its `extra_content`, where Gemini puts a signature

    def whole_arguments(self) -> str | None:
        """The arguments so far, if they are a whole JSON object."""
        if not self.arguments or not self.arguments[-1].rstrip().endswith("}"):
            return None
        text = "".join(self.arguments)
        return text if object_text(text) == text else None

    def is_followed_by(self, fragment: Call) -> bool:
        """Whether a fragment under the same index opens another call."""
        if not (fragment.name and self.name):
            return False
        if fragment.id and self.id and fragment.id != self.id:
            return True
        if fragment.name != self.name:
            return bool(self.arguments)
        return fragment.arguments.startswith("{") and self.whole_arguments() is not None

    def add(self, fragment: Call) -> None:
        """Take the call's next fragment."""
        self.id = self.id or fragment.id
        if fragment.name != self.name:
            self.name += fragment.name
        if fragment.arguments:
            if self.arguments == ["{}"] and fragment.arguments.startswith("{"):  # it was only a placeholder
                self.arguments.clear()
            self.arguments.append(fragment.arguments)


class ChatDecoder(Decoder):
    """Reads the first choice of a reply."""

    REACTIONS: ClassVar[Mapping[str, Reaction]] = {
        "stop": "finished",
        "tool_calls": "finished",
        "function_call": "finished",
        "eos": "finished",
        "eos_token": "finished",
        "stop_sequence": "finished",
        "length": "truncated",
        "model_length": "truncated",
        "content_filter": "refused",
        "refusal": "refused",
        "insufficient_system_resource": "retry",
    }

    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._calls: list[_PartialCall] = []
        self._by_index: dict[Any, _PartialCall] = {}
        self._by_index_and_id: dict[tuple[Any, str], _PartialCall] = {}
        self._texts: dict[str, list[str]] = {}  # reasoning and refusal, by field
        self._details: list[JsonObject] = []
        self._extra: Any = None
        self._has_choice = False

    def take_body(self, body: JsonObject) -> None:
        choice = body["choices"][0]
        message = dict(choice["message"])
        for raw in message.pop("tool_calls", None) or ():
            call = _read_fragment(raw)
            self._calls.append(
                _PartialCall(call.id, call.name, [call.arguments], extra=raw.get("extra_content"))
            )
        self.take_event({**body, "choices": [{**choice, "delta": message}]})
        self.end_of_events()

    def take_event(self, event: JsonObject) -> None:
        if usage := event.get("usage"):
            self.token_counts = usage
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            self._has_choice = True
            delta = choice.get("delta")
            if not delta and not self.pieces and not self._calls:
                delta = choice.get("message")  # a gateway that cannot stream sends its whole reply
            if delta:
                text = delta.get("content")
                if text:
                    self.pieces.append(text if isinstance(text, str) else _text_of(text))
                if not text or len(delta) > 1:  # most deltas are only text
                    self._take_other_fields(delta)
            if reason := choice.get("finish_reason"):
                if choice.get("error"):
                    raise from_body(choice)
                if self.REACTIONS.get(self.reason, "finished") == "finished":  # a later "stop" undoes no cut
                    self.reason = reason

    def end_of_events(self) -> None:
        self.done = True
        if self._has_choice:
            self.reason = self.reason or "stop"

    def _take_other_fields(self, delta: JsonObject) -> None:
        for key, value in delta.items():
            if not value:
                continue
            if key == "tool_calls":
                for fragment in value:
                    self._take_fragment(fragment)
            elif key == "refusal" or key in _REASONING_FIELDS:
                self._texts.setdefault(key, []).append(value)
            elif key == "reasoning_details":
                self._details += value
            elif key == "extra_content":
                self._extra = value
            elif key == "function_call":
                self._take_fragment({"function": value})

    def _take_fragment(self, raw: JsonObject) -> None:
        """Servers omit the index, reuse it, repeat or omit ids and names, and resend whole calls."""
        fragment = _read_fragment(raw)
        index = raw.get("index")
        call = self._find_call(index, fragment)
        if call and fragment.id and (fragment.id, fragment.name) == (call.id, call.name):
            is_resent = fragment.arguments.startswith("{") and fragment.arguments == call.whole_arguments()
            if is_resent:
                return
            if call.arguments == ["{}"]:
                call.add(fragment)
                return
        if call is None or call.is_followed_by(fragment):
            call = _PartialCall()
            self._calls.append(call)
        call.add(fragment)
        call.extra = raw.get("extra_content") or call.extra
        self._by_index[index] = call
        self._by_index_and_id[index, call.id] = call

    def _find_call(self, index: Any, fragment: Call) -> _PartialCall | None:
        """The call that a fragment most likely continues."""
        call = self._by_index.get(index)
        if call and fragment.id and fragment.id != call.id:
            return self._by_index_and_id.get((index, fragment.id), call)
        if call is None and self._calls and not fragment.id and not fragment.name:
            return self._calls[-1]
        return call

    def reaction(self) -> Reaction:
        if self.reason and "refusal" in self._texts:
            self.reason = "refusal"
            self.detail = "".join(map(str, self._texts["refusal"]))
        if self.reason == "tool_calls" and not self._calls and not self.pieces:  # the server lost them
            self.detail = "it has no call"
            return "retry"
        return super().reaction()

    def usage(self) -> Usage:
        counts = self.token_counts
        input_tokens = read_count(counts, "prompt_tokens")
        # Some servers count reasoning only in the total.
        beyond_input = read_count(counts, "total_tokens") - input_tokens
        cached = read_count(counts, "prompt_tokens_details", "cached_tokens")
        return Usage(
            input_tokens=input_tokens,
            output_tokens=max(read_count(counts, "completion_tokens"), beyond_input),
            cache_read_tokens=cached or read_count(counts, "prompt_cache_hit_tokens"),
            cache_write_tokens=read_count(counts, "prompt_tokens_details", "cache_write_tokens"),
            reasoning_tokens=read_count(counts, "completion_tokens_details", "reasoning_tokens"),
            requests=1,
        )

    def content(self) -> tuple[str, list[Call], JsonObject | None]:
        calls = [Call(call.id, call.name, "".join(call.arguments)) for call in self._calls]
        extras = [call.extra for call in self._calls]
        fields: JsonObject = {}
        for key in _REASONING_FIELDS:
            if key in self._texts:
                fields[key] = "".join(self._texts[key])
        if self._details:
            fields["reasoning_details"] = _joined_reasoning(self._details)
        if self._extra:
            fields["extra_content"] = self._extra
        native: JsonObject = {"fields": fields} if fields else {}
        if any(extras):
            native["extras"] = extras
        return "".join(self.pieces), calls, native or None


def _read_fragment(fragment: JsonObject) -> Call:
    function = fragment.get("function") or {}
    return read_call(fragment.get("id"), function.get("name"), function.get("arguments"))


def _text_of(parts: list[JsonObject]) -> str:
    return "".join(part["text"] for part in parts if part.get("type") == "text")


def _joined_reasoning(details: list[JsonObject]) -> list[JsonObject]:
    """Put OpenRouter's streamed reasoning back into the blocks that were signed."""
    blocks: list[JsonObject] = []
    for (kind, _), run in groupby(details, lambda detail: (detail.get("type"), detail.get("index"))):
        text_field = _REASONING_TEXT_FIELDS.get(kind or "")
        parts = list(run)
        signed = [part for part in parts if part.get("signature")]
        if text_field is None or len(signed) > 1:
            blocks += parts
            continue
        block = dict(parts[0])
        for part in parts:
            block |= {name: value for name, value in part.items() if value}
        block[text_field] = "".join(part.get(text_field) or "" for part in parts)
        blocks.append(block)
    return blocks


class ChatCodec(Codec):
    """Writes requests, with only what the service is known to take."""

    MESSAGES = "messages"
    DECODER = ChatDecoder

    def path(self, stream: bool) -> str:
        return "/chat/completions"

    def opening(self, setup: Setup, stream: bool, loose: bool) -> JsonObject:
        service = self.service
        options = self.options
        if loose or self._is_unknown_server():
            strict, mode = None, "none"
        else:
            strict, mode = service.strict, service.output_format
        response_format = None
        if setup.output_schema and (mode == "native" or (mode == "alone" and not setup.tools)):
            response_format = self._format(setup.output_schema, strict)
        system = setup.system if mode == "native" else system_with_schema(setup)
        return {
            "model": options.model,
            "stream": stream or None,
            "stream_options": {"include_usage": True} if stream else None,
            service.max_tokens_field: options.max_output_tokens,
            "reasoning_effort": self._effort(setup),
            "response_format": response_format,
            "tools": [self._tool(tool, strict) for tool in setup.tools] or None,
            "messages": [{"role": "system", "content": system}] if system else [],
        }

    def _is_unknown_server(self) -> bool:
        """Behind another URL and another vendor's model name, nothing is known of the server."""
        if self.service.output_format != "native" or not self.options.elsewhere:
            return False
        return not re.match(_OPENAI_MODEL, self.options.model)

    def _tool(self, tool: Definition, strict: Dialect | None) -> JsonObject:
        schema, is_strict = strictest(tool.schema, self.service.loose, strict)
        function: JsonObject = {"name": tool.name, "description": tool.description, "parameters": schema}
        if strict:
            function["strict"] = is_strict
        return {"type": "function", "function": function}

    def _format(self, schema: JsonObject, strict: Dialect | None) -> JsonObject:
        sent, is_strict = strictest(schema, self.service.loose, strict, answer=True)
        return {"type": "json_schema", "json_schema": {"name": "answer", "schema": sent, "strict": is_strict}}

    def _effort(self, setup: Setup) -> str | None:
        model = self.options.model
        effort = self.options.reasoning_effort
        if not setup.tools or not re.match(_NO_TOOLS_WHILE_REASONING, model):
            return effort
        if effort in (None, "none") and not re.search(_ALWAYS_REASONING, model):
            return "none"
        if self.options.elsewhere:
            return effort
        raise RequestError(f"Chat Completions takes no tools while this model reasons; use 'openai:{model}'")

    def can_force(self, setup: Setup) -> bool:
        return self.service.tool_choice in ("full", "string")

    def choice(self, opening: JsonObject, choice: ToolChoice, only_tool: str | None) -> JsonObject:
        if choice == "auto":
            return {}
        if self.service.tool_choice == "ignored":
            return {"tools": None}
        if only_tool is None:
            return {"tool_choice": choice}
        if self.service.tool_choice == "string":
            tools = [tool for tool in opening["tools"] if tool["function"]["name"] == only_tool]
            return {"tool_choice": choice, "tools": tools}
        return {"tool_choice": {"type": "function", "function": {"name": only_tool}}}

    def user(self, parts: Sequence[str | Image]) -> list[JsonObject]:
        texts = [part for part in parts if isinstance(part, str)]
        if len(texts) == len(parts):  # not every server takes a list
            return [{"role": "user", "content": "\n\n".join(texts)}]
        return [{"role": "user", "content": [_part(part) for part in parts]}]

    def assistant(self, text: str, calls: list[Call], native: JsonObject) -> list[JsonObject]:
        content = None if calls and not text else text
        message: JsonObject = {"role": "assistant", "content": content}
        if self.service.needs_reasoning:
            message["reasoning_content"] = ""
        message.update(native.get("fields", ()))
        if calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for call in calls
            ]
        if "extras" in native:
            for sent, extra in zip(message.get("tool_calls", ()), native["extras"], strict=False):
                if extra:
                    sent["extra_content"] = extra
        return [message]

    def results(self, results: list[ToolResult]) -> list[JsonObject]:
        messages = [{"role": "tool", "tool_call_id": r.call.id, "content": result_text(r)} for r in results]
        images = images_of(results)
        if images:
            messages += self.user(images)
        return messages


def _part(part: str | Image) -> JsonObject:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": data_url(part)}}


CODEC = ChatCodec
