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
from ferrule.providers.decoder import Decoder, Reaction, read_call, read_count
from ferrule.providers.encoding import Codec
from ferrule.providers.failures import from_body
from ferrule.providers.loading import Loader, names_of
from ferrule.providers.rendering import (
    data_url,
    result_text,
    system_with_schema,
)
from ferrule.providers.schemas import strictest

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_MAX_ITEMS = 1_000_000
_BARE_CALL = {"type": "function_call"}
_BARE_SEARCH = {"type": "tool_search_call", "execution": "client"}


class ResponsesDecoder(Decoder):
    """Reads a reply's output items. Deltas serve only to stream the text."""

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

    def take_event(self, event: JsonObject) -> None:
        kind = event.get("type")
        if kind == "response.output_text.delta":
            if event["delta"]:
                self.pieces.append(event["delta"])
        elif kind == "response.output_item.done":
            self._items[self._index_of(event)] = event["item"]
        elif kind in _LAST_EVENTS:
            self.take_body({"status": kind.removeprefix("response."), "output": [], **event["response"]})
        elif kind == "error":
            raise from_body(event)

    def take_body(self, body: JsonObject) -> None:
        if body.get("error"):
            raise from_body(body)
        self._add_unstreamed(body["output"] or [])
        self.done = True
        self.token_counts = body.get("usage") or {}
        incomplete = body.get("incomplete_details") or {}
        self.reason = incomplete.get("reason") or body["status"]
        items = list(self._items.values())
        if refusal := _text_of(items, "refusal"):
            self.reason = "refusal"
            self.detail = refusal
        if not self.pieces and (text := _text_of(items)):
            self.pieces.append(text)

    def _index_of(self, event: JsonObject) -> int:
        """The index orders the calls, so one that makes no sense cannot be passed over."""
        index = event.get("output_index")
        if index is None:
            return len(self._items)
        if not 0 <= index < _MAX_ITEMS or index != int(index):
            raise ValueError("an output_index is no position in a list")
        return int(index)

    def _add_unstreamed(self, output: list[JsonObject]) -> None:
        """Add the items that only the final response lists, and put them all in order."""
        # A call that was streamed under another index must not be made twice.
        streamed_calls = {item.get("call_id") for item in self._items.values() if _is_call(item)}
        for index, item in enumerate(output):
            was_streamed = _is_call(item) and item.get("call_id") in streamed_calls
            if not was_streamed:
                self._items.setdefault(index, item)
        self._items = dict(sorted(self._items.items()))

    def usage(self) -> Usage:
        counts = self.token_counts
        return Usage(
            input_tokens=read_count(counts, "input_tokens"),
            output_tokens=read_count(counts, "output_tokens"),
            cache_read_tokens=read_count(counts, "input_tokens_details", "cached_tokens"),
            cache_write_tokens=read_count(counts, "input_tokens_details", "cache_write_tokens"),
            reasoning_tokens=read_count(counts, "output_tokens_details", "reasoning_tokens"),
            requests=1,
        )

    def content(self) -> tuple[str, list[Call], JsonObject | None]:
        items = list(self._items.values())
        calls = [_read_call_item(item) for item in items if _is_call(item)]
        text = ""
        if not calls:  # commentary on the way to an answer is not part of the answer
            text = _text_of([item for item in items if item.get("phase") == "final_answer"])
        if not text:
            text = _text_of(items) or "".join(self.pieces)
        kept = _replayable(items)
        if not kept or kept == _plain_items(text, [False] * len(calls)):
            return text, calls, None
        return text, calls, {"items": kept}


def _read_call_item(item: JsonObject) -> Call:
    name = SEARCH if _is_search(item) else item.get("name")
    return read_call(item.get("call_id"), name, item.get("arguments"))


def _is_search(item: JsonObject) -> bool:
    return item.get("type") == "tool_search_call" and item.get("execution") == "client"


def _is_call(item: JsonObject) -> bool:
    return item.get("type") == "function_call" or _is_search(item)


def _text_of(items: list[JsonObject], field: str = "text") -> str:
    texts = []
    for item in items:
        if item["type"] == "message":
            texts += [part.get(field) or "" for part in item["content"] or ()]
    return "".join(texts)


def _replayable(items: list[JsonObject]) -> list[JsonObject]:
    """The items to send back, without what is in `Reply.calls`.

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
    """The items for a reply that kept none of its own. `searching` says which of its calls are searches."""
    calls = [_BARE_SEARCH if is_search else _BARE_CALL for is_search in searching]
    if not text:
        return calls
    return [{"role": "assistant", "content": text}, *calls]


def _turn(text: str, calls: list[Call], native: JsonObject, loading: bool) -> list[JsonObject]:
    """A past reply. Its own items will do only if its searches have the form that is now on offer."""
    searching = [loading and call.name == SEARCH for call in calls]
    items = native.get("items")
    if not items or [_is_search(item) for item in items if _is_call(item)] != searching:
        items = _plain_items(text, searching)
    call_fields: list[JsonObject] = []
    for call, is_search in zip(calls, searching, strict=True):
        if is_search:
            call_fields.append({"call_id": call.id, "arguments": from_json(call.arguments)})
        else:
            call_fields.append({"call_id": call.id, "name": call.name, "arguments": call.arguments})
    return [item | call_fields.pop(0) if _is_call(item) else item for item in items]


class ResponsesCodec(Codec):
    """Writes requests. A past reply goes back as its own items where they were kept."""

    MESSAGES = "input"
    DECODER = ResponsesDecoder

    def path(self, stream: bool) -> str:
        return "/responses"

    def opening(self, setup: Setup, stream: bool, loose: bool) -> JsonObject:
        options = self.options
        strict = None if loose else self.service.strict
        tools = [self.function(tool, loose) for tool in setup.tools]
        for index, tool in enumerate(setup.tools):
            if tool.builtin and tool.name == SEARCH and not searches(setup):  # no dispatcher is offered
                shown = {key: tools[index][key] for key in ("description", "parameters")}
                tools[index] = {"type": "tool_search", "execution": "client", **shown}
        text = None
        if setup.output_schema and strict:
            schema, is_strict = strictest(setup.output_schema, self.service.loose, strict, answer=True)
            text = {
                "format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": is_strict}
            }
        instructions = setup.system if text else system_with_schema(setup)
        return {
            "model": options.model,
            "store": False,
            "stream": stream or None,
            "max_output_tokens": options.max_output_tokens,
            "reasoning": {"effort": options.reasoning_effort} if options.reasoning_effort else None,
            "text": text,
            "tools": tools or None,
            "instructions": instructions or None,
        }

    def function(self, tool: Definition, loose: bool) -> JsonObject:
        """A tool's declaration, strict if its schema allows that and `loose` does not forbid it."""
        strict = None if loose else self.service.strict
        schema, is_strict = strictest(tool.schema, self.service.loose, strict)
        return {
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": schema,
            "strict": is_strict,
        }

    def loader(self, setup: Setup, loose: bool) -> Loader:
        return _ClientSearch(self, setup, loose)

    def choice(self, opening: JsonObject, choice: ToolChoice, only_tool: str | None) -> JsonObject:
        if choice == "auto":
            return {}
        if only_tool:
            return {"tool_choice": {"type": "function", "name": only_tool}}
        return {"tool_choice": choice}

    def user(self, parts: Sequence[str | Image]) -> list[JsonObject]:
        return [{"role": "user", "content": [_part(part) for part in parts]}]

    def assistant(self, text: str, calls: list[Call], native: JsonObject) -> list[JsonObject]:
        return _turn(text, calls, native, loading=False)

    def results(self, results: list[ToolResult]) -> list[JsonObject]:
        return [_output(result) for result in results]


class _ClientSearch(Loader):
    """A search's output defines the tools that it found. Each becomes a namespace, which must be unique."""

    def __init__(self, codec: ResponsesCodec, setup: Setup, loose: bool) -> None:
        self._codec = codec
        self._loose = loose
        self._listed = {tool.name for tool in setup.tools}
        self._loaded: set[str] = set()

    def assistant(self, text: str, calls: list[Call], native: JsonObject) -> list[JsonObject]:
        items = []
        for item in _turn(text, calls, native, loading=True):
            if _is_call(item) and item.get("name") in self._loaded:
                item = {"namespace": item["name"]} | item
            items.append(item)
        return items

    def results(self, results: list[ToolResult]) -> list[JsonObject]:
        outputs: list[JsonObject] = []
        reloads: list[JsonObject] = []
        notes: list[str] = []  # a search's output has no place for words, so they follow in a user turn
        for result in results:
            call = result.call
            known = [tool for tool in result.found if tool.name in self._listed or tool.name in self._loaded]
            new = [tool for tool in result.found if tool not in known]
            if call.name == SEARCH:
                outputs.append(self._load(call.id, new))
                if known:
                    notes.append(f"[Tool search {call.id}] Already available: {names_of(known)}.")
                elif not result.found:
                    notes.append(f"[Tool search {call.id}] {result_text(result)}")
            elif result.found:  # the result of a pruned search, read again
                outputs.append(_output(replace(result, text=f"Found: {names_of(result.found)}.")))
                if new:
                    reloads += self._reload(call.id, new)
            else:
                outputs.append(_output(result))
        items = outputs + reloads
        if notes:
            items += self._codec.user(notes)
        return items

    def _reload(self, call_id: str, tools: list[Definition]) -> list[JsonObject]:
        """Only a search can load tools, so make one up that finds these."""
        search_id = "call_" + blake2b(call_id.encode(), digest_size=12, person=b"search").hexdigest()
        search: JsonObject = {**_BARE_SEARCH, "call_id": search_id, "arguments": {"query": names_of(tools)}}
        return [search, self._load(search_id, tools)]

    def _load(self, call_id: str, tools: list[Definition]) -> JsonObject:
        self._loaded.update(tool.name for tool in tools)
        defined = [self._codec.function(tool, self._loose) | {"defer_loading": True} for tool in tools]
        return {
            "type": "tool_search_output",
            "call_id": call_id,
            "execution": "client",
            "status": "completed",
            "tools": defined,
        }


def _output(result: ToolResult) -> JsonObject:
    text = result_text(result)
    output = [_part(text), *map(_part, result.images)] if result.images else text
    return {"type": "function_call_output", "call_id": result.call.id, "output": output}


def _part(part: str | Image) -> JsonObject:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}


CODEC = ResponsesCodec
