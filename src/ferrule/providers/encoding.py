"""What the protocols share in writing a request. No I/O: a Request goes in, and bytes come out.

Each protocol subclasses `Codec`, and says how its fields and messages look as JSON. This module puts
them together. A body is three runs of bytes:

    head      the model, system text and tools, up to the opening of the message list
    messages  the conversation
    tail      the end of the list, and the tool choice

The head and tail are encoded once for each setup. The messages are kept in `Request.memo`, and a step
encodes only the new ones. So each request extends the last byte for byte, as prompt caches need, and a long
conversation costs no more to encode at each step than a short one. Only a downgrade starts it again.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import ClassVar, NamedTuple
from weakref import WeakKeyDictionary

from pydantic_core import to_json

from ferrule.core.content import Image
from ferrule.core.dispatch import searches
from ferrule.core.records import Call, JsonObject, Reply, Setup, ToolChoice
from ferrule.core.request import Request, ToolResult, ToolResults, UserMessage
from ferrule.providers.body import Body
from ferrule.providers.decoder import Decoder
from ferrule.providers.downgrades import Downgrades, with_short_descriptions
from ferrule.providers.failures import RequestError
from ferrule.providers.loading import Loader, as_offered, without_dispatcher
from ferrule.providers.rendering import image_placeholder, is_blank, object_text
from ferrule.providers.services import Service

_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


@dataclass(frozen=True)
class ModelOptions:
    """What a codec must know of the model that it writes for."""

    service: Service
    model: str  # as the service names it
    name: str = ""  # with its prefix
    max_output_tokens: int | None = None
    reasoning_effort: str | None = None
    extra_body: JsonObject = field(default_factory=dict, repr=False)
    elsewhere: bool = False  # the base URL is not the service's own


class _Variant(NamedTuple):
    """All that the head and tail depend on, besides the setup."""

    stream: bool
    loose: bool
    short_descriptions: bool
    loading: bool
    choice: ToolChoice
    only_tool: str | None


_Envelopes = dict[_Variant, tuple[bytes, bytes]]  # each a head and a tail


@dataclass(slots=True)
class _History:
    """One conversation as encoded so far."""

    downgrades: Downgrades
    loader: Loader | None
    envelopes: _Envelopes  # shared by all conversations with the same setup
    encoded: bytearray = field(default_factory=bytearray)  # the messages, with commas between them
    message_count: int = 0
    # Those of the latest reply's calls that were sent in another form, by their original ids.
    changed_calls: dict[str, Call] = field(default_factory=dict)


class Codec(ABC):
    """One protocol, set up for one model."""

    MESSAGES: ClassVar[str]  # the name of the field with the conversation
    HEADERS: ClassVar[dict[str, str]] = {}
    DECODER: ClassVar[type[Decoder]]

    def __init__(self, options: ModelOptions) -> None:
        self.options = options
        self.service = options.service
        self.origin = options.name
        self.binds_prefix = False  # a signature is refused once anything before it has changed
        self.always_streams = False
        self._envelopes: WeakKeyDictionary[Setup, _Envelopes] = WeakKeyDictionary()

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
    def user(self, parts: Sequence[str | Image]) -> list[JsonObject]:
        """The messages for a user turn."""

    @abstractmethod
    def assistant(self, text: str, calls: list[Call], native: JsonObject) -> list[JsonObject]:
        """The messages for a past reply. `calls` are legal. `native` is empty unless it may go back."""

    @abstractmethod
    def results(self, results: list[ToolResult]) -> list[JsonObject]:
        """The messages for the results of one reply's calls."""

    def can_force(self, setup: Setup) -> bool:
        """Whether the model obeys a tool choice of "required"."""
        return True

    def loader(self, setup: Setup, loose: bool) -> Loader | None:
        """How a model that loads tools is given those that a search finds. None uses the dispatcher."""
        return None

    def deferred(self, setup: Setup) -> bytes:
        """The tools to declare after the opening's, encoded, each with a comma before it."""
        return b""

    def decoder(self) -> Decoder:
        """A new decoder, for one reply."""
        return self.DECODER(self.origin)

    def encode(
        self,
        request: Request,
        stream: bool,
        extra_messages: Sequence[JsonObject] = (),
        extra_fields: JsonObject | None = None,
    ) -> Body:
        """The request's body. The extra messages and fields are for continuing a paused reply."""
        history = self._history(request)
        self._encode_new_messages(request, history)

        choice = request.tool_choice
        if reminder := self._call_reminder(request):
            choice = "auto"
            extra_messages = [*self.user([reminder]), *extra_messages]
        variant = _Variant(
            stream=stream,
            loose="strictness" in history.downgrades.disabled,
            short_descriptions="long descriptions" in history.downgrades.disabled,
            loading=history.loader is not None,
            choice=choice,
            only_tool=request.only_tool if choice == "required" else None,
        )
        if variant not in history.envelopes:
            history.envelopes[variant] = self._envelope(request.setup, variant)
        head, tail = history.envelopes[variant]

        if extra_fields:
            tail = tail.removesuffix(b"}") + _more_members(extra_fields) + b"}"
        if extra_messages:
            tail = _more_members(extra_messages) + tail
        return Body(head, history.encoded, tail)

    def annotate(self, request: Request, reply: Reply) -> Reply:
        """Keep with a reply how it was asked for, so that later requests have the same prefix."""
        notes = self._history(request).downgrades.note(len(request.messages), self.options.name)
        if reminder := self._call_reminder(request):
            notes["nudge"] = reminder
        if not notes:
            return reply
        return replace(reply, native=(reply.native or {}) | notes)

    def downgrade(self, request: Request, failure: RequestError) -> bool:
        """Make the conversation's requests plainer. Returns False if that cannot answer the refusal."""
        history = self._history(request)
        downgrades = history.downgrades

        def can_loosen() -> bool:
            loose = self.opening(request.setup, stream=False, loose=True)
            return loose != self.opening(request.setup, stream=False, loose=False)

        feature = downgrades.choose(request, failure, history.loader is not None, can_loosen)
        if feature is None:
            return False
        downgrades.disable(feature, len(request.messages))
        if self.binds_prefix and feature != "forcing":  # every other downgrade changes the prefix
            downgrades.disable("reasoning", len(request.messages))
        self._start_history(request, downgrades)
        return True

    def forget_downgrades(self, request: Request) -> None:
        """Forget the downgrades that drew no reply. The others are noted in their replies."""
        request.memo.pop(self, None)

    def _call_reminder(self, request: Request) -> str:
        """The words that stand in for a forced choice which the model would refuse or ignore."""
        if request.tool_choice != "required" or not request.setup.tools:
            return ""
        if self.can_force(request.setup) and "forcing" not in self._history(request).downgrades.disabled:
            return ""
        if request.only_tool:
            return f"Call the tool {request.only_tool} now."
        return "Call one of the tools now."

    def _history(self, request: Request) -> _History:
        history: _History | None = request.memo.get(self)
        if history is not None:
            return history
        downgrades = Downgrades.from_notes(request.messages, self.options.name)
        if self.binds_prefix:
            downgrades.reasoning_from = max(downgrades.reasoning_from, request.stale)
        return self._start_history(request, downgrades)

    def _start_history(self, request: Request, downgrades: Downgrades) -> _History:
        setup = request.setup
        loader = None
        if (
            searches(setup)
            and "loading" not in downgrades.disabled
            and self.service.loads(self.options.model)
        ):
            loader = self.loader(setup, loose="strictness" in downgrades.disabled)
        history = _History(downgrades, loader, self._envelopes.setdefault(setup, {}))
        request.memo[self] = history
        return history

    def _envelope(self, setup: Setup, variant: _Variant) -> tuple[bytes, bytes]:
        """The bytes before and after the messages."""
        self._check_tool_count(setup)
        offered = without_dispatcher(setup) if variant.loading else setup
        if variant.short_descriptions:
            offered = with_short_descriptions(offered)
        opening = self.opening(offered, variant.stream, variant.loose)
        choice = self.choice(opening, variant.choice, variant.only_tool) if setup.tools else {}
        fields = _merged(opening | choice, self.options.extra_body)
        # The choice may change from step to step, so it goes after the messages.
        closing = {key: fields.pop(key) for key in choice if key in fields}
        first_messages = fields.pop(self.MESSAGES, [])
        fields[self.MESSAGES] = first_messages

        head = b"{"
        deferred = self.deferred(setup) if variant.loading and fields.get("tools") else b""
        if deferred:
            head += b'"tools":[' + _members(fields.pop("tools")) + deferred + b"],"
        head += _members(fields).removesuffix(b"]")
        if first_messages:
            head += b","
        return head, b"]" + _more_members(closing) + b"}"

    def _check_tool_count(self, setup: Setup) -> None:
        limit = self.service.max_tools
        if limit and len(setup.tools) > limit and not self.options.elsewhere:
            built_in = sum(1 for tool in setup.tools if tool.builtin)
            raise RequestError(
                f"it takes at most {limit} tools, not {len(setup.tools)} ({built_in} built in)"
            )

    def _encode_new_messages(self, request: Request, history: _History) -> None:
        items: list[JsonObject] = []
        for index in range(history.message_count, len(request.messages)):
            message = request.messages[index]
            if isinstance(message, Reply):
                items += self._past_reply(message, index, request.setup, history)
            elif isinstance(message, UserMessage):
                parts = [part for part in message.parts if not is_blank(part)]
                items += self.user(parts or ["(empty message)"])
            else:
                items += self._past_results(message, index, history)
        history.encoded += _more_members(items) if history.encoded else _members(items)
        history.message_count = len(request.messages)

    def _past_reply(self, reply: Reply, index: int, setup: Setup, history: _History) -> list[JsonObject]:
        is_own = reply.origin == self.origin
        native = reply.native if is_own and reply.native else {}
        keeps_reasoning = is_own and index >= history.downgrades.reasoning_from

        calls = []
        history.changed_calls = {}
        for original in reply.calls:
            call = original
            if not keeps_reasoning:  # a signed call must go back as it came
                call = as_offered(call, setup, loading=history.loader is not None)
            call = _legal_call(call, keep_id=is_own)
            calls.append(call)
            if call is not original:
                history.changed_calls[original.id] = call

        reminder = self.user([native["nudge"]]) if "nudge" in native else []
        writer = history.loader or self
        return reminder + writer.assistant(reply.text, calls, native if keeps_reasoning else {})

    def _past_results(self, message: ToolResults, index: int, history: _History) -> list[JsonObject]:
        results = []
        for result in message.results:
            if result.call.id in history.changed_calls:
                result = replace(result, call=history.changed_calls[result.call.id])
            if result.images and index < history.downgrades.images_from:
                text = "\n".join([result.content, *map(image_placeholder, result.images)])
                result = ToolResult(result.call, text, is_error=result.is_error)
            results.append(result)
        writer = history.loader or self
        return writer.results(results)


def _members(container: Sequence[JsonObject] | JsonObject) -> bytes:
    """A JSON array or object without its brackets."""
    return to_json(container, inf_nan_mode="null")[1:-1]


def _more_members(container: Sequence[JsonObject] | JsonObject) -> bytes:
    """The same, ready to follow other members."""
    return b"," + _members(container) if container else b""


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


def _legal_call(call: Call, keep_id: bool) -> Call:
    """The call in a form that every service accepts in a history; the same object if it has that form.

    A service takes its own ids back. Another's odd id maps to the same portable one every time.
    """
    call_id = call.id
    if not keep_id and not _PORTABLE_ID.fullmatch(call_id):
        call_id = "call_" + blake2b(call_id.encode(), digest_size=12).hexdigest()
    name = call.name
    if not _LEGAL_NAME.fullmatch(name):
        name = "_" + re.sub(r"[^A-Za-z0-9_-]", "_", name[:63])
    arguments = object_text(call.arguments)
    if (call_id, name, arguments) == (call.id, call.name, call.arguments):
        return call
    return Call(call_id, name, arguments)
