"""Cuts a streamed response into events. Bytes go in, split anywhere, and each event's JSON comes out."""

from codecs import BOM_UTF8
from typing import Protocol

_DATA_FIELD = b"data:"
_OTHER_FIELDS = (b"event:", b":", b"id:", b"retry:")


class Framing(Protocol):
    """Reads one response's stream. It raises RequestError if the stream is damaged."""

    @property
    def buffered(self) -> int:
        """How many bytes wait for the end of their event."""

    @property
    def unframed(self) -> bytes:
        """What was no part of any event: a plain body sent in place of a stream, or a bare error."""

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the data of each event that `chunk` completes."""

    def close(self) -> list[bytes]:
        """Return the data of any event that the end of the stream completes."""


class ServerSentEvents:
    """The usual framing. Every protocol names an event's type inside its data, so only that is read."""

    def __init__(self) -> None:
        self._unframed = bytearray()
        self._partial_line = bytearray()
        self._data: list[bytes] = []  # the lines of the event so far
        self._data_size = 0
        self._after_cr = False

    @property
    def buffered(self) -> int:
        return len(self._partial_line) + self._data_size + len(self._unframed)

    @property
    def unframed(self) -> bytes:
        return bytes(self._unframed)

    def feed(self, chunk: bytes) -> list[bytes]:
        events = []
        for line in self._whole_lines(chunk):
            if not line:
                if self._data:
                    events.append(b"\n".join(self._data))
                    self._data = []
                    self._data_size = 0
                continue
            line = line.removeprefix(BOM_UTF8)
            if line.startswith(_DATA_FIELD):
                self._data.append(line.removeprefix(_DATA_FIELD).lstrip())
                self._data_size += len(line)
            elif line and not line.startswith(_OTHER_FIELDS):
                self._unframed += line + b"\n"
        return events

    def close(self) -> list[bytes]:
        if any(field.startswith(self._partial_line) for field in (_DATA_FIELD, *_OTHER_FIELDS)):
            self._partial_line.clear()  # the stream was cut within a field's name
        return self.feed(b"\n\n\n")

    def _whole_lines(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        if self._after_cr:  # a CRLF may be split between two chunks
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = chunk.split(b"\n")
        if lines and self._partial_line:
            lines[0] = bytes(self._partial_line) + lines[0]
            self._partial_line.clear()
        self._partial_line += rest
        return lines
