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

    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": conversation_id}
    span = trace.get_tracer("ferrule").start_span(
        f"invoke_agent {name}", None, trace.SpanKind.CLIENT, attributes
    )
    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier, trace.set_span_in_context(span))
    try:
        yield carrier.get("traceparent", "")
    except BaseException as error:  # by its type only, as its text may hold secrets
        span.set_attribute("error.type", type(error).__name__)
        span.set_status(trace.StatusCode.ERROR)
        raise
    finally:
        span.end()


def continue_trace(traceparent: str) -> None:
    """For the rest of the current task."""
    if traceparent and "opentelemetry.trace" in sys.modules:
        from opentelemetry import context
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        context.attach(TraceContextTextMapPropagator().extract({"traceparent": traceparent}))
