"""What the protocols share in writing a request. No I/O: a Request in, bytes out.

A body is three runs of bytes: a head that is encoded once per setup, the messages, each encoded once
per conversation, and a short tail with the tool choice.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from pydantic_core import from_json, to_json

from ferrule.core.content import Image
from ferrule.core.records import Call, JsonObject, Reply, Setup, ToolChoice
from ferrule.core.request import Message, Request, ToolResult, ToolResults, UserMessage
from ferrule.providers.decoder import Decoder
from ferrule.providers.failures import RequestError
from ferrule.providers.services import Service

_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
# Refusals that a plainer request avoids.
_BAD_SIGNATURE = (
    r"(?i)bound to a different conversation|invalid .?signature|thought.signature|encrypted.content"
)
_BAD_CHOICE = r"(?i)tool.choice|forced (function|tool)|too many states"
_BAD_SCHEMA = r"(?i)schema|grammar|\bstrict\b|response.format"
_BAD_IMAGE = r"(?i)image|multi.?modal"


@dataclass(frozen=True)
class Settings:
    service: Service
    model: str
    name: str = ""  # with its prefix
    max_output_tokens: int | None = None
    reasoning_effort: str | None = None
    extra_body: JsonObject = field(default_factory=dict, repr=False)
    elsewhere: bool = False  # the base URL is not the service's own


@dataclass
class _Sent:
    """One conversation as encoded so far, and what the service has refused in it."""

    encoded: bytearray = field(default_factory=bytearray)  # each message with a comma before it
    count: int = 0
    unsigned: int = 0  # this many messages go without their reasoning
    blind: int = 0  # and this many without the images in their results
    unforced: bool = False
    loose: bool = False


class Codec(ABC):
    """One protocol, set up for one model."""

    MESSAGES: ClassVar[str]  # the field that holds the conversation
    HEADERS: ClassVar[dict[str, str]] = {}
    DECODER: ClassVar[type[Decoder]]

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.service = settings.service
        self.origin = settings.name
        self.binds_prefix = False  # a signature is refused once anything before it has changed
        self.always_streams = False
        self._frames: WeakKeyDictionary[Setup, dict[Any, tuple[bytes, bytes]]] = WeakKeyDictionary()

    @abstractmethod
    def path(self, stream: bool) -> str:
        """What follows the base URL."""

    @abstractmethod
    def opening(self, setup: Setup, stream: bool, loose: bool) -> JsonObject:
        """The fields that stay the same from step to step. `loose` rules out constrained decoding."""

    @abstractmethod
    def choice(self, opening: JsonObject, choice: ToolChoice, only_tool: str | None) -> JsonObject:
        """The fields that say which of the opening's tools may be called."""

    @abstractmethod
    def user(self, parts: Sequence[str | Image]) -> list[JsonObject]: ...

    @abstractmethod
    def assistant(self, text: str, calls: list[Call], native: JsonObject) -> list[JsonObject]:
        """A past reply. `calls` are legal, and `native` is empty unless this codec may read it."""

    @abstractmethod
    def results(self, results: list[ToolResult]) -> list[JsonObject]: ...

    def can_force(self, setup: Setup) -> bool:
        return True

    def decoder(self) -> Decoder:
        return self.DECODER(self.origin)

    def encode(
        self,
        request: Request,
        stream: bool,
        more: Sequence[JsonObject] = (),
        fields: JsonObject | None = None,
    ) -> bytes:
        """The request's body, with any further messages and fields that continue a reply."""
        sent = self._sent(request)
        self._catch_up(request, sent)
        choice = request.tool_choice
        only_tool = request.only_tool if choice == "required" else None
        if nudge := self.nudge(request):
            choice, only_tool, more = "auto", None, [*self.user([nudge]), *more]
        frames = self._frames.setdefault(request.setup, {})
        key = (stream, sent.loose, choice, only_tool)
        if key not in frames:
            frames[key] = self._frame(request.setup, *key)
        head, tail = frames[key]
        if fields:
            tail = tail[:-1] + _members(fields) + b"}"
        with memoryview(sent.encoded) as messages:
            return b"".join((head, messages[head.endswith(b"[") :], _members(more), tail))

    def nudge(self, request: Request) -> str:
        """The words that stand in for a forced choice which the model would refuse or ignore."""
        if request.tool_choice != "required" or not request.setup.tools:
            return ""
        if self.can_force(request.setup) and not self._sent(request).unforced:
            return ""
        return (
            f"Call the tool {request.only_tool} now." if request.only_tool else "Call one of the tools now."
        )

    def seal(self, request: Request, reply: Reply) -> Reply:
        """Keep a nudge with the reply that it drew, so that later requests have the same prefix."""
        nudge = self.nudge(request)
        return replace(reply, native={**(reply.native or {}), "nudge": nudge}) if nudge else reply

    def concede(self, request: Request, failure: RequestError) -> bool:
        """Give up, for this conversation, whatever the service has just refused. False if nothing helps."""
        refused = failure.status in (400, 404, 422) and not failure.retry
        if failure.overflow or not (refused or failure.status == 500):  # llama.cpp refuses with a 500
            return False
        sent, said, size = self._sent(request), str(failure), len(request.messages)
        if re.search(_BAD_SIGNATURE, said) and sent.unsigned < size:
            sent.unsigned = size
        elif re.search(_BAD_CHOICE, said) and request.tool_choice == "required" and not sent.unforced:
            sent.unforced = True
        elif re.search(_BAD_IMAGE, said) and any(map(_has_images, request.messages[sent.blind :])):
            sent.blind = size
        elif re.search(_BAD_SCHEMA, said) and not sent.loose and self._can_loosen(request.setup):
            sent.loose = True
        else:
            return False
        sent.encoded, sent.count = bytearray(), 0
        return True

    def _can_loosen(self, setup: Setup) -> bool:
        return self._frame(setup, False, True, "auto", None) != self._frame(setup, False, False, "auto", None)

    def _sent(self, request: Request) -> _Sent:
        sent: _Sent | None = request.memo.get(self)
        if sent is None:
            sent = request.memo[self] = _Sent(unsigned=request.stale if self.binds_prefix else 0)
        return sent

    def _frame(
        self, setup: Setup, stream: bool, loose: bool, choice: ToolChoice, only_tool: str | None
    ) -> tuple[bytes, bytes]:
        """The bytes before and after the messages."""
        cap = self.service.max_tools
        if cap and len(setup.tools) > cap and not self.settings.elsewhere:
            own = sum(tool.builtin for tool in setup.tools)
            raise RequestError(f"it takes at most {cap} tools, not {len(setup.tools)} ({own} built in)")
        opening = self.opening(setup, stream, loose)
        last = self.choice(opening, choice, only_tool) if setup.tools else {}
        body = _merged(opening | last, self.settings.extra_body)
        last = {key: body.pop(key) for key in last if key in body}
        body[self.MESSAGES] = body.pop(self.MESSAGES, [])
        return to_json(body, inf_nan_mode="null")[:-2], b"]" + _members(last) + b"}"

    def _catch_up(self, request: Request, sent: _Sent) -> None:
        messages = request.messages
        for index in range(sent.count, len(messages)):
            message = messages[index]
            if isinstance(message, UserMessage):
                items = self.user([p for p in message.parts if not is_blank(p)] or ["(empty message)"])
            elif isinstance(message, Reply):
                items = self._replay(message, signed=index >= sent.unsigned)
            else:
                own = getattr(messages[index - 1], "origin", None) == self.origin
                items = self.results([_sendable(r, own, index < sent.blind) for r in message.results])
            sent.encoded += _members(items)
            sent.count = index + 1

    def _replay(self, reply: Reply, signed: bool) -> list[JsonObject]:
        own = reply.origin == self.origin
        native = (reply.native or {}) if own else {}
        calls = [_legal(call, own, object_text(call.arguments)) for call in reply.calls]
        before = self.user([native["nudge"]]) if "nudge" in native else []
        return before + self.assistant(reply.text, calls, native if signed else {})


def _members(container: Sequence[JsonObject] | JsonObject) -> bytes:
    """The inside of a JSON array or object, ready to follow other members."""
    return b"," + to_json(container, inf_nan_mode="null")[1:-1] if container else b""


def _merged(base: JsonObject, extra: JsonObject) -> JsonObject:
    """Objects merge, `tools` adds to ours, and None leaves a field out."""
    merged = dict(base)
    for key, value in extra.items():
        ours = base.get(key)
        if isinstance(ours, dict) and isinstance(value, dict):
            value = _merged(ours, value)
        elif key == "tools" and ours and value:
            value = [*ours, *value]
        merged[key] = value
    return {key: value for key, value in merged.items() if value is not None}


def _has_images(message: Message) -> bool:
    return isinstance(message, ToolResults) and any(result.images for result in message.results)


def _legal(call: Call, own: bool, arguments: str) -> Call:
    """A service takes its own ids back. Another's odd id maps to the same portable one every time."""
    id, name = call.id, call.name
    if not own and not _PORTABLE_ID.fullmatch(id):
        id = "call_" + blake2b(id.encode(), digest_size=12).hexdigest()
    if not _LEGAL_NAME.fullmatch(name):
        name = "_" + re.sub(r"[^A-Za-z0-9_-]", "_", name[:63])
    return (
        call if (id, name, arguments) == (call.id, call.name, call.arguments) else Call(id, name, arguments)
    )


def _sendable(result: ToolResult, own: bool, blind: bool) -> ToolResult:
    call = _legal(result.call, own, result.call.arguments)
    if blind and result.images:
        text = "\n".join([result.content, *map(unreadable, result.images)])
        return ToolResult(call, text, result.is_error)
    return result if call is result.call else replace(result, call=call)


def object_text(text: str) -> str:
    """`text` if it is a JSON object, else an empty one: servers refuse a history that holds anything else."""
    try:
        return text if isinstance(from_json(text, allow_inf_nan=False), dict) else "{}"
    except ValueError:
        return "{}"


def is_blank(part: str | Image) -> bool:
    return isinstance(part, str) and (not part or part.isspace())


def unreadable(image: Image) -> str:
    return f"[An image ({image.media_type}) is left out: this model cannot take it.]"


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.base64}"


def flagged(result: ToolResult) -> str:
    """A result's text, for protocols that have no error flag."""
    text = result.content
    return f"Error: {text}" if result.is_error and not text.startswith("Error") else text


def images_of(results: list[ToolResult]) -> list[str | Image]:
    """A user turn for protocols whose results hold only text."""
    parts: list[str | Image] = []
    for result in results:
        if result.images:
            parts += [f"Call {result.call.id} to {result.call.name} returned this data:", *result.images]
    return parts


def system_with_schema(setup: Setup) -> str:
    """The system text, asking in words for what the service cannot enforce."""
    if setup.output_schema is None:
        return setup.system
    schema = to_json(setup.output_schema).decode()
    ask = f"Give your final answer as one JSON object, with no other text, that fits this schema:\n{schema}"
    return f"{setup.system}\n\n{ask}".lstrip()
