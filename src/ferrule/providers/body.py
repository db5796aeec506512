"""The body of a request, kept in parts until it is sent."""


class Body:
    """`bytes(body)` joins the parts, and `len(body)` is the size of the result.

    `messages` is the conversation's own buffer, which only grows. Sharing it means that a request which
    waits for its reply keeps no copy of the conversation.
    """

    __slots__ = ("_head", "_messages", "_messages_size", "_tail")

    def __init__(self, head: bytes, messages: bytes | bytearray = b"", tail: bytes = b"") -> None:
        self._head = head
        self._messages = messages
        self._messages_size = len(messages)
        self._tail = tail

    def __len__(self) -> int:
        return len(self._head) + self._messages_size + len(self._tail)

    def __bytes__(self) -> bytes:
        with memoryview(self._messages) as messages:
            return b"".join((self._head, messages[: self._messages_size], self._tail))
