"""OpenTelemetry spans and metrics, by the GenAI conventions. Imported only once a provider is set up."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Token
from dataclasses import dataclass
from functools import cache
from typing import Any

from opentelemetry import context, metrics, trace

from ferrule.core.records import Interrupted, Reply, Result, Started, Usage
from ferrule.core.recovery import status_of
from ferrule.core.transcript import Transcript
from ferrule.runtime.config import AgentConfig
from ferrule.runtime.ports import Recorded, RequestEnded, RequestStarted, RunEvent, RunStarted, RunStopped
from ferrule.secrets import mask

_PROVIDERS = {"openai-chat": "openai", "gemini": "gcp.gemini", "azure": "azure.ai.openai"}
_CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_TOKEN_BUCKETS = [4.0**power for power in range(14)]
_SECONDS_BUCKETS = [0.01 * 2**power for power in range(14)]
_tracer = trace.get_tracer("ferrule")


def is_set_up() -> bool:
    """Whether the program has set a tracer provider or a meter provider."""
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


@dataclass(slots=True)
class _CurrentSpan:
    """A span that is the current one of its task, until `end`."""

    span: trace.Span
    token: Token[context.Context]
    began: float

    def end(self, error: BaseException | None) -> None:
        if error:
            _fail(self.span, type(error).__name__)
        context.detach(self.token)
        self.span.end()


class TelemetryObserver:
    """Follows one run until it ends or pauses. Spans get an exception's type, never its text."""

    follows_programs = True

    def __init__(self, agent: AgentConfig) -> None:
        self._agent = agent
        asked = os.environ.get(_CONTENT_VARIABLE, "").lower() in ("true", "span_only", "span_and_event")
        self._with_content = asked or agent.telemetry == "content"
        self._run: _CurrentSpan | None = None
        self._request: _CurrentSpan | None = None
        self._calls: dict[str, trace.Span] = {}
        self._parent: context.Context | None = None  # of the calls' spans
        self._usage_before = Usage()

    def notify(self, event: RunEvent) -> None:
        """See `Observer.notify`."""
        match event:
            case RunStarted():
                self._start_run(event)
            case RunStopped():
                self._end_run(event)
            case RequestStarted():
                attributes = _model_attributes(event.model)
                name = attributes["gen_ai.request.model"]
                self._request = _enter("chat", name, event.conversation_id, attributes, trace.SpanKind.CLIENT)
            case RequestEnded():
                self._end_request(event)
            case Recorded(record=Started(call_id)):
                span = self._calls[call_id] = self._call_span(event.transcript, call_id)
                # This is the call's own task, so the tool's spans nest under it and the context ends with it.
                context.attach(trace.set_span_in_context(span))
            case Recorded(record=Result() as result):
                self._end_call(event, result)
            case Recorded(record=Interrupted(call_id)) if call_id in self._calls:  # an inner agent paused
                self._calls.pop(call_id).end()

    def _start_run(self, event: RunStarted) -> None:
        run, name = event.transcript.run, self._agent.name
        attributes = _model_attributes(self._agent.model.name) | {"gen_ai.agent.name": name}
        self._run = _enter("invoke_agent", name, event.conversation_id, attributes, trace.SpanKind.INTERNAL)
        self._parent = context.get_current()
        self._usage_before = run.usage
        if self._with_content:
            texts = [getattr(part, "text", part) for part in run.prompt.parts]
            self._run.span.set_attribute("gen_ai.input.messages", _message("user", texts))

    def _end_run(self, event: RunStopped) -> None:
        assert self._run is not None
        for span in self._calls.values():  # an inner agent's, whose results its caller recorded
            _fail(span, "stopped")
            span.end()
        now, before = _tokens(event.transcript.run.usage), _tokens(self._usage_before)
        self._run.span.set_attributes({key: now[key] - before[key] for key in now})
        if event.error is None:
            self._run.span.set_attribute("ferrule.run.status", status_of(event.transcript))
        self._run.end(event.error)

    def _end_request(self, event: RequestEnded) -> None:
        request, reply = self._request, event.reply
        assert request is not None
        tokens, seconds = _histograms()
        attributes = _model_attributes(event.model) | {"gen_ai.operation.name": "chat"}
        if reply is None:
            attributes["error.type"] = type(event.error).__name__
        else:
            answered = _model_attributes(reply.model or event.model)
            attributes["gen_ai.provider.name"] = answered["gen_ai.provider.name"]
            attributes["gen_ai.response.model"] = answered["gen_ai.request.model"]
            finish = _finish_reason(reply)
            request.span.set_attributes({**attributes, **_tokens(reply.usage)})
            request.span.set_attribute("gen_ai.response.finish_reasons", [finish])
            if self._with_content:
                message = _message("assistant", [reply.text], finish)
                request.span.set_attribute("gen_ai.output.messages", message)
            tokens.record(reply.usage.input_tokens, attributes | {"gen_ai.token.type": "input"})
            tokens.record(reply.usage.output_tokens, attributes | {"gen_ai.token.type": "output"})
        request.end(event.error)
        seconds.record(time.perf_counter() - request.began, attributes)

    def _end_call(self, event: Recorded, result: Result) -> None:
        span = self._calls.pop(result.call_id, None) or self._call_span(event.transcript, result.call_id)
        if result.outcome != "ok":
            error = event.call.exception if event.call else None
            _fail(span, type(error).__name__ if error else result.outcome)
        if self._with_content:
            span.set_attribute("gen_ai.tool.call.result", result.text)
        span.end()

    def _call_span(self, transcript: Transcript, call_id: str) -> trace.Span:
        state = transcript.calls[call_id]
        parent = None if transcript.program else self._parent  # there, the current span is the program's
        tool = self._agent.toolbox.by_name.get(state.call.name)
        name = tool.name if tool else "unknown"  # a made-up name must not become a new span name
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": state.call.id,
            "gen_ai.tool.description": tool.description if tool else "",
        }
        if self._with_content:
            arguments = json.dumps(state.checked.arguments) if state.checked else state.call.arguments
            attributes["gen_ai.tool.call.arguments"] = mask(arguments)
        return _tracer.start_span(f"execute_tool {name}", parent, attributes=attributes)


@contextmanager
def remote_invocation(name: str, conversation_id: str) -> Iterator[trace.Span]:
    """The `invoke_agent` span of a run that is carried out elsewhere. It does not become the current span."""
    span = _start_span("invoke_agent", name, conversation_id, {}, trace.SpanKind.CLIENT)
    try:
        yield span
    except BaseException as error:
        _fail(span, type(error).__name__)
        raise
    finally:
        span.end()


def _start_span(
    operation: str, name: str, conversation_id: str, attributes: dict[str, str], kind: trace.SpanKind
) -> trace.Span:
    known = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": conversation_id}
    return _tracer.start_span(f"{operation} {name}", kind=kind, attributes=attributes | known)


def _enter(
    operation: str, name: str, conversation_id: str, attributes: dict[str, str], kind: trace.SpanKind
) -> _CurrentSpan:
    span = _start_span(operation, name, conversation_id, attributes, kind)
    return _CurrentSpan(span, context.attach(trace.set_span_in_context(span)), time.perf_counter())


def _model_attributes(name: str) -> dict[str, str]:
    provider, _, model = name.partition(":")
    return {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": model or name}


def _finish_reason(reply: Reply) -> str:
    if reply.stop == "truncated":
        return "length"
    if reply.stop == "refused":
        return "content_filter"
    return "tool_call" if reply.calls else "stop"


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
    message: dict[str, Any] = {"role": role, "parts": parts}
    if finish:
        message["finish_reason"] = finish
    return json.dumps([message])
