"""Anthropic Messages."""

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from pydantic_core import from_json, to_json

from ferrule.core.content import Image
from ferrule.core.records import Call, Definition, JsonObject, Setup, ToolChoice, Usage
from ferrule.core.request import ToolResult
from ferrule.providers import schemas
from ferrule.providers.codec import Codec, Settings, is_blank, object_text, system_with_schema
from ferrule.providers.decoder import Decoder, Reaction, count, read_call
from ferrule.providers.loading import Loader, names_of

_DEFAULT_MAX_TOKENS = 16_384
_MAX_UNSTREAMED_TOKENS = 21_333  # a longer reply may outlast an idle connection
_STRICT_BUDGET = (20, 24, 16)  # for one request: tools, optional properties, unions
_MOST_KEPT = 20_000  # deferred tools whose encoding is kept
_CACHE = {"type": "ephemeral"}
_DELTAS = {  # the field of the delta, and of the block that it adds to
    "text_delta": ("text", "text"),
    "input_json_delta": ("partial_json", "input"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("signature", "signature"),
    "compaction_delta": ("content", "content"),
}
_BARE_CALL = {"type": "tool_use"}


class AnthropicDecoder(Decoder):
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
        self._open: dict[int, tuple[JsonObject, dict[str, list[str]]]] = {}  # each block and its deltas
        self._ending: JsonObject = {}

    def whole(self, body: JsonObject) -> None:
        for index, block in enumerate(body["content"]):
            self._start(index, block)
        self._take_usage(body)
        self._ending = body
        self._stop()

    def event(self, event: JsonObject) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            delta = event["delta"]
            block, deltas = self._open[event["index"]]
            if fields := _DELTAS.get(delta["type"]):
                piece = delta.get(fields[0])
                if piece:
                    deltas.setdefault(fields[1], []).append(piece)
                    if fields[0] == "text":
                        self.pieces.append(piece)
            elif delta["type"] == "citations_delta":
                block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        elif kind == "content_block_start":
            self._start(event["index"], event["content_block"])
        elif kind == "message_start":
            self._take_usage(event["message"])
        elif kind == "message_delta":
            self._take_usage(event)
            self._ending |= {key: value for key, value in event["delta"].items() if value}
        elif kind == "message_stop":
            self._stop()

    def _start(self, index: int, block: JsonObject) -> None:
        self._open[index] = block, {}
        if block["type"] == "text" and block["text"] != "":
            self.pieces.append(block["text"])

    def _take_usage(self, holder: JsonObject) -> None:
        self.counts |= {key: value for key, value in (holder.get("usage") or {}).items() if value}

    def _stop(self) -> None:
        for block, deltas in self._open.values():
            for key, pieces in deltas.items():
                text = "".join(pieces)
                if key != "input":
                    block[key] = (block.get(key) or "") + text
                else:  # a call of ours keeps its raw text, so that a broken one is seen to be broken
                    block[key] = text if block["type"] == "tool_use" else from_json(object_text(text))
            self._blocks.append(block)
        self.done = True
        self.reason = self._ending.get("stop_reason") or ""
        details = self._ending.get("stop_details") or {}
        self.detail = ": ".join(filter(None, (details.get("category"), details.get("explanation"))))

    def continuation(self) -> tuple[list[JsonObject], JsonObject]:
        blocks = [
            block | {"input": from_json(object_text(_call(block).arguments))}
            if block["type"] == "tool_use"
            else block
            for block in filter(_is_sendable, self._blocks)
        ]
        return [{"role": "assistant", "content": blocks}] if blocks else [], {}

    def usage(self) -> Usage:
        read = count(self.counts, "cache_read_input_tokens")
        written = count(self.counts, "cache_creation_input_tokens")
        sent = count(self.counts, "input_tokens") + read + written
        thinking = count(self.counts, "output_tokens_details", "thinking_tokens")
        return Usage(sent, count(self.counts, "output_tokens"), read, written, thinking, 1)

    def content(self) -> tuple[str, list[Call], JsonObject | None]:
        calls = [_call(block) for block in self._blocks if block["type"] == "tool_use"]
        blocks = [_without_call(block) for block in self._blocks if _is_sendable(block)]
        text = "".join(self.pieces)
        plain = blocks == _plain_blocks(text, len(calls))
        return text, calls, None if plain else {"content": blocks}


def _call(block: JsonObject) -> Call:
    return read_call(block.get("id"), block.get("name"), block.get("input"))


def _is_sendable(block: JsonObject) -> bool:
    """The service refuses blank text, and thinking that was cut off before its signature."""
    if block["type"] == "text":
        return not is_blank(block["text"])
    return block["type"] != "thinking" or bool(block.get("signature"))


def _without_call(block: JsonObject) -> JsonObject:
    """The block less its empty fields and what `Reply.calls` holds."""
    if block["type"] not in ("text", "tool_use"):
        return block
    kept = {k: v for k, v in block.items() if k not in ("id", "name", "input") and v is not None}
    if kept.get("caller") == {"type": "direct"}:
        del kept["caller"]
    return kept


def _plain_blocks(text: str, calls: int) -> list[JsonObject]:
    return ([] if is_blank(text) else [{"type": "text", "text": text}]) + [_BARE_CALL] * calls


class AnthropicCodec(Codec):
    MESSAGES = "messages"
    HEADERS: ClassVar[dict[str, str]] = {"anthropic-version": "2026-10-21"}
    DECODER = AnthropicDecoder

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.origin = "anthropic"  # the service itself drops what this model cannot read
        named = re.search(r"claude-([a-z]+)-(\d+)(?:[-.](\d{1,2})(?!\d))?", settings.model)
        self._family = named[1] if named else ""
        self._version = (int(named[2]), int(named[3] or 0)) if named else (0, 0)
        self.binds_prefix = self._version >= ((5, 1) if self._family in ("fable", "mythos") else (5, 5))
        self._max_tokens = settings.max_output_tokens or _DEFAULT_MAX_TOKENS
        self.always_streams = self._max_tokens > _MAX_UNSTREAMED_TOKENS
        self._deferred: dict[str, tuple[Definition, bytes]] = {}

    def path(self, stream: bool) -> str:
        return "/messages"

    def opening(self, setup: Setup, stream: bool, loose: bool) -> JsonObject:
        strict = None if loose or self._version < (4, 5) else self.service.strict
        answer = None
        if strict and setup.output_schema:
            answer = schemas.adapt(setup.output_schema, strict, answer=True)
        if answer and not _fits(_cost(answer), _STRICT_BUDGET):
            answer = None
        tools = self._tools(setup, strict, _left(_STRICT_BUDGET, _cost(answer)) if answer else _STRICT_BUDGET)
        text = setup.system if answer else system_with_schema(setup)
        system: list[JsonObject] = [] if is_blank(text) else [{"type": "text", "text": text}]
        # One mark for what every conversation shares, and the top-level one for this conversation so far.
        for shared in (system or tools)[-1:]:
            shared["cache_control"] = _CACHE
        config: JsonObject = {"format": {"type": "json_schema", "schema": answer}} if answer else {}
        if self.settings.reasoning_effort not in (None, "none"):
            config["effort"] = self.settings.reasoning_effort
        return {
            "model": self.settings.model,
            "max_tokens": self._max_tokens,
            "stream": stream or None,
            "cache_control": _CACHE,
            "thinking": self._thinking(),
            "output_config": config or None,
            "tools": tools or None,
            "system": system or None,
        }

    def _tools(self, setup: Setup, strict: schemas.Dialect | None, budget: Sequence[int]) -> list[JsonObject]:
        """Tools are strict, in order, for as long as the request's allowance lasts."""
        tools = []
        for tool in setup.tools:
            tight = schemas.adapt(tool.schema, strict) if strict and budget[0] else None
            if tight and _fits(cost := _cost(tight), budget):
                budget = _left(budget, cost)
                tools.append(_tool(tool, tight) | {"strict": True})
            else:
                tools.append(self._loose(tool))
        return tools

    def _loose(self, tool: Definition) -> JsonObject:
        return _tool(tool, schemas.adapt(tool.schema, self.service.loose))

    def deferred(self, setup: Setup) -> bytes:
        return b"".join(map(self._defer, setup.deferred))

    def _defer(self, tool: Definition) -> bytes:
        """Each conversation has a setup of its own, but they share the catalogue, so it is encoded once."""
        known = self._deferred.get(tool.name)
        if known is None or (known[0] is not tool and known[0] != tool):
            if len(self._deferred) >= _MOST_KEPT:
                self._deferred.clear()
            encoded = to_json(self._loose(tool) | {"defer_loading": True}, inf_nan_mode="null")
            known = self._deferred[tool.name] = tool, b"," + encoded
        return known[1]

    def loader(self, setup: Setup, loose: bool) -> Loader | None:
        return _References(self, setup) if setup.deferred else None

    def _thinking(self) -> JsonObject | None:
        if self.settings.reasoning_effort == "none":
            between = (self._family, self._version) == ("sonnet", (5, 5))
            return {"type": "between_tools" if between else "disabled"}
        off_by_default = (4, 6) <= self._version < (5, 0)
        return {"type": "adaptive"} if self.settings.reasoning_effort and off_by_default else None

    def can_force(self, setup: Setup) -> bool:
        budgeted = (self.settings.extra_body.get("thinking") or {}).get("type") == "enabled"
        return not budgeted and (self._family == "haiku" or not self.binds_prefix)

    def choice(self, opening: JsonObject, choice: ToolChoice, only_tool: str | None) -> JsonObject:
        if choice == "required":
            return {"tool_choice": {"type": "tool", "name": only_tool} if only_tool else {"type": "any"}}
        return {"tool_choice": {"type": "none"}} if choice == "none" else {}

    def user(self, parts: Sequence[str | Image]) -> list[JsonObject]:
        return [{"role": "user", "content": [_block(part) for part in parts]}]

    def assistant(self, text: str, calls: list[Call], native: JsonObject) -> list[JsonObject]:
        filled = ({"id": c.id, "name": c.name, "input": from_json(c.arguments)} for c in calls)
        blocks = native.get("content") or _plain_blocks(text, len(calls))
        content = [block | next(filled) if block["type"] == "tool_use" else block for block in blocks]
        return [{"role": "assistant", "content": content}] if content else []

    def results(self, results: list[ToolResult]) -> list[JsonObject]:
        return [{"role": "user", "content": [_result(result) for result in results]}]


class _References(Loader):
    """A result loads tools by naming them. It may then hold nothing else, and name only declared ones."""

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
        block["content"] = ([] if is_blank(text) else [_block(text)]) + [*map(_block, result.images)]
    elif not is_blank(text):
        block["content"] = text
    if result.is_error:
        block["is_error"] = True
        block.setdefault("content", "Error")  # an error may not be empty
    return block


def _cost(schema: JsonObject) -> tuple[int, int, int]:
    """What a strict schema takes from the budget. A definition counts at each use, to be safe."""
    optional = unions = 0
    todo = [schema]
    for _ in range(schemas.MAX_NODES):
        if not todo:
            return 1, optional, unions
        node = todo.pop()
        optional += len(node.get("properties", {}).keys() - node.get("required", ()))
        unions += "anyOf" in node or isinstance(node.get("type"), list)
        todo += schemas.children(node)
        if "$ref" in node:
            todo.append(schema["$defs"][node["$ref"].rpartition("/")[2]])
    return 1, schemas.MAX_NODES, schemas.MAX_NODES


def _fits(cost: Sequence[int], budget: Sequence[int]) -> bool:
    return min(_left(budget, cost)) >= 0


def _left(budget: Sequence[int], cost: Sequence[int]) -> list[int]:
    return [had - spent for had, spent in zip(budget, cost, strict=True)]


CODEC = AnthropicCodec
