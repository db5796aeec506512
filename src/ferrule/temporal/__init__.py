"""Runs an agent as a durable Temporal workflow: a `Worker` serves it, and a `RemoteAgent` uses it."""

from ferrule.errors import FerruleError

try:
    import temporalio  # noqa: F401
except ImportError:
    raise FerruleError("Temporal needs the `temporal` extra: pip install 'ferrule[temporal]'") from None

from ferrule.temporal.client import RemoteAgent, RemoteConversation
from ferrule.temporal.worker import Worker

__all__ = ["RemoteAgent", "RemoteConversation", "Worker"]
