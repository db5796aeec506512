"""Cuts a streamed response into events. Bytes go in, split anywhere, and each event's JSON comes out."""

from codecs import BOM_UTF8
from typing import Protocol

_DATA_FIELD = b"data:"
_DATA_START = len(_DATA_FIELD)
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
            if not line:  # the end of an event
                if self._data:
                    events.append(b"\n".join(self._data))
                    self._data = []
                    self._data_size = 0
            elif line.startswith(_DATA_FIELD):
                self._data.append(line[_DATA_START:].lstrip())
                self._data_size += len(line)
            elif not line.startswith(_OTHER_FIELDS):
                self._unframed += line + b"\n"
        return events

    def close(self) -> list[bytes]:
        if any(field.startswith(self._partial_line) for field in (_DATA_FIELD, *_OTHER_FIELDS)):
            self._partial_line.clear()  # the stream was cut within a field's name
        return self.feed(b"\n\n\n")

    def _whole_lines(self, chunk: bytes) -> list[bytes]:
        """The lines that `chunk` completes, without line endings or byte order marks."""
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
        if lines and (lines[0].startswith(BOM_UTF8) or BOM_UTF8 in chunk):
            lines = [line.removeprefix(BOM_UTF8) for line in lines]
        return lines
