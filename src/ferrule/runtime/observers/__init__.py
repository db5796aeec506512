"""ferrule's own `Observer`s: logging, streams and OpenTelemetry. One that nobody reads is never made."""

import sys

from ferrule.runtime.config import AgentConfig
from ferrule.runtime.observers.logs import default_observers
from ferrule.runtime.ports import Observer


def observers_of(agent: AgentConfig, traced: bool = True) -> list[Observer]:
    """The observers for one run of this agent: the user's own, logging and, if `traced`, telemetry."""
    observers = [*agent.observers, *default_observers()]
    # A program that has not imported OpenTelemetry has not set it up, and pays only for this look.
    if traced and agent.telemetry and "opentelemetry.trace" in sys.modules:
        from ferrule.runtime.observers.telemetry import TelemetryObserver, is_set_up

        if is_set_up():
            observers.append(TelemetryObserver(agent))
    return observers
