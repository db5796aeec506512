"""OpenAI Responses, used statelessly: nothing is stored there, and every item is sent back."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from ferrule.core.content import Image
from ferrule.core.records import Call, JsonObject, Setup, ToolChoice, Usage
from ferrule.core.request import ToolResult
from ferrule.providers import schemas
from ferrule.providers.codec import Codec, data_url, flagged, system_with_schema
from ferrule.providers.decoder import Decoder, Reaction, count, read_call
from ferrule.providers.failures import from_body

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_BARE_CALL = {"type": "function_call"}


class ResponsesDecoder(Decoder):
    REACTIONS: ClassVar[Mapping[str, Reaction]] = {
        "completed": "finished",
        "max_output_tokens": "truncated",
        "max_messages": "truncated",
        "reasoning_deadline_exceeded": "truncated",
        "incomplete": "truncated",
        "content_filter": "refused",
        "refusal": "refused",
    }

    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._items: dict[int, JsonObject] = {}

    def event(self, event: JsonObject) -> None:
        kind = event.get("type")
        if kind == "response.output_text.delta":
            if event["delta"]:
                self.pieces.append(event["delta"])
        elif kind == "response.output_item.done":
            self._items[event.get("output_index", len(self._items))] = event["item"]
        elif kind in _LAST_EVENTS:
            self.whole({"status": kind.removeprefix("response."), "output": [], **event["response"]})
        elif kind == "error":
            raise from_body(event)

    def whole(self, body: JsonObject) -> None:
        if body.get("error"):
            raise from_body(body)
        items = dict(enumerate(body["output"] or ())) | self._items
        self._items = dict(sorted(items.items()))
        self.done = True
        self.counts = body.get("usage") or {}
        self.reason = (body.get("incomplete_details") or {}).get("reason") or body["status"]
        if refusal := _text_of(list(self._items.values()), "refusal"):
            self.reason, self.detail = "refusal", refusal
        if not self.pieces and (text := _text_of(list(self._items.values()))):
            self.pieces.append(text)

    def usage(self) -> Usage:
        return Usage(
            count(self.counts, "input_tokens"),
            count(self.counts, "output_tokens"),
            count(self.counts, "input_tokens_details", "cached_tokens"),
            count(self.counts, "input_tokens_details", "cache_write_tokens"),
            count(self.counts, "output_tokens_details", "reasoning_tokens"),
            1,
        )

    def content(self) -> tuple[str, list[Call], JsonObject | None]:
        items = list(self._items.values())
        calls = [
            read_call(item.get("call_id"), item.get("name"), item.get("arguments"))
            for item in items
            if item["type"] == "function_call"
        ]
        # Commentary on the way to an answer is not part of the answer.
        answer = "" if calls else _text_of([item for item in items if item.get("phase") == "final_answer"])
        text = answer or _text_of(items) or "".join(self.pieces)
        kept = _replayable(items)
        return text, calls, {"items": kept} if kept and kept != _plain_items(text, len(calls)) else None


def _text_of(items: list[JsonObject], field: str = "text") -> str:
    return "".join(
        part.get(field) or "" for item in items if item["type"] == "message" for part in item["content"] or ()
    )


def _replayable(items: list[JsonObject]) -> list[JsonObject]:
    """The items to send back, less what `Reply.calls` holds.

    Reasoning is refused without its content, or without the item that followed it. An item's id ties it
    to its reasoning, so when none is kept the ids go too.
    """
    kept = [i for i in items if i["type"] != "reasoning" or i.get("encrypted_content") or i.get("content")]
    while kept and kept[-1]["type"] == "reasoning":
        kept.pop()
    tied = any(item["type"] == "reasoning" for item in kept)
    unsent = ("call_id", "name", "arguments") if tied else ("call_id", "name", "arguments", "id", "status")
    for index, item in enumerate(kept):
        if item["type"] == "function_call":
            kept[index] = {key: value for key, value in item.items() if key not in unsent}
        elif item["type"] == "message" and not tied:
            phase = {"phase": item["phase"]} if item.get("phase") else {}
            kept[index] = {"role": "assistant", "content": _text_of([item]), **phase}
    return kept


def _plain_items(text: str, calls: int) -> list[JsonObject]:
    return ([{"role": "assistant", "content": text}] if text else []) + [_BARE_CALL] * calls


class ResponsesCodec(Codec):
    MESSAGES = "input"
    DECODER = ResponsesDecoder

    def path(self, stream: bool) -> str:
        return "/responses"

    def opening(self, setup: Setup, stream: bool, loose: bool) -> JsonObject:
        settings, strict = self.settings, None if loose else self.service.strict
        tools = []
        for tool in setup.tools:
            schema, is_strict = schemas.strictest(tool.schema, self.service.loose, strict)
            named = {"type": "function", "name": tool.name, "description": tool.description}
            tools.append({**named, "parameters": schema, "strict": is_strict})
        text = None
        if setup.output_schema and strict:
            schema, is_strict = schemas.strictest(
                setup.output_schema, self.service.loose, strict, answer=True
            )
            text = {
                "format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": is_strict}
            }
        return {
            "model": settings.model,
            "store": False,
            "stream": stream or None,
            "max_output_tokens": settings.max_output_tokens,
            "reasoning": {"effort": settings.reasoning_effort} if settings.reasoning_effort else None,
            "text": text,
            "tools": tools or None,
            "instructions": (setup.system if text else system_with_schema(setup)) or None,
        }

    def choice(self, opening: JsonObject, choice: ToolChoice, only_tool: str | None) -> JsonObject:
        if choice == "auto":
            return {}
        return {"tool_choice": {"type": "function", "name": only_tool} if only_tool else choice}

    def user(self, parts: Sequence[str | Image]) -> list[JsonObject]:
        return [{"role": "user", "content": [_part(part) for part in parts]}]

    def assistant(self, text: str, calls: list[Call], native: JsonObject) -> list[JsonObject]:
        filled = ({"call_id": call.id, "name": call.name, "arguments": call.arguments} for call in calls)
        items = native.get("items") or _plain_items(text, len(calls))
        return [item | next(filled) if item.get("type") == "function_call" else item for item in items]

    def results(self, results: list[ToolResult]) -> list[JsonObject]:
        return [
            {
                "type": "function_call_output",
                "call_id": result.call.id,
                "output": [_part(flagged(result)), *map(_part, result.images)]
                if result.images
                else flagged(result),
            }
            for result in results
        ]


def _part(part: str | Image) -> JsonObject:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}


CODEC = ResponsesCodec
