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
from ferrule.core.dispatch import searches
from ferrule.core.records import Call, JsonObject, Reply, Setup, ToolChoice
from ferrule.core.request import Request, ToolResult, UserMessage
from ferrule.providers.concessions import Concessions
from ferrule.providers.decoder import Decoder
from ferrule.providers.failures import RequestError
from ferrule.providers.loading import Loader, as_offered, without_dispatcher
from ferrule.providers.services import Service

_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_Frames = dict[Any, tuple[bytes, bytes]]


@dataclass(frozen=True)
class Settings:
    service: Service
    model: str
    name: str = ""  # with its prefix
    max_output_tokens: int | None = None
    reasoning_effort: str | None = None
    extra_body: JsonObject = field(default_factory=dict, repr=False)
    elsewhere: bool = False  # the base URL is not the service's own


class Body:
    """A body in its parts. It is joined only as it is sent, or each waiting request would hold a copy."""

    __slots__ = ("_end", "_head", "_messages", "_tail")

    def __init__(self, head: bytes, messages: bytearray, tail: bytes) -> None:
        self._head, self._messages, self._end, self._tail = head, messages, len(messages), tail

    def __len__(self) -> int:
        return len(self._head) + max(0, self._end - self._head.endswith(b"[")) + len(self._tail)

    def __bytes__(self) -> bytes:
        with memoryview(self._messages) as messages:  # the first has no use for its comma
            return b"".join((self._head, messages[self._head.endswith(b"[") : self._end], self._tail))


@dataclass(slots=True)
class _Sent:
    """One conversation as encoded so far."""

    conceded: Concessions
    loader: Loader | None
    frames: _Frames  # shared by all conversations with its setup
    encoded: bytearray = field(default_factory=bytearray)  # each message with a comma before it
    count: int = 0
    # Those of the latest reply's calls that were sent in another form, by their true ids.
    changed: dict[str, Call] = field(default_factory=dict)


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
        self._frames: WeakKeyDictionary[Setup, _Frames] = WeakKeyDictionary()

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

    def loader(self, setup: Setup, loose: bool) -> Loader | None:
        """For a setup that searches, on a model that loads tools. None leaves it to the dispatcher."""
        return None

    def deferred(self, setup: Setup) -> bytes:
        """The tools to declare after the opening's, encoded, each with a comma before it."""
        return b""

    def decoder(self) -> Decoder:
        return self.DECODER(self.origin)

    def encode(
        self,
        request: Request,
        stream: bool,
        more: Sequence[JsonObject] = (),
        fields: JsonObject | None = None,
    ) -> Body:
        """The request's body, with any further messages and fields that continue a reply."""
        sent = self._sent(request)
        self._catch_up(request, sent)
        choice = request.tool_choice
        only_tool = request.only_tool if choice == "required" else None
        if nudge := self.nudge(request):
            choice, only_tool, more = "auto", None, [*self.user([nudge]), *more]
        key = (stream, "strictness" in sent.conceded.given_up, sent.loader is not None, choice, only_tool)
        if key not in sent.frames:
            sent.frames[key] = self._frame(request.setup, *key)
        head, tail = sent.frames[key]
        if fields:
            tail = tail[:-1] + _members(fields) + b"}"
        return Body(head, sent.encoded, _members(more) + tail if more else tail)

    def nudge(self, request: Request) -> str:
        """The words that stand in for a forced choice which the model would refuse or ignore."""
        if request.tool_choice != "required" or not request.setup.tools:
            return ""
        if self.can_force(request.setup) and "forcing" not in self._sent(request).conceded.given_up:
            return ""
        return (
            f"Call the tool {request.only_tool} now." if request.only_tool else "Call one of the tools now."
        )

    def seal(self, request: Request, reply: Reply) -> Reply:
        """Keep with a reply how it was asked for, so that later requests have the same prefix."""
        notes = self._sent(request).conceded.note(len(request.messages), self.settings.name)
        if nudge := self.nudge(request):
            notes["nudge"] = nudge
        return replace(reply, native=(reply.native or {}) | notes) if notes else reply

    def concede(self, request: Request, failure: RequestError) -> bool:
        """Make the conversation's requests plainer, if that may answer the refusal."""
        sent, setup = self._sent(request), request.setup
        loading, conceded = sent.loader is not None, sent.conceded

        def can_loosen() -> bool:
            return self.opening(setup, False, True) != self.opening(setup, False, False)

        unforced = "forcing" in conceded.given_up
        if not conceded.widen(request, failure, loading, can_loosen):
            return False
        if self.binds_prefix and unforced == ("forcing" in conceded.given_up):  # all else edits the prefix
            conceded.unsigned = len(request.messages)
        self._begin(request, conceded)
        return True

    def retract(self, request: Request) -> None:
        """Forget the concessions that drew no reply."""
        request.memo.pop(self, None)

    def _sent(self, request: Request) -> _Sent:
        sent: _Sent | None = request.memo.get(self)
        if sent is None:
            conceded = Concessions.recall(request.messages, self.settings.name)
            if self.binds_prefix:
                conceded.unsigned = max(conceded.unsigned, request.stale)
            sent = self._begin(request, conceded)
        return sent

    def _begin(self, request: Request, conceded: Concessions) -> _Sent:
        loader, given_up = None, conceded.given_up
        if searches(request.setup) and "loading" not in given_up and self.service.loads(self.settings.model):
            loader = self.loader(request.setup, "strictness" in given_up)
        sent = request.memo[self] = _Sent(conceded, loader, self._frames.setdefault(request.setup, {}))
        return sent

    def _frame(
        self,
        setup: Setup,
        stream: bool,
        loose: bool,
        loading: bool,
        choice: ToolChoice,
        only_tool: str | None,
    ) -> tuple[bytes, bytes]:
        """The bytes before and after the messages."""
        cap = self.service.max_tools
        if cap and len(setup.tools) > cap and not self.settings.elsewhere:
            own = sum(tool.builtin for tool in setup.tools)
            raise RequestError(f"it takes at most {cap} tools, not {len(setup.tools)} ({own} built in)")
        opening = self.opening(without_dispatcher(setup) if loading else setup, stream, loose)
        last = self.choice(opening, choice, only_tool) if setup.tools else {}
        body = _merged(opening | last, self.settings.extra_body)
        last = {key: body.pop(key) for key in last if key in body}
        body[self.MESSAGES] = body.pop(self.MESSAGES, [])
        start = b"{"
        if loading and body.get("tools") and (deferred := self.deferred(setup)):
            start = b'{"tools":[%b%b],' % (_members(body.pop("tools"))[1:], deferred)
        return start + _members(body)[1:-1], b"]" + _members(last) + b"}"

    def _catch_up(self, request: Request, sent: _Sent) -> None:
        messages, items = request.messages, []
        for index in range(sent.count, len(messages)):
            message = messages[index]
            if isinstance(message, Reply):
                items += self._replay(message, request.setup, sent, index >= sent.conceded.unsigned)
            elif isinstance(message, UserMessage):
                items += self.user([p for p in message.parts if not is_blank(p)] or ["(empty message)"])
            else:
                results, blind = list(message.results), index < sent.conceded.blind
                if blind or sent.changed:
                    results = [_sendable(r, sent.changed.get(r.call.id, r.call), blind) for r in results]
                items += (sent.loader or self).results(results)
        sent.encoded += _members(items)
        sent.count = len(messages)

    def _replay(self, reply: Reply, setup: Setup, sent: _Sent, signed: bool) -> list[JsonObject]:
        own = reply.origin == self.origin
        native = (reply.native or {}) if own else {}
        calls, sent.changed = [], {}
        for true in reply.calls:
            call = _legal(true if own and signed else as_offered(true, setup, sent.loader is not None), own)
            calls.append(call)
            if call is not true:
                sent.changed[true.id] = call
        before = self.user([native["nudge"]]) if "nudge" in native else []
        return before + (sent.loader or self).assistant(reply.text, calls, native if signed else {})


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


def _legal(call: Call, own: bool) -> Call:
    """A service takes its own ids back. Another's odd id maps to the same portable one every time."""
    id, name = call.id, call.name
    if not own and not _PORTABLE_ID.fullmatch(id):
        id = "call_" + blake2b(id.encode(), digest_size=12).hexdigest()
    if not _LEGAL_NAME.fullmatch(name):
        name = "_" + re.sub(r"[^A-Za-z0-9_-]", "_", name[:63])
    arguments = object_text(call.arguments)
    return (
        call if (id, name, arguments) == (call.id, call.name, call.arguments) else Call(id, name, arguments)
    )


def _sendable(result: ToolResult, call: Call, blind: bool) -> ToolResult:
    if blind and result.images:
        text = "\n".join([result.content, *map(unreadable, result.images)])
        return ToolResult(call, text, result.is_error)
    return replace(result, call=call)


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
