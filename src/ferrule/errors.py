"""ferrule's exceptions, split by who must act. A mistake in calling code is a TypeError or ValueError."""

from typing import Any


class FerruleError(Exception):
    """The base of every exception that ferrule defines."""


class ToolError(FerruleError):
    """Raised by a tool to tell the model what went wrong, in words that it can act on.

    `transient=True` marks a failure that may pass, so an idempotent call is tried again first.
    """

    def __init__(self, message: str, *, transient: bool = False) -> None:
        super().__init__(message)
        self.transient = transient


class ModelError(FerruleError):
    """The model could not be loaded or reached, or gave no usable reply.

    Nothing is lost: `error.conversation.resume()` sends the request again and reruns no tool.
    """

    def __init__(
        self, message: str, *, status: int | None = None, overflow: bool = False, outage: bool | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.overflow = overflow  # the request was larger than the model's window
        passing = not overflow and (status is None or status >= 500 or status in (408, 429))
        self.outage = passing if outage is None else outage  # another model might answer
        self.conversation: Any = None


class NoAnswerError(FerruleError):
    """`Run.output` was read on a run that ended without an answer."""


class JournalError(FerruleError):
    """The journal cannot be read or written. No write runs unless it has been recorded.

    If it stopped a run, `error.conversation.resume()` saves what is missing and goes on.
    """

    conversation: Any = None


class BusyError(FerruleError, RuntimeError):
    """The conversation is already running."""


def needs_extra(extra: str) -> str:
    """By path: ferrule is on no package index, where its name could be a stranger's."""
    return f'needs the extra [{extra}]; in a clone of ferrule, run: pip install ".[{extra}]"'
