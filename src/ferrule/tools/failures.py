"""Reads a tool's exception: what to tell the model, and whether the failure may pass."""

from collections.abc import Iterable
from typing import Literal

from ferrule.core.content import encodable
from ferrule.errors import ToolError
from ferrule.secrets import mask

# "refused": the other side did nothing. "lost": the request may have arrived, but no answer came.
Transient = Literal["refused", "lost"]

_MOST_CHARS = 2_000
_MOST_MASKED = 1_000_000
_STATUSES: dict[object, Transient] = {
    408: "refused",
    429: "refused",
    503: "refused",
    500: "lost",
    502: "lost",
    504: "lost",
}
# By name, since the HTTP, mail and database clients share no base class and need not be installed.
_CLASSES: dict[str, Transient] = {
    **dict.fromkeys(("ConnectionRefusedError", "ConnectError", "ConnectTimeout"), "refused"),
    **dict.fromkeys(("ClientConnectorError", "ConnectionTimeoutError", "PoolTimeout", "gaierror"), "refused"),
    **dict.fromkeys(("ConnectionError", "TimeoutError", "Timeout", "TimeoutException"), "lost"),
    **dict.fromkeys(
        ("NetworkError", "RemoteProtocolError", "ChunkedEncodingError", "IncompleteRead"), "lost"
    ),
    **dict.fromkeys(("ClientConnectionError", "ClientPayloadError", "APIConnectionError"), "lost"),
    **dict.fromkeys(("SMTPServerDisconnected", "ReadTimeoutError"), "lost"),
}


class Severed(ConnectionError):
    """The other side went away in mid-call. It is "lost", and not even an idempotent call is sent again."""


def transience(error: BaseException) -> Transient | None:
    if isinstance(error, ToolError):
        return "refused" if error.transient else None
    if isinstance(error, BaseExceptionGroup):
        kinds = {transience(inner) for inner in error.exceptions}
        return "lost" if "lost" in kinds else kinds.pop() if len(kinds) == 1 else None
    if isinstance(reason := getattr(error, "reason", None), OSError):  # urllib's wrapper
        return transience(reason)
    for holder in (error, getattr(error, "response", None)):
        for attribute in ("status_code", "status"):
            if isinstance(status := getattr(holder, attribute, None), int):
                return _STATUSES.get(status)
    return next((_CLASSES[kind.__name__] for kind in type(error).__mro__ if kind.__name__ in _CLASSES), None)


def describe(error: BaseException, secrets: Iterable[str] = ()) -> str:
    """The exception for the model: its type and text, with no traceback and no secret."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(describe(inner, secrets) for inner in error.exceptions[:3])
    try:
        text = str(error)
    except Exception:
        text = ""
    text = mask(encodable(_without_traceback(text[:_MOST_MASKED])), secrets)
    if isinstance(error, ToolError) and text:
        return text
    if len(text) > _MOST_CHARS:
        text = text[:_MOST_CHARS] + "…"
    return f"{type(error).__name__}: {text}".removesuffix(": ")


def _without_traceback(text: str) -> str:
    """Subprocesses and remote calls put their traceback in the message."""
    before, found, after = text.partition("Traceback (most recent call last):")
    return before + after.strip().rpartition("\n")[2] if found else text
