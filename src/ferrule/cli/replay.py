"""Prints a stored conversation in the form of the live trace, with nothing left out."""

from datetime import UTC, datetime

from rich.console import Console

from ferrule.cli.held_calls import print_call
from ferrule.cli.listing import decision_in_words, local_time
from ferrule.cli.terminal import clipped, readable
from ferrule.cli.trace import Trace
from ferrule.core.content import Outside
from ferrule.core.events import as_tool_call
from ferrule.core.records import (
    Approved,
    Ended,
    Interrupted,
    Nested,
    Owner,
    Planned,
    Prompt,
    Record,
    Reply,
    Result,
)
from ferrule.core.transcript import Transcript
from ferrule.quality.plans import plan_in_words
from ferrule.runtime.held import pending_calls


def print_transcript(transcript: Transcript) -> None:
    """Print every prompt, reply, plan, decision and result, and last the calls that are still open."""
    trace = Trace(Console(highlight=False))
    for record in transcript.records:
        _print_if_decision(record, transcript, trace)
        match record:
            case Owner(name):
                trace.note(f"Owner: {readable(name)}\n")
            case Prompt(parts):
                for part in parts:
                    text = f"[outside text] {part.text}" if isinstance(part, Outside) else str(part)
                    trace.note("> " + text.replace("\n", "\n> "), "bold")
            case Reply(calls=calls):
                if shown := record.as_shown.strip():
                    trace.quote(shown)
                for call in calls:
                    trace.started(as_tool_call(transcript.calls[call.id]), whole=True)
            case Planned():
                _print_plan(record, trace)
            case Interrupted(call_id) if not transcript.calls[call_id].inner:  # an inner agent may just pause
                trace.note(f"  {transcript.calls[call_id].call.name} was cut off by a crash", "yellow")
            case Result(call_id):
                trace.ended(as_tool_call(transcript.calls[call_id]), whole=True)
            case Ended(status, _, reason):
                trace.note(f"{status}: {reason}\n" if reason else f"{status}\n")
    for held in pending_calls(transcript):
        print_call(trace.console, held)
    for state in transcript.open_calls:
        if state.is_running:
            trace.note(f"? {state.call.name} ({state.call.id}) has started, and has no result yet", "yellow")


def _print_if_decision(record: Record, transcript: Transcript, trace: Trace) -> None:
    """Also one on an inner agent's call, though the rest of that agent's work is not shown."""
    callers = ""
    while isinstance(record, Nested):
        callers += f"{transcript.calls[record.call_id].call.name}/"
        transcript, record = transcript.inner[record.call_id], record.record
    if isinstance(record, Approved):
        verdict, by, at = "edited and approved" if record.edited else "approved", record.by, record.at
    elif isinstance(record, Result) and record.denied_at is not None:
        verdict, by, at = "denied", record.denied_by, record.denied_at
    else:
        return
    name = clipped(callers + transcript.calls[record.call_id].call.name, 200)
    when = None if at is None else local_time(datetime.fromtimestamp(at, UTC))
    trace.note(f"  {name} was {decision_in_words(verdict, by, when)}")


def _print_plan(planned: Planned, trace: Trace) -> None:
    if planned.failure:
        trace.note(f"  No plan could be made: {readable(planned.failure)}", "yellow")
        return
    trace.note(f"  Plan, by {readable(planned.model)}:")
    if not planned.entries:
        trace.note("    The user asked for no write or fetch.")
    for entry in plan_in_words(planned):
        trace.note(f"    {entry.number}. {readable(entry.tool)}, {entry.times}")
        for path, allowed in entry.arguments.items():
            trace.note(readable(f"       {path}: {allowed}"))
