"""What every request to a model shares, be it for a turn, a summary or a plan."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ferrule.core.records import Reply, Usage
from ferrule.core.request import Model, Request
from ferrule.errors import ModelError
from ferrule.runtime.ports import RequestEnded, RequestStarted, TimeLimit
from ferrule.runtime.recorder import Recorder

T = TypeVar("T")

_MOST_TOKENS = 2**53


async def observed_reply(
    recorder: Recorder, model: Model, request: Request, on_text: Callable[[str], None] | None = None
) -> Reply:
    """`model.respond`, between a `RequestStarted` and a `RequestEnded`."""
    recorder.notify(RequestStarted(recorder.conversation_id, model.name))
    try:
        reply = await model.respond(request, on_text)
    except BaseException as error:
        recorder.notify(RequestEnded(recorder.conversation_id, model.name, None, error))
        raise
    recorder.notify(RequestEnded(recorder.conversation_id, model.name, reply, None))
    return reply


def require_possible(usage: Usage, model: Model) -> None:
    """Raises ModelError for token counts that no record or sum could hold."""
    counts = (
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.reasoning_tokens,
        usage.requests,
    )
    if not (min(counts) >= 0 and sum(counts) < _MOST_TOKENS):
        raise ModelError(f"{model.name} reported an impossible number of tokens", outage=False)


async def in_time(work: Awaitable[T], time_limit: TimeLimit) -> T | None:
    """The outcome of a request to the model, or None if the time for its last answer ran out first."""
    try:
        async with asyncio.timeout_at(time_limit.last_answer_by) as timeout:
            return await work
    except TimeoutError:
        if timeout.expired():
            return None
        raise
