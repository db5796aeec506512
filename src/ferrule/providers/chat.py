"""OpenAI Chat Completions, and the many servers that speak it more or less."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, ClassVar

from ferrule.core.content import Image
from ferrule.core.records import Call, Definition, JsonObject, Setup, ToolChoice, Usage
from ferrule.core.request import ToolResult
from ferrule.providers import schemas
from ferrule.providers.codec import Codec, data_url, flagged, images_of, object_text, system_with_schema
from ferrule.providers.decoder import Decoder, Reaction, count, read_call
from ferrule.providers.failures import RequestError, from_body

_OPENAI_MODEL = r"(ft:)?(gpt-\d|o\d)"
_NO_TOOLS_WHILE_REASONING = r"gpt-(5\.[46]|6)"
_ALWAYS_REASONING = r"astra|gpt-6\.[12]-sol"
_REASONING_FIELDS = ("reasoning_content", "reasoning")


@dataclass(slots=True)
class _Draft:
    """A call whose fragments are still arriving."""

    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Any = None

    def whole_arguments(self) -> str | None:
        if not self.arguments or not self.arguments[-1].rstrip().endswith("}"):
            return None
        text = "".join(self.arguments)
        return text if object_text(text) == text else None

    def is_followed_by(self, piece: Call) -> bool:
        """Whether a fragment under the same index opens another call."""
        if not (piece.name and self.name):
            return False
        if piece.id and self.id and piece.id != self.id:
            return True
        if piece.name != self.name:
            return bool(self.arguments)
        return piece.arguments.startswith("{") and self.whole_arguments() is not None

    def add(self, piece: Call) -> None:
        self.id = self.id or piece.id
        if piece.name != self.name:
            self.name += piece.name
        if piece.arguments:
            if self.arguments == ["{}"] and piece.arguments.startswith("{"):  # it was only a placeholder
                self.arguments.clear()
            self.arguments.append(piece.arguments)


class ChatDecoder(Decoder):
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
        self._drafts: list[_Draft] = []
        self._by_index: dict[Any, _Draft] = {}
        self._texts: dict[str, list[str]] = {}  # reasoning and refusal, by field
        self._details: list[JsonObject] = []
        self._extra: Any = None
        self._begun = False

    def whole(self, body: JsonObject) -> None:
        choice = body["choices"][0]
        message = dict(choice["message"])
        for call in message.pop("tool_calls", None) or ():
            piece = _piece(call)
            self._drafts.append(_Draft(piece.id, piece.name, [piece.arguments], call.get("extra_content")))
        self.event({**body, "choices": [{**choice, "delta": message}]})
        self.end_of_events()

    def event(self, event: JsonObject) -> None:
        if usage := event.get("usage"):
            self.counts = usage
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            # A gateway that cannot stream may send its whole reply as one event.
            delta = choice.get("delta") or (not self.pieces and not self._drafts and choice.get("message"))
            self._begun = True
            if delta:
                text = delta.get("content")
                if text:
                    self.pieces.append(text if type(text) is str else _text_of(text))
                if len(delta) > 1 or text is None:
                    self._take_rest(delta)
            if reason := choice.get("finish_reason"):
                if choice.get("error"):
                    raise from_body(choice)
                if self.REACTIONS.get(self.reason, "finished") == "finished":  # a later "stop" undoes no cut
                    self.reason = reason

    def end_of_events(self) -> None:
        self.done = True
        if self._begun:
            self.reason = self.reason or "stop"

    def _take_rest(self, delta: JsonObject) -> None:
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

    def _take_fragment(self, fragment: JsonObject) -> None:
        """Servers omit the index, reuse it, repeat or omit ids and names, and resend whole calls."""
        piece, index = _piece(fragment), fragment.get("index")
        draft = self._by_index.get(index)
        if piece.id and draft and draft.id != piece.id:
            draft = self._by_index.get((index, piece.id), draft)
        if draft is None and self._drafts and not (piece.id or piece.name):
            draft = self._drafts[-1]
        if draft and piece.id and (piece.id, piece.name) == (draft.id, draft.name):
            resent = piece.arguments.startswith("{") and piece.arguments == draft.whole_arguments()
            if resent:
                return
            if draft.arguments == ["{}"]:
                draft.add(piece)
                return
        if draft is None or draft.is_followed_by(piece):
            draft = _Draft()
            self._drafts.append(draft)
        draft.add(piece)
        draft.extra = fragment.get("extra_content") or draft.extra
        self._by_index[index] = self._by_index[index, draft.id] = draft

    def reaction(self) -> Reaction:
        if self.reason and "refusal" in self._texts:
            self.reason, self.detail = "refusal", "".join(map(str, self._texts["refusal"]))
        if self.reason == "tool_calls" and not self._drafts and not self.pieces:  # the server lost them
            self.detail = "it holds no call"
            return "retry"
        return super().reaction()

    def usage(self) -> Usage:
        counts = self.counts
        sent = count(counts, "prompt_tokens")
        return Usage(
            sent,
            # Some servers count reasoning only in the total.
            max(count(counts, "completion_tokens"), count(counts, "total_tokens") - sent),
            count(counts, "prompt_tokens_details", "cached_tokens")
            or count(counts, "prompt_cache_hit_tokens"),
            count(counts, "prompt_tokens_details", "cache_write_tokens"),
            count(counts, "completion_tokens_details", "reasoning_tokens"),
            1,
        )

    def content(self) -> tuple[str, list[Call], JsonObject | None]:
        calls, extras = [], []
        fields: JsonObject = {}
        for draft in self._drafts:
            calls.append(Call(draft.id, draft.name, "".join(draft.arguments)))
            extras.append(draft.extra)
        for key in _REASONING_FIELDS:
            if key in self._texts:
                fields[key] = "".join(self._texts[key])
        if self._details:
            fields["reasoning_details"] = _joined(self._details)
        if self._extra:
            fields["extra_content"] = self._extra
        native: JsonObject = {"fields": fields} if fields else {}
        if any(extras):
            native["extras"] = extras
        return "".join(self.pieces), calls, native or None


def _piece(fragment: JsonObject) -> Call:
    function = fragment.get("function") or {}
    return read_call(fragment.get("id"), function.get("name"), function.get("arguments"))


def _text_of(parts: list[JsonObject]) -> str:
    return "".join(part["text"] for part in parts if part.get("type") == "text")


def _joined(details: list[JsonObject]) -> list[JsonObject]:
    """Put OpenRouter's streamed reasoning back into the blocks that were signed."""
    blocks: list[JsonObject] = []
    for (kind, _), run in groupby(details, lambda detail: (detail.get("type"), detail.get("index"))):
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(kind or "")
        pieces = list(run)
        if key is None or sum(bool(piece.get("signature")) for piece in pieces) > 1:
            blocks += pieces
        else:
            filled = {name: value for piece in pieces for name, value in piece.items() if value}
            blocks.append(pieces[0] | filled | {key: "".join(piece.get(key) or "" for piece in pieces)})
    return blocks


class ChatCodec(Codec):
    MESSAGES = "messages"
    DECODER = ChatDecoder

    def path(self, stream: bool) -> str:
        return "/chat/completions"

    def opening(self, setup: Setup, stream: bool, loose: bool) -> JsonObject:
        service, settings = self.service, self.settings
        # Behind another URL and another vendor's model name, nothing is known of the server.
        unknown = service.output_format == "native" and settings.elsewhere
        unknown = unknown and not re.match(_OPENAI_MODEL, settings.model)
        strict = None if loose or unknown else service.strict
        mode = "none" if loose or unknown else service.output_format
        formatted = setup.output_schema and (mode == "native" or (mode == "alone" and not setup.tools))
        system = setup.system if mode == "native" else system_with_schema(setup)
        return {
            "model": settings.model,
            "stream": stream or None,
            "stream_options": {"include_usage": True} if stream else None,
            service.max_tokens_field: settings.max_output_tokens,
            "reasoning_effort": self._effort(setup),
            "response_format": self._format(setup.output_schema or {}, strict) if formatted else None,
            "tools": [self._tool(tool, strict) for tool in setup.tools] or None,
            "messages": [{"role": "system", "content": system}] if system else [],
        }

    def _tool(self, tool: Definition, strict: schemas.Dialect | None) -> JsonObject:
        schema, is_strict = schemas.strictest(tool.schema, self.service.loose, strict)
        function: JsonObject = {"name": tool.name, "description": tool.description, "parameters": schema}
        return {"type": "function", "function": function | ({"strict": is_strict} if strict else {})}

    def _format(self, schema: JsonObject, strict: schemas.Dialect | None) -> JsonObject:
        sent, is_strict = schemas.strictest(schema, self.service.loose, strict, answer=True)
        return {"type": "json_schema", "json_schema": {"name": "answer", "schema": sent, "strict": is_strict}}

    def _effort(self, setup: Setup) -> str | None:
        model, effort = self.settings.model, self.settings.reasoning_effort
        if not setup.tools or not re.match(_NO_TOOLS_WHILE_REASONING, model):
            return effort
        if effort in (None, "none") and not re.search(_ALWAYS_REASONING, model):
            return "none"
        if self.settings.elsewhere:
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
        content = [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "image_url", "image_url": {"url": data_url(part)}}
            for part in parts
        ]
        return [{"role": "user", "content": content}]

    def assistant(self, text: str, calls: list[Call], native: JsonObject) -> list[JsonObject]:
        message: JsonObject = {"role": "assistant", "content": text or (None if calls else "")}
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
        messages = [{"role": "tool", "tool_call_id": r.call.id, "content": flagged(r)} for r in results]
        images = images_of(results)
        return messages + self.user(images) if images else messages


CODEC = ChatCodec
