"""Events and runs as plain JSON, for a client or a pipe. Exceptions and images are left out."""

from dataclasses import asdict
from typing import Any

from ferrule.core.events import CallEnd, CallProgress, CallStart, TextDelta, ToolCall
from ferrule.core.records import JsonObject
from ferrule.runtime.run import Run

_CALL_FIELDS = ("id", "name", "arguments", "result", "is_error", "outcome", "reason", "holds", "seconds")
_HELD_FIELDS = ("description", "can_remember", "asked_for", "origins")


def event_as_json(event: Any) -> JsonObject:
    """One item of a stream, with its kind in `type`."""
    match event:
        case TextDelta(text):
            return {"type": "text", "text": text}
        case CallStart(call):
            return {"type": "call_start", **_call(call)}
        case CallProgress(call_id, text):
            return {"type": "call_progress", "id": call_id, "text": text}
        case CallEnd(call):
            return {"type": "call_end", **_call(call)}
    return {"type": "run", **run_as_json(event)}


def run_as_json(run: Run[Any]) -> JsonObject:
    """A run, with its calls, its plan and its usage."""
    return {
        "id": run.conversation.id,
        "status": run.status,
        "output": run.output if run.answered else None,
        "reason": run.reason or None,
        "calls": [_with_its_calls(call) for call in run.calls],
        "pending": [held_call_as_json(call) for call in run.pending],
        "plan": run.plan,
        "usage": asdict(run.usage),
    }


def held_call_as_json(call: ToolCall) -> JsonObject:
    """A call, with all that a person needs to decide on it."""
    return _call(call) | {name: getattr(call, name) for name in _HELD_FIELDS}


def _with_its_calls(call: ToolCall) -> JsonObject:
    """Not for a stream, in which a program's calls are events of their own."""
    if not call.calls:
        return _call(call)
    return _call(call) | {"calls": [_call(each) for each in call.calls]}


def _call(call: ToolCall) -> JsonObject:
    decided_at = call.decided_at.isoformat() if call.decided_at else None
    fields = {name: getattr(call, name) for name in _CALL_FIELDS}
    return fields | {"decided_by": call.decided_by, "decided_at": decided_at}
