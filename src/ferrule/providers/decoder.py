"""What the protocols share in reading a reply. No I/O: bytes go in, and a Reply comes out.

A `ResponseReader` cuts one response into JSON documents, and gives them to the protocol's `Decoder`. When
the response is over, the stop reason decides what happens next, by the decoder's table of `REACTIONS`.

Nothing in a reply is trusted. Whatever its shape, size or numbers, the only error is a RequestError.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

from pydantic_core import from_json, to_json

from ferrule.core.records import Call, JsonObject, Reply, Stop, Usage
from ferrule.providers.failures import RequestError, from_body
from ferrule.providers.framing import Framing

MAX_JSON_BYTES = 16_000_000  # a plain reply, or one event of a stream
MAX_STREAM_BYTES = 256_000_000  # each token comes wrapped in some 300 bytes
MAX_NESTING = 200  # the JSON parser's own limit
MAX_TOKEN_COUNT = 100_000_000  # in one response; far more than any context window

# Decoders trust their protocol's shapes, so a reply of another shape raises one of these.
_SHAPE_ERRORS = (LookupError, TypeError, AttributeError, ValueError, OverflowError)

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
        self.token_counts: JsonObject = {}

    @abstractmethod
    def take_body(self, body: JsonObject) -> None:
        """Take a plain reply."""

    @abstractmethod
    def take_event(self, event: JsonObject) -> None:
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
        """What to do about the latest response. Raises RequestError if it is incomplete or has failed."""
        if not self.reason:
            raise RequestError("the reply ended before it was complete", retry=True)
        if not isinstance(self.reason, str) or self.reason not in self.REACTIONS:
            raise RequestError(f"the model stopped without an answer ({self._explanation()})")
        return self.REACTIONS[self.reason]

    def reply(self) -> Reply:
        """The finished reply. Raises RequestError if there is none."""
        stop = self.reaction()
        if stop == "continue" or stop == "retry":
            message = f"the model gave no usable reply ({self._explanation()})"
            raise RequestError(message, retry=stop == "retry", wait=0)
        try:
            text, calls, native = self.content()
        except _SHAPE_ERRORS as error:
            raise _protocol_error(error) from None
        detail = "" if stop == "finished" else self._explanation()
        return Reply(
            text,
            tuple(calls),
            stop=stop,
            usage=self.usage(),
            origin=self.origin,
            native=native,
            detail=detail,
        )

    def _explanation(self) -> str:
        return f"{self.reason}: {self.detail}" if self.detail else self.reason


class ResponseReader:
    """Feeds one response's bytes to a decoder, within the limits. A plain response has no framing."""

    def __init__(self, decoder: Decoder, framing: Framing | None) -> None:
        self.decoder = decoder
        self._framing = framing
        self._chunks: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> None:
        """Take the next bytes of the response."""
        self._size += len(chunk)
        if self._framing is None:
            if self._size > MAX_JSON_BYTES:
                raise _too_large(MAX_JSON_BYTES)
            self._chunks.append(chunk)
        else:
            if self._size > MAX_STREAM_BYTES:
                raise _too_large(MAX_STREAM_BYTES)
            self._decode(self._framing.feed(chunk), self.decoder.take_event)
            if self._framing.buffered > MAX_JSON_BYTES:
                raise _too_large(MAX_JSON_BYTES)

    def close(self) -> None:
        """Take the end of the response."""
        if self._framing is None:
            self._decode([b"".join(self._chunks)], self.decoder.take_body)
            return
        self._decode(self._framing.close(), self.decoder.take_event)
        if not self.decoder.reason:
            self._decode([self._framing.unframed], self.decoder.take_body)

    def _decode(self, documents: list[bytes], take: Callable[[JsonObject], None]) -> None:
        pieces_before = len(self.decoder.pieces)
        for document in documents:
            if self.decoder.done or not document:
                continue
            if len(document) > MAX_JSON_BYTES:
                raise _too_large(MAX_JSON_BYTES)
            try:
                data = from_json(document)
            except ValueError as error:
                if document.startswith(b"[DONE]"):
                    self.decoder.end_of_events()
                    continue
                raise _parse_error(document, error) from None
            if not isinstance(data, dict) or data.get("error"):
                raise from_body(data)
            try:
                take(data)
            except _SHAPE_ERRORS as error:
                raise _protocol_error(error) from None
        for piece in self.decoder.pieces[pieces_before:]:
            if not isinstance(piece, str):
                raise _protocol_error(TypeError("its text is not a string"))


def _protocol_error(error: Exception) -> RequestError:
    return RequestError(f"the reply does not follow the protocol ({error!r}); check the base URL")


def _too_large(limit: int) -> RequestError:
    return RequestError(f"the reply is larger than the limit of {limit:,} bytes")


def _parse_error(document: bytes, error: ValueError) -> RequestError:
    if "recursion limit" in str(error):
        return RequestError(f"the reply is nested deeper than the limit of {MAX_NESTING} levels")
    if "EOF while parsing" in str(error):
        return RequestError("the reply ended before it was complete", retry=True)
    return RequestError(f"the reply is not JSON ({error}): {document[:2000].decode(errors='replace')}")


def read_call(call_id: Any, name: Any, arguments: Any) -> Call:
    """A call from whatever a server put in its fields."""
    if arguments is None:
        arguments = ""
    elif not isinstance(arguments, str):
        arguments = to_json(arguments).decode()
    return Call(str(call_id or ""), str(name or ""), arguments)


def read_count(counts: Any, *path: str) -> int:
    """The token count at a path of keys. One that is absent, negative or no number counts as 0.

    Raises RequestError for a count that is too large to be true, as it would be stored, and would spoil
    the conversation's budget and its estimates of size from then on.
    """
    value = counts
    for key in path:
        if not isinstance(value, dict) or key not in value:
            return 0
        value = value[key]
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            return 0
    if type(value) not in (int, float) or not value > 0:  # NaN is not above 0
        return 0
    if value > MAX_TOKEN_COUNT:
        raise RequestError(f"the reply's {path[-1]} is over {MAX_TOKEN_COUNT:,}, which cannot be true")
    count: int = math.ceil(value)
    return count
