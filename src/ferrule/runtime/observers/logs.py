"""A line in the `ferrule` logger for each step, plan and call. It holds no prompt, value or result."""

import logging

from ferrule.core.records import Checked, Ended, Planned, Pruned, Reply, Result, Usage
from ferrule.runtime.ports import Observer, Recorded, RunEvent
from ferrule.runtime.recorder import logger


class LoggingObserver:
    """Logs at INFO."""

    follows_programs = True

    def notify(self, event: RunEvent) -> None:
        """See `Observer.notify`."""
        if isinstance(event, Recorded) and (line := _line_for(event)):
            conversation_id = event.conversation_id
            logger.info("%s %s", conversation_id, line, extra={"conversation_id": conversation_id})


def default_observers() -> list[Observer]:
    """The logging observer, if anybody would read its lines."""
    return [LoggingObserver()] if logger.isEnabledFor(logging.INFO) else []


def _line_for(event: Recorded) -> str | None:
    transcript = event.transcript
    match record := event.record:
        case Reply(usage=usage):
            names = [call.name for call in record.calls]
            return f"step {transcript.run.steps}: calls {names}, {_tokens(usage)}"
        case Planned(usage=usage):
            outcome = "failed" if record.failure else f"entries {len(record.entries)}"
            return f"plan by {record.model!r}: {outcome}, {_tokens(usage)}"
        case Checked() if transcript.calls[record.call_id].is_held:
            return f"call {record.call_id!r} is held"
        case Result():
            name = transcript.calls[record.call_id].call.name
            return f"call {record.call_id!r} to {name!r}: {record.outcome} in {record.seconds:.3f} s"
        case Pruned():
            return f"pruned to about {transcript.view.size} tokens"
        case Ended() if not transcript.program:
            return f"ended: {record.status}"
    return None


def _tokens(usage: Usage) -> str:
    return f"tokens {usage.input_tokens} in, {usage.output_tokens} out"
