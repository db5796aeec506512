"""Anthropic Messages."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from pydantic_core import from_json, to_json

from ferrule.core.content import Image
from ferrule.core.records import Call, Definition, JsonObject, Setup, ToolChoice, Usage
from ferrule.core.request import ToolResult
from ferrule.json_schema import children, resolve
from ferrule.providers.decoder import Decoder, Reaction, read_call, read_count
from ferrule.providers.encoding import Codec, ModelOptions
from ferrule.providers.loading import Loader, names_of
from ferrule.providers.rendering import (
    is_blank,
    object_text,
    system_with_schema,
)
from ferrule.providers.schemas import MAX_NODES, VALUE_KEYWORDS, Dialect, adapt

_DEFAULT_MAX_TOKENS = 16_384
_MAX_UNSTREAMED_TOKENS = 21_333  # a longer reply may outlast an idle connection
_MAX_CACHED_TOOLS = 20_000  # deferred tools whose encoding is kept
_CACHE_MARK = {"type": "ephemeral"}
_DELTAS = {  # the field of the delta, and of the block that it adds to
    "text_delta": ("text", "text"),
    "input_json_delta": ("partial_json", "input"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("signature", "signature"),
    "compaction_delta": ("content", "content"),
}
_BARE_CALL = {"type": "tool_use"}


class _StrictBudget(NamedTuple):
    """How much more a request may ask of strict mode. The defaults are the service's limits."""

    schemas: int = 20
    optional_properties: int = 24
    unions: int = 16

    def spend(self, schema: JsonObject) -> "_StrictBudget | None":
        """What is left after this schema, or None if it does not fit. A definition counts at each use."""
        optional_properties = self.optional_properties
        unions = self.unions
        pending = [schema]
        for _ in range(MAX_NODES):
            if not pending:
                left = _StrictBudget(self.schemas - 1, optional_properties, unions)
                return left if min(left) >= 0 else None
            node = pending.pop()
            optional_properties -= len(node.get("properties", {}).keys() - node.get("required", ()))
            if "anyOf" in node or isinstance(node.get("type"), list):
                unions -= 1
            pending += children(node, VALUE_KEYWORDS)
            if "$ref" in node:
                pending.append(resolve(schema, node["$ref"]))
        return None


@dataclass(slots=True)
class _PartialBlock:
    """A content block whose deltas are still arriving."""

    block: JsonObject
    deltas: dict[str, list[str]] = field(default_factory=dict)  # by the field that they add to

    def finish(self) -> JsonObject:
        block = self.block
        for key, pieces in self.deltas.items():
            text = "".join(pieces)
            if key != "input":
                block[key] = (block.get(key) or "") + text
            elif block["type"] == "tool_use":
                block[key] = text  # kept raw, so that a broken call is seen to be broken
            else:
                block[key] = from_json(object_text(text))
        return block


class AnthropicDecoder(Decoder):
    """Reads a reply's content blocks, over all the responses that continue it."""

    REACTIONS: ClassVar[Mapping[str, Reaction]] = {
        "end_turn": "finished",
        "stop_sequence": "finished",
        "tool_use": "finished",
        "max_tokens": "truncated",
        "model_context_window_exceeded": "truncated",
        "refusal": "refused",
        "pause_turn": "continue",
        "compaction": "continue",
        "schema_enforcement_failed": "retry",
    }

    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._blocks: list[JsonObject] = []

    def restart(self) -> None:
        super().restart()
        self._partial: list[_PartialBlock] = []
        self._by_index: dict[Any, _PartialBlock] = {}
        self._stop_fields: JsonObject = {}

    def take_body(self, body: JsonObject) -> None:
        for index, block in enumerate(body["content"]):
            self._start(index, block)
        self._take_usage(body)
        self._stop_fields = body
        self._stop()

    def take_event(self, event: JsonObject) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._take_delta(self._by_index[event["index"]], event["delta"])
        elif kind == "content_block_start":
            self._start(event["index"], event["content_block"])
        elif kind == "message_start":
            self._take_usage(event["message"])
        elif kind == "message_delta":
            self._take_usage(event)
            self._stop_fields |= {key: value for key, value in event["delta"].items() if value}
        elif kind == "message_stop":
            self._stop()

    def _take_delta(self, partial: _PartialBlock, delta: JsonObject) -> None:
        if delta["type"] in _DELTAS:
            delta_field, block_field = _DELTAS[delta["type"]]
            if piece := delta.get(delta_field):
                partial.deltas.setdefault(block_field, []).append(piece)
                if block_field == "text":
                    self.pieces.append(piece)
        elif delta["type"] == "citations_delta":
            citations = partial.block.get("citations") or []
            partial.block["citations"] = [*citations, delta["citation"]]

    def _start(self, index: Any, block: JsonObject) -> None:
        """Blocks are kept in the order of arrival. The index is only a label, whatever its value."""
        partial = _PartialBlock(block)
        self._partial.append(partial)
        self._by_index[index] = partial
        if block["type"] == "text" and block["text"] != "":
            self.pieces.append(block["text"])

    def _take_usage(self, container: JsonObject) -> None:
        self.token_counts |= {key: value for key, value in (container.get("usage") or {}).items() if value}

    def _stop(self) -> None:
        self._blocks += [partial.finish() for partial in self._partial]
        self.done = True
        self.reason = self._stop_fields.get("stop_reason") or ""
        details = self._stop_fields.get("stop_details") or {}
        self.detail = ": ".join(filter(None, (details.get("category"), details.get("explanation"))))

    def continuation(self) -> tuple[list[JsonObject], JsonObject]:
        blocks = []
        for block in filter(_is_sendable, self._blocks):
            if block["type"] == "tool_use":
                block = block | {"input": from_json(object_text(_call(block).arguments))}
            blocks.append(block)
        messages = [{"role": "assistant", "content": blocks}] if blocks else []
        return messages, {}

    def usage(self) -> Usage:
        counts = self.token_counts
        read = read_count(counts, "cache_read_input_tokens")
        written = read_count(counts, "cache_creation_input_tokens")
        return Usage(
            input_tokens=read_count(counts, "input_tokens") + read + written,
            output_tokens=read_count(counts, "output_tokens"),
            cache_read_tokens=read,
            cache_write_tokens=written,
            reasoning_tokens=read_count(counts, "output_tokens_details", "thinking_tokens"),
            requests=1,
        )

    def content(self) -> tuple[str, list[Call], JsonObject | None]:
        calls = [_call(block) for block in self._blocks if block["type"] == "tool_use"]
        blocks = [_without_call(block) for block in self._blocks if _is_sendable(block)]
        text = "".join(self.pieces)
        if blocks == _plain_blocks(text, len(calls)):
            return text, calls, None
        return text, calls, {"content": blocks}


def _call(block: JsonObject) -> Call:
    return read_call(block.get("id"), block.get("name"), block.get("input"))


def _is_sendable(block: JsonObject) -> bool:
    """The service refuses blank text, and thinking that was cut off before its signature."""
    if block["type"] == "text":
        return not is_blank(block["text"])
    return block["type"] != "thinking" or bool(block.get("signature"))


def _without_call(block: JsonObject) -> JsonObject:
    """The block without its empty fields, and without what is in `Reply.calls`."""
    if block["type"] not in ("text", "tool_use"):
        return block
    kept = {k: v for k, v in block.items() if k not in ("id", "name", "input") and v is not None}
    if kept.get("caller") == {"type": "direct"}:
        del kept["caller"]
    return kept


def _text_blocks(text: str) -> list[JsonObject]:
    return [] if is_blank(text) else [_block(text)]


def _plain_blocks(text: str, call_count: int) -> list[JsonObject]:
    """The blocks for a reply that kept none of its own."""
    return _text_blocks(text) + [_BARE_CALL] * call_count


def _family_and_version(model: str) -> tuple[str, tuple[int, int]]:
    """Such as "sonnet" and (4, 5). A name of another form counts as the oldest version."""
    match = re.search(r"claude-([a-z]+)-(\d+)(?:[-.](\d{1,2})(?!\d))?", model)
    if match is None:
        return "", (0, 0)
    family, major, minor = match.groups()
    return family, (int(major), int(minor or 0))


class AnthropicCodec(Codec):
    """Writes requests, with the prompt cache on and as many strict tools as the service allows."""

    MESSAGES = "messages"
    HEADERS: ClassVar[dict[str, str]] = {"anthropic-version": "2026-10-21"}
    DECODER = AnthropicDecoder

    def __init__(self, options: ModelOptions) -> None:
        super().__init__(options)
        self.origin = "anthropic"  # the service itself drops what this model cannot read
        self._family, self._version = _family_and_version(options.model)
        first_to_bind = (5, 1) if self._family in ("fable", "mythos") else (5, 5)
        self.binds_prefix = self._version >= first_to_bind
        self._max_tokens = options.max_output_tokens or _DEFAULT_MAX_TOKENS
        self.always_streams = self._max_tokens > _MAX_UNSTREAMED_TOKENS
        self._deferred: dict[str, tuple[Definition, bytes]] = {}

    def path(self, stream: bool) -> str:
        return "/messages"

    def opening(self, setup: Setup, stream: bool, loose: bool) -> JsonObject:
        strict = None if loose or self._version < (4, 5) else self.service.strict
        budget = _StrictBudget()
        answer = None
        if strict and setup.output_schema:
            answer, budget = _strict_schema(setup.output_schema, strict, budget, answer=True)
        tools = self._tools(setup, strict, budget)
        system = _text_blocks(setup.system if answer else system_with_schema(setup))
        # One mark for what every conversation shares, and the top-level one for this conversation so far.
        if shared := system or tools:
            shared[-1]["cache_control"] = _CACHE_MARK
        config: JsonObject = {"format": {"type": "json_schema", "schema": answer}} if answer else {}
        if self.options.reasoning_effort not in (None, "none"):
            config["effort"] = self.options.reasoning_effort
        return {
            "model": self.options.model,
            "max_tokens": self._max_tokens,
            "stream": stream or None,
            "cache_control": _CACHE_MARK,
            "thinking": self._thinking(),
            "output_config": config or None,
            "tools": tools or None,
            "system": system or None,
        }

    def _tools(self, setup: Setup, strict: Dialect | None, budget: _StrictBudget) -> list[JsonObject]:
        """Tools are strict, in order, for as long as the request's allowance lasts."""
        tools = []
        for tool in setup.tools:
            schema = None
            if strict and budget.schemas > 0:
                schema, budget = _strict_schema(tool.schema, strict, budget)
            if schema:
                tools.append(_tool(tool, schema) | {"strict": True})
            else:
                tools.append(self._loose_tool(tool))
        return tools

    def _loose_tool(self, tool: Definition) -> JsonObject:
        return _tool(tool, adapt(tool.schema, self.service.loose))

    def deferred(self, setup: Setup) -> bytes:
        return b"".join(map(self._encode_deferred, setup.deferred))

    def _encode_deferred(self, tool: Definition) -> bytes:
        """Each conversation has a setup of its own, but they share the catalogue, so it is encoded once."""
        if tool.name in self._deferred:
            cached_tool, encoded = self._deferred[tool.name]
            if cached_tool is tool or cached_tool == tool:
                return encoded
        if len(self._deferred) >= _MAX_CACHED_TOOLS:
            self._deferred.clear()
        encoded = b"," + to_json(self._loose_tool(tool) | {"defer_loading": True}, inf_nan_mode="null")
        self._deferred[tool.name] = (tool, encoded)
        return encoded

    def loader(self, setup: Setup, loose: bool) -> Loader | None:
        return _References(self, setup) if setup.deferred else None

    def _thinking(self) -> JsonObject | None:
        if self.options.reasoning_effort == "none":
            between = (self._family, self._version) == ("sonnet", (5, 5))
            return {"type": "between_tools" if between else "disabled"}
        off_by_default = (4, 6) <= self._version < (5, 0)
        return {"type": "adaptive"} if self.options.reasoning_effort and off_by_default else None

    def can_force(self, setup: Setup) -> bool:
        thinking = self.options.extra_body.get("thinking") or {}
        if thinking.get("type") == "enabled":
            return False
        return self._family == "haiku" or not self.binds_prefix

    def choice(self, opening: JsonObject, choice: ToolChoice, only_tool: str | None) -> JsonObject:
        if choice == "auto":
            return {}
        if choice == "none":
            return {"tool_choice": {"type": "none"}}
        if only_tool:
            return {"tool_choice": {"type": "tool", "name": only_tool}}
        return {"tool_choice": {"type": "any"}}

    def user(self, parts: Sequence[str | Image]) -> list[JsonObject]:
        return [{"role": "user", "content": [_block(part) for part in parts]}]

    def assistant(self, text: str, calls: list[Call], native: JsonObject) -> list[JsonObject]:
        call_fields = ({"id": c.id, "name": c.name, "input": from_json(c.arguments)} for c in calls)
        blocks = native.get("content") or _plain_blocks(text, len(calls))
        content = [block | next(call_fields) if block["type"] == "tool_use" else block for block in blocks]
        return [{"role": "assistant", "content": content}] if content else []

    def results(self, results: list[ToolResult]) -> list[JsonObject]:
        return [{"role": "user", "content": [_result(result) for result in results]}]


class _References(Loader):
    """A result loads tools by naming them. It may then contain nothing else, and name only declared ones."""

    def __init__(self, codec: AnthropicCodec, setup: Setup) -> None:
        self._codec = codec
        self._setup = setup

    def assistant(self, text: str, calls: list[Call], native: JsonObject) -> list[JsonObject]:
        return self._codec.assistant(text, calls, native)

    def results(self, results: list[ToolResult]) -> list[JsonObject]:
        return [{"role": "user", "content": [self._found(r) if r.found else _result(r) for r in results]}]

    def _found(self, result: ToolResult) -> JsonObject:
        declared = {tool.name for tool in (*self._setup.tools, *self._setup.deferred)}
        references = [
            {"type": "tool_reference", "tool_name": t.name} for t in result.found if t.name in declared
        ]
        content = references or f"Found, but no longer available: {names_of(result.found)}."
        return {"type": "tool_result", "tool_use_id": result.call.id, "content": content}


def _tool(tool: Definition, schema: JsonObject | None) -> JsonObject:
    return {"name": tool.name, "description": tool.description, "input_schema": schema}


def _block(part: str | Image) -> JsonObject:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image", "source": {"type": "base64", "media_type": part.media_type, "data": part.base64}}


def _result(result: ToolResult) -> JsonObject:
    block: JsonObject = {"type": "tool_result", "tool_use_id": result.call.id}
    text = result.content
    if result.images:
        block["content"] = _text_blocks(text) + [_block(image) for image in result.images]
    elif not is_blank(text):
        block["content"] = text
    if result.is_error:
        block["is_error"] = True
        block.setdefault("content", "Error")  # an error may not be empty
    return block


def _strict_schema(
    schema: JsonObject, dialect: Dialect, budget: _StrictBudget, *, answer: bool = False
) -> tuple[JsonObject | None, _StrictBudget]:
    """The strict form of a schema, if it has one that fits the budget, and what is left of the budget."""
    strict = adapt(schema, dialect, answer=answer)
    left = budget.spend(strict) if strict else None
    if left is None:
        return None, budget
    return strict, left


CODEC = AnthropicCodec
