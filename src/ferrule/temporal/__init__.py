"""Runs an agent as a durable Temporal workflow: a `Worker` serves it, and a `RemoteAgent` uses it.

The workflow runs the one loop, with a `WorkflowLog` for its records and `WorkflowSteps` for all that needs
user code, a clock or chance. Each such step is a job: an activity, in which a worker takes the same step that
it would take in process, on a copy of the transcript, and reports the records that came of it.

    client ── command ──▶ workflow ── job ──▶ activities ─▶ LocalSteps, Execution
           ◀── pages ───           ◀─ report ─

So the workflow decides only which call runs when. What to send, when to prune and when to stop is decided by
workers and stands in the history as records, and a ferrule that would decide otherwise can still replay it.
"""

from ferrule.errors import FerruleError, needs_extra

try:
    import temporalio  # noqa: F401
except ImportError:
    raise FerruleError(f"Temporal {needs_extra('temporal')}") from None

from ferrule.temporal.client import RemoteAgent, RemoteConversation
from ferrule.temporal.worker import Worker

__all__ = ["RemoteAgent", "RemoteConversation", "Worker"]
