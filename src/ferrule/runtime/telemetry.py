"""OpenTelemetry spans and metrics, by the GenAI conventions. Imported only once a provider is set up."""

import json
import os
import time
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from opentelemetry import context, metrics, trace

from ferrule.core.records import Interrupted, Record, Reply, Result, Started, Usage
from ferrule.core.turn import CallState
from ferrule.secrets import mask

if TYPE_CHECKING:
    from ferrule.runtime.session import Session

_PROVIDERS = {"openai-chat": "openai", "gemini": "gcp.gemini", "azure": "azure.ai.openai"}
_CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_TOKEN_BUCKETS = [4.0**power for power in range(14)]
_SECONDS_BUCKETS = [0.01 * 2**power for power in range(14)]
_tracer = trace.get_tracer("ferrule")


def is_set_up() -> bool:
    unset = (trace.ProxyTracerProvider, trace.NoOpTracerProvider)
    has_metrics = not type(metrics.get_meter_provider()).__module__.startswith("opentelemetry.metrics")
    return has_metrics or not isinstance(trace.get_tracer_provider(), unset)


@cache
def _histograms() -> tuple[metrics.Histogram, metrics.Histogram]:
    create = metrics.get_meter("ferrule").create_histogram
    return (
        create("gen_ai.client.token.usage", "{token}", explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS),
        create("gen_ai.client.operation.duration", "s", explicit_bucket_boundaries_advisory=_SECONDS_BUCKETS),
    )


class Telemetry:
    """Follows one stretch of a run. Exceptions go on spans by type only: their text may hold secrets."""

    def __init__(self, session: "Session") -> None:
        self._session = session
        asked = os.environ.get(_CONTENT_VARIABLE, "").lower() in ("true", "span_only", "span_and_event")
        self._content = asked or session.settings.telemetry == "content"
        self._calls: dict[str, trace.Span] = {}
        self._context: context.Context | None = None

    async def run(self, work: Awaitable[None]) -> None:
        session, name = self._session, self._session.settings.name
        run = session.transcript.run
        before = run.usage
        attributes = self._model(session.settings.model.name) | {"gen_ai.agent.name": name}
        with self._span("invoke_agent", name, attributes, trace.SpanKind.INTERNAL) as span:
            self._context = context.get_current()
            if self._content:
                texts = [getattr(part, "text", part) for part in run.prompt.parts]
                span.set_attribute("gen_ai.input.messages", _message("user", texts))
            try:
                await work
            finally:
                spent = _tokens(run.usage)
                span.set_attributes({key: spent[key] - value for key, value in _tokens(before).items()})
            span.set_attribute("ferrule.run.status", run.ended.status if run.ended else "paused")

    async def request(self, work: Awaitable[Reply]) -> Reply:
        name, began = self._session.settings.model.name, time.perf_counter()
        attributes = self._model(name) | {"gen_ai.operation.name": "chat"}
        tokens, seconds = _histograms()
        with self._span(
            "chat", attributes["gen_ai.request.model"], attributes, trace.SpanKind.CLIENT
        ) as span:
            try:
                reply = await work
            except BaseException as error:
                seconds.record(time.perf_counter() - began, attributes | {"error.type": type(error).__name__})
                raise
            answered = self._model(reply.model or name)
            attributes["gen_ai.provider.name"] = answered["gen_ai.provider.name"]
            attributes["gen_ai.response.model"] = answered["gen_ai.request.model"]
            finish = {"truncated": "length", "refused": "content_filter"}.get(reply.stop)
            finish = finish or ("tool_call" if reply.calls else "stop")
            span.set_attributes(
                {**attributes, **_tokens(reply.usage), "gen_ai.response.finish_reasons": [finish]}
            )
            if self._content:
                span.set_attribute("gen_ai.output.messages", _message("assistant", [reply.text], finish))
        seconds.record(time.perf_counter() - began, attributes)
        tokens.record(reply.usage.input_tokens, attributes | {"gen_ai.token.type": "input"})
        tokens.record(reply.usage.output_tokens, attributes | {"gen_ai.token.type": "output"})
        return reply

    def note(self, record: Record) -> None:
        if isinstance(record, Started):
            span = self._calls[record.call_id] = self._call_span(
                self._session.transcript.calls[record.call_id]
            )
            # This is the call's own task, so the tool's spans nest under it, and the context ends with it.
            context.attach(trace.set_span_in_context(span))
        elif isinstance(record, Result):
            state = self._session.transcript.calls[record.call_id]
            span = (
                self._calls.pop(record.call_id) if record.call_id in self._calls else self._call_span(state)
            )
            if record.outcome != "ok":
                error = self._session.exceptions.get(record.call_id)
                _fail(span, type(error).__name__ if error else record.outcome)
            if self._content:
                span.set_attribute("gen_ai.tool.call.result", record.text)
            span.end()
        elif isinstance(record, Interrupted) and record.call_id in self._calls:  # an inner agent paused
            self._calls.pop(record.call_id).end()

    def _call_span(self, state: CallState) -> trace.Span:
        tool = self._session.toolbox.by_name.get(state.call.name)
        name = tool.name if tool else "unknown"  # a made-up name must not become a new span name
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": state.call.id,
            "gen_ai.tool.description": tool.description if tool else "",
        }
        if self._content:
            arguments = json.dumps(state.checked.arguments) if state.checked else state.call.arguments
            attributes["gen_ai.tool.call.arguments"] = mask(arguments)
        return _tracer.start_span(f"execute_tool {name}", self._context, attributes=attributes)

    @contextmanager
    def _span(
        self, operation: str, name: str, attributes: dict[str, str], kind: trace.SpanKind
    ) -> Iterator[trace.Span]:
        known = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": self._session.conversation_id}
        with _tracer.start_as_current_span(
            f"{operation} {name}",
            None,
            kind,
            attributes | known,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except BaseException as error:
                _fail(span, type(error).__name__)
                raise

    @staticmethod
    def _model(name: str) -> dict[str, str]:
        provider, _, model = name.partition(":")
        return {
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model or name,
        }


def _fail(span: trace.Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR)


def _tokens(usage: Usage) -> dict[str, int]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
    }


def _message(role: str, texts: list[Any], finish: str | None = None) -> str:
    parts = [{"type": "text", "content": str(text)} for text in texts if text]
    return json.dumps([{"role": role, "parts": parts, **({"finish_reason": finish} if finish else {})}])
