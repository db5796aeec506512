"""What the protocols share in reading a reply. No I/O: bytes or JSON events in, a Reply out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

from pydantic_core import from_json, to_json

from ferrule.core.records import Call, JsonObject, Reply, Stop, Usage
from ferrule.providers.failures import RequestError, from_body
from ferrule.providers.sse import EventParser

MAX_JSON_BYTES = 16_000_000  # a plain reply, or one event of a stream
MAX_STREAM_BYTES = 256_000_000  # each token comes wrapped in some 300 bytes
MAX_NESTING = 200  # the JSON parser's own limit

# Decoders trust their protocol's shapes, so a reply of another shape raises one of these.
_MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError)

Reaction = Stop | Literal["continue", "retry"]


class Decoder(ABC):
    """Builds one reply, from a plain body or from events, over one request or several that continue it."""

    REACTIONS: ClassVar[Mapping[str, Reaction]]  # by stop reason; any other is a failure

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.pieces: list[str] = []  # the text so far
        self.restart()

    def restart(self) -> None:
        """Get ready for the next response."""
        self.done = False  # the last event has come
        self.reason = ""
        self.detail = ""
        self.counts: JsonObject = {}

    @abstractmethod
    def whole(self, body: JsonObject) -> None:
        """Take a plain reply."""

    @abstractmethod
    def event(self, event: JsonObject) -> None:
        """Take one event of a stream."""

    @abstractmethod
    def usage(self) -> Usage:
        """What the latest response cost."""

    @abstractmethod
    def content(self) -> tuple[str, list[Call], JsonObject | None]:
        """The text, the calls, and whatever else must be sent back."""

    def continuation(self) -> tuple[list[JsonObject], JsonObject]:
        """The messages and fields to add to the request, after a "continue" reaction."""
        return [], {}

    def end_of_events(self) -> None:
        """Take the `[DONE]` marker, which only Chat Completions gives a meaning."""
        return

    def reaction(self) -> Reaction:
        if not self.reason:
            raise RequestError("the reply ended before it was complete", retry=True)
        if not isinstance(self.reason, str) or self.reason not in self.REACTIONS:
            raise RequestError(f"the model stopped without an answer ({self._why()})")
        return self.REACTIONS[self.reason]

    def reply(self) -> Reply:
        """The finished reply. Raises ModelError if there is none."""
        stop = self.reaction()
        if stop == "continue" or stop == "retry":
            raise RequestError(
                f"the model gave no usable reply ({self._why()})", retry=stop == "retry", wait=0
            )
        try:
            text, calls, native = self.content()
        except _MISSHAPEN as error:
            raise _off_protocol(error) from None
        detail = "" if stop == "finished" else self._why()
        return Reply(text, tuple(calls), stop, self.usage(), self.origin, native, detail)

    def _why(self) -> str:
        return f"{self.reason}: {self.detail}" if self.detail else self.reason


class Reader:
    """Feeds one response's bytes to a decoder, within the limits."""

    def __init__(self, decoder: Decoder, stream: bool) -> None:
        self.decoder = decoder
        self._events = EventParser() if stream else None
        self._chunks: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._events is None:
            _check_size(self._size, MAX_JSON_BYTES)
            self._chunks.append(chunk)
        else:
            _check_size(self._size, MAX_STREAM_BYTES)
            self._take(self._events.feed(chunk), self.decoder.event)
            _check_size(self._events.held, MAX_JSON_BYTES)

    def close(self) -> None:
        if self._events is None:
            self._take([b"".join(self._chunks)], self.decoder.whole)
            return
        self._take(self._events.close(), self.decoder.event)
        if self._events.stray and not self.decoder.reason:
            self._take([bytes(self._events.stray)], self.decoder.whole)

    def _take(self, documents: list[bytes], take: Callable[[JsonObject], None]) -> None:
        pieces = self.decoder.pieces
        known = len(pieces)
        for document in documents:
            if self.decoder.done or not document:
                continue
            _check_size(len(document), MAX_JSON_BYTES)
            try:
                data = from_json(document)
            except ValueError as error:
                if document.startswith(b"[DONE]"):
                    self.decoder.end_of_events()
                    continue
                raise _unparsed(document, error) from None
            if type(data) is not dict or data.get("error"):
                raise from_body(data)
            try:
                take(data)
            except _MISSHAPEN as error:
                raise _off_protocol(error) from None
        if len(pieces) > known and set(map(type, pieces[known:])) != {str}:
            raise _off_protocol(TypeError("its text is not a string"))


def _off_protocol(error: Exception) -> RequestError:
    return RequestError(f"the reply does not follow the protocol ({error!r}); check the base URL")


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise RequestError(f"the reply is larger than the limit of {limit:,} bytes")


def _unparsed(document: bytes, error: ValueError) -> RequestError:
    if "recursion limit" in str(error):
        return RequestError(f"the reply is nested deeper than the limit of {MAX_NESTING} levels")
    if "EOF while parsing" in str(error):
        return RequestError("the reply ended before it was complete", retry=True)
    return RequestError(f"the reply is not JSON ({error}): {document[:2000].decode(errors='replace')}")


def read_call(id: Any, name: Any, arguments: Any) -> Call:
    """A call from whatever a server put in its fields."""
    if not isinstance(arguments, str):
        arguments = "" if arguments is None else to_json(arguments).decode()
    return Call(str(id or ""), str(name or ""), arguments)


def count(counts: Any, key: str, inner: str | None = None) -> int:
    """A token count that may be absent or null at any level."""
    value = counts.get(key) if type(counts) is dict else None
    if value is not None and inner:
        return count(value, inner)
    return value if isinstance(value, int) else 0
