"""Reads a tool's exception: whether the call may have taken effect or be retried, and what to tell the model.

The exception that a tool raises is often only the last of several. `exception_chain` finds the others, and
`delivery` reads each one alone. This module weighs them together. One lost request anywhere in the chain
is enough to leave a write's outcome unknown, even if a later attempt was plainly refused.
"""

from collections.abc import Iterable

from ferrule.core.content import encodable
from ferrule.errors import ToolError
from ferrule.secrets import mask
from ferrule.tools.delivery import Delivery, delivery_of, is_connect_error
from ferrule.tools.exception_chain import attribute, whole_chain, wrapped_chain

_MOST_CHARS_SHOWN = 2_000
_MOST_CHARS_MASKED = 100_000  # far more than is shown, so that the cut falls in no secret that is shown
_MOST_CHARS_READ = 1_000_000
_MOST_ERRORS_SHOWN = 3


class Severed(ConnectionError):
    """The other side went away in mid-call. The call may have taken effect, and is never sent again."""


def may_have_taken_effect(error: BaseException) -> bool:
    """Whether a write that raised this may have been carried out, so that its outcome is unknown."""
    chain = whole_chain(error)
    if any(isinstance(link, Severed) for link in chain):
        return True
    deliveries = {id(link): delivery_of(link) for link in chain}

    # A client's ConnectTimeout wraps the socket's TimeoutError, which alone would count as lost.
    while_connecting: set[int] = set()
    for link in chain:
        if is_connect_error(link) and not _is_low_level(link):
            while_connecting.update(id(inner) for inner in wrapped_chain(link) if _is_low_level(inner))

    for link in chain:
        if id(link) in while_connecting:
            continue
        if deliveries[id(link)] is Delivery.LOST:
            return True
        if deliveries[id(link)] is Delivery.NETWORK_FAILURE:
            causes = {deliveries.get(id(inner)) for inner in wrapped_chain(link)}
            if Delivery.NOT_SENT not in causes:
                return True
    return False


def is_retryable(error: BaseException) -> bool:
    """Whether the failure may pass, so that an idempotent call may be sent again."""
    chain = whole_chain(error)
    if any(isinstance(link, Severed) for link in chain):
        return False
    if isinstance(error, ToolError):
        return bool(attribute(error, "transient"))
    if isinstance(error, BaseExceptionGroup):
        return all(is_retryable(member) for member in error.exceptions)
    if may_have_taken_effect(error):
        return True
    for link in chain:  # the outermost exception that says anything decides
        delivery = delivery_of(link)
        if delivery is not None:
            return delivery is not Delivery.REJECTED
    return False


def describe(error: BaseException, secrets: Iterable[str] = ()) -> str:
    """The exception for the model: its type and text, with no traceback and no secret."""
    secrets = tuple(secrets)
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(describe(member, secrets) for member in error.exceptions[:_MOST_ERRORS_SHOWN])
    try:
        text = str(error)
    except Exception:
        text = ""
    text = _without_traceback(text[:_MOST_CHARS_READ])
    if not isinstance(error, ToolError):
        text = text[:_MOST_CHARS_MASKED]
    text = mask(encodable(text), secrets)
    if not text:
        return type(error).__name__
    if isinstance(error, ToolError):
        return text
    if len(text) > _MOST_CHARS_SHOWN:
        text = text[:_MOST_CHARS_SHOWN] + "…"
    return f"{type(error).__name__}: {text}"


def _is_low_level(error: BaseException) -> bool:
    """Whether it comes from a socket layer, which reports connecting and reading with the same classes."""
    package = type(error).__module__.partition(".")[0]
    return package in ("builtins", "ssl", "anyio")


def _without_traceback(text: str) -> str:
    """Subprocesses and remote calls put their traceback in the message. Only its last line is kept."""
    before, heading, trace = text.partition("Traceback (most recent call last):")
    if not heading:
        return text
    last_line = trace.strip().rpartition("\n")[2]
    return before + last_line
