"""OpenAI Responses, used statelessly: nothing is stored there, and every item is sent back."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from hashlib import blake2b
from typing import ClassVar

from pydantic_core import from_json

from ferrule.core.content import Image
from ferrule.core.dispatch import SEARCH, searches
from ferrule.core.records import Call, Definition, JsonObject, Setup, ToolChoice, Usage
from ferrule.core.request import ToolResult
from ferrule.providers import schemas
from ferrule.providers.codec import Codec, data_url, flagged, system_with_schema
from ferrule.providers.decoder import Decoder, Reaction, count, read_call
from ferrule.providers.failures import from_body
from ferrule.providers.loading import Loader, names_of

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_BARE_CALL = {"type": "function_call"}
_BARE_SEARCH = {"type": "tool_search_call", "execution": "client"}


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
            read_call(
                item.get("call_id"), SEARCH if _is_search(item) else item.get("name"), item.get("arguments")
            )
            for item in filter(_is_call, items)
        ]
        # Commentary on the way to an answer is not part of the answer.
        answer = "" if calls else _text_of([item for item in items if item.get("phase") == "final_answer"])
        text = answer or _text_of(items) or "".join(self.pieces)
        kept, plain = _replayable(items), _plain_items(text, [False] * len(calls))
        return text, calls, {"items": kept} if kept and kept != plain else None


def _is_search(item: JsonObject) -> bool:
    return item.get("type") == "tool_search_call" and item.get("execution") == "client"


def _is_call(item: JsonObject) -> bool:
    return item.get("type") == "function_call" or _is_search(item)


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
        if _is_call(item):
            kept[index] = {key: value for key, value in item.items() if key not in unsent}
        elif item["type"] == "message" and not tied:
            phase = {"phase": item["phase"]} if item.get("phase") else {}
            kept[index] = {"role": "assistant", "content": _text_of([item]), **phase}
    return kept


def _plain_items(text: str, searching: list[bool]) -> list[JsonObject]:
    calls = [_BARE_SEARCH if is_search else _BARE_CALL for is_search in searching]
    return ([{"role": "assistant", "content": text}] if text else []) + calls


def _turn(text: str, calls: list[Call], native: JsonObject, loading: bool) -> list[JsonObject]:
    """A past reply. Its own items will do only if its searches have the form that is now on offer."""
    searching = [loading and call.name == SEARCH for call in calls]
    items = native.get("items")
    if not items or [_is_search(item) for item in items if _is_call(item)] != searching:
        items = _plain_items(text, searching)
    filled = (
        {"call_id": call.id, "arguments": from_json(call.arguments)}
        if is_search
        else {"call_id": call.id, "name": call.name, "arguments": call.arguments}
        for call, is_search in zip(calls, searching, strict=True)
    )
    return [item | next(filled) if _is_call(item) else item for item in items]


class ResponsesCodec(Codec):
    MESSAGES = "input"
    DECODER = ResponsesDecoder

    def path(self, stream: bool) -> str:
        return "/responses"

    def opening(self, setup: Setup, stream: bool, loose: bool) -> JsonObject:
        settings, strict = self.settings, None if loose else self.service.strict
        tools = [self.function(tool, loose) for tool in setup.tools]
        for index, tool in enumerate(setup.tools):
            if tool.builtin and tool.name == SEARCH and not searches(setup):  # no dispatcher is offered
                shown = {key: tools[index][key] for key in ("description", "parameters")}
                tools[index] = {"type": "tool_search", "execution": "client", **shown}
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

    def function(self, tool: Definition, loose: bool) -> JsonObject:
        schema, strict = schemas.strictest(
            tool.schema, self.service.loose, None if loose else self.service.strict
        )
        named = {"type": "function", "name": tool.name, "description": tool.description}
        return {**named, "parameters": schema, "strict": strict}

    def loader(self, setup: Setup, loose: bool) -> Loader:
        return _ClientSearch(self, setup, loose)

    def choice(self, opening: JsonObject, choice: ToolChoice, only_tool: str | None) -> JsonObject:
        if choice == "auto":
            return {}
        return {"tool_choice": {"type": "function", "name": only_tool} if only_tool else choice}

    def user(self, parts: Sequence[str | Image]) -> list[JsonObject]:
        return [{"role": "user", "content": [_part(part) for part in parts]}]

    def assistant(self, text: str, calls: list[Call], native: JsonObject) -> list[JsonObject]:
        return _turn(text, calls, native, loading=False)

    def results(self, results: list[ToolResult]) -> list[JsonObject]:
        return [*map(_output, results)]


class _ClientSearch(Loader):
    """A search's output defines the tools that it found. Each becomes a namespace, which must be unique."""

    def __init__(self, codec: ResponsesCodec, setup: Setup, loose: bool) -> None:
        self._codec = codec
        self._loose = loose
        self._listed = {tool.name for tool in setup.tools}
        self._loaded: set[str] = set()

    def assistant(self, text: str, calls: list[Call], native: JsonObject) -> list[JsonObject]:
        return [
            {"namespace": item["name"]} | item
            if _is_call(item) and item.get("name") in self._loaded
            else item
            for item in _turn(text, calls, native, loading=True)
        ]

    def results(self, results: list[ToolResult]) -> list[JsonObject]:
        outputs, later, notes = [], [], []
        for result in results:
            call, found = result.call, result.found
            known = [tool for tool in found if tool.name in self._listed or tool.name in self._loaded]
            new = [tool for tool in found if tool not in known]
            if call.name == SEARCH:
                outputs.append(self._load(call.id, new))
                if known or not found:  # the output has no place for words
                    said = f"Already available: {names_of(known)}." if known else flagged(result)
                    notes.append(f"[Tool search {call.id}] {said}")
            elif found:  # a pruned search, read again
                outputs.append(_output(replace(result, text=f"Found: {names_of(found)}.")))
                id = "call_" + blake2b(call.id.encode(), digest_size=12, person=b"search").hexdigest()
                search = _BARE_SEARCH | {"call_id": id, "arguments": {"query": names_of(new)}}
                later += [search, self._load(id, new)] if new else []
            else:
                outputs.append(_output(result))
        return outputs + later + (self._codec.user(notes) if notes else [])

    def _load(self, call_id: str, tools: list[Definition]) -> JsonObject:
        self._loaded.update(tool.name for tool in tools)
        defined = [self._codec.function(tool, self._loose) | {"defer_loading": True} for tool in tools]
        ending = {"execution": "client", "status": "completed"}
        return {"type": "tool_search_output", "call_id": call_id, **ending, "tools": defined}


def _output(result: ToolResult) -> JsonObject:
    text = flagged(result)
    output = [_part(text), *map(_part, result.images)] if result.images else text
    return {"type": "function_call_output", "call_id": result.call.id, "output": output}


def _part(part: str | Image) -> JsonObject:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}


CODEC = ResponsesCodec
