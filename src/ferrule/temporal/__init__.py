"""Runs an agent as a durable Temporal workflow: a `Worker` serves it, and a `RemoteAgent` uses it."""

from ferrule.errors import FerruleError, needs_extra

try:
    import temporalio  # noqa: F401
except ImportError:
    raise FerruleError(f"Temporal {needs_extra('temporal')}") from None

from ferrule.temporal.client import RemoteAgent, RemoteConversation
from ferrule.temporal.worker import Worker

__all__ = ["RemoteAgent", "RemoteConversation", "Worker"]
