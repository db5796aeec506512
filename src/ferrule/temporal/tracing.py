"""Gathers a run's spans, from whichever workers, under one `invoke_agent`. It travels as a W3C traceparent.

As in process, nothing is imported unless the program has imported OpenTelemetry itself.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def invocation(name: str, conversation_id: str) -> Iterator[str]:
    """Gives the new span's traceparent, which is empty where nothing is traced."""
    if "opentelemetry.trace" not in sys.modules:
        yield ""
        return
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    from ferrule.runtime.observers.telemetry import remote_invocation

    with remote_invocation(name, conversation_id) as span:
        carrier: dict[str, str] = {}
        TraceContextTextMapPropagator().inject(carrier, trace.set_span_in_context(span))
        yield carrier.get("traceparent", "")


def continue_trace(traceparent: str) -> None:
    """Make that span the parent of new ones, for the rest of the current task."""
    if traceparent and "opentelemetry.trace" in sys.modules:
        from opentelemetry import context
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        context.attach(TraceContextTextMapPropagator().extract({"traceparent": traceparent}))
