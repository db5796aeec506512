"""Server-sent events: bytes in, split anywhere, and each event's data out."""

from codecs import BOM_UTF8

_OTHER_FIELDS = (b"event:", b":", b"id:", b"retry:")


class EventParser:
    """Every protocol names an event's type inside its data, so the other fields are skipped.

    Lines that are no field at all collect in `stray`: they are a plain body, or an error sent bare.
    """

    def __init__(self) -> None:
        self.stray = bytearray()
        self._line = bytearray()
        self._data: list[bytes] = []
        self._data_size = 0
        self._after_cr = False

    @property
    def held(self) -> int:
        """Bytes that wait for the end of their event."""
        return len(self._line) + self._data_size + len(self.stray)

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the data of each event that `chunk` completes."""
        if self._after_cr or b"\r" in chunk:
            chunk = self._with_plain_newlines(chunk)
        *lines, rest = chunk.split(b"\n")
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest
        events = []
        data, size = self._data, self._data_size
        for line in lines:
            if not line:
                if data:
                    events.append(b"\n".join(data))
                    data, size = [], 0
            elif line.startswith(b"data:") or (line := line.removeprefix(BOM_UTF8)).startswith(b"data:"):
                data.append(line[5:].lstrip())
                size += len(line)
            elif line and not line.startswith(_OTHER_FIELDS):
                self.stray += line + b"\n"
        self._data, self._data_size = data, size
        return events

    def close(self) -> list[bytes]:
        """Return the last event, if the stream ended without a blank line."""
        if any(field.startswith(self._line) for field in (b"data:", *_OTHER_FIELDS)):
            self._line.clear()  # cut within a field's name
        return self.feed(b"\n\n\n")

    def _with_plain_newlines(self, chunk: bytes) -> bytes:
        if not chunk:
            return chunk
        skip = self._after_cr and chunk.startswith(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        return chunk[skip:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
