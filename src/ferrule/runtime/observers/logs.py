"""A line in the `ferrule` logger for each step and call. Prompts, arguments and results stay out of it."""

import logging

from ferrule.core.records import Checked, Ended, Pruned, Reply, Result
from ferrule.runtime.ports import Observer, Recorded, RunEvent
from ferrule.runtime.recorder import logger


class LoggingObserver:
    """Logs at INFO."""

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
            tokens = f"tokens {usage.input_tokens} in, {usage.output_tokens} out"
            return f"step {transcript.run.steps}: calls {names}, {tokens}"
        case Checked() if transcript.calls[record.call_id].is_held:
            return f"call {record.call_id!r} is held"
        case Result():
            name = transcript.calls[record.call_id].call.name
            return f"call {record.call_id!r} to {name!r}: {record.outcome} in {record.seconds:.3f} s"
        case Pruned():
            return f"pruned to about {transcript.view.size} tokens"
        case Ended():
            return f"ended: {record.status}"
    return None
