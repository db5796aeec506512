"""ferrule's exceptions, split by who must act. A mistake in calling code is a TypeError or ValueError."""

from typing import Any


class FerruleError(Exception):
    """The base of every exception that ferrule defines."""


class ToolError(FerruleError):
    """Raised by a tool to tell the model what went wrong, in words that it can act on.

    `transient=True` marks a failure that may pass, so an idempotent call is tried again first.
    `unknown=True` says that a write may have taken effect, so a person decides before it runs again. The
    same follows without it if the error is raised while handling a timeout or a lost connection.
    """

    def __init__(self, message: str, *, transient: bool = False, unknown: bool = False) -> None:
        super().__init__(message)
        self.transient = transient
        self.unknown = unknown


class ModelError(FerruleError):
    """The model could not be loaded or reached, or gave no usable reply.

    Nothing is lost: `error.conversation.resume()` sends the request again and reruns no tool.
    `status` is the HTTP status, if one came. `overflow` says that the request was larger than the model's
    window, and `outage` that another model might answer.
    """

    def __init__(
        self, message: str, *, status: int | None = None, overflow: bool = False, outage: bool | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.overflow = overflow
        if outage is None:
            service_failed = status is None or status >= 500 or status in (408, 429)
            outage = service_failed and not overflow
        self.outage = outage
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


class OwnerError(FerruleError, PermissionError):
    """The conversation was opened with another `owner` than it has. Nothing of it is shown or changed."""


def needs_extra(extra: str) -> str:
    """The end of a sentence that says how to install an optional part of ferrule."""
    # The command installs from a path, since the name "ferrule" on a package index could be a stranger's.
    return f'needs the extra [{extra}]; in a clone of ferrule, run: pip install ".[{extra}]"'
