"""Prints a stored conversation in the form of the live trace, with nothing left out."""

from rich.console import Console

from ferrule.cli.trace import Trace
from ferrule.core.content import Outside
from ferrule.core.events import as_tool_call
from ferrule.core.records import Approved, Ended, Interrupted, Prompt, Reply, Result
from ferrule.core.transcript import Transcript
from ferrule.runtime.held import pending_calls


def print_transcript(transcript: Transcript) -> None:
    """Print every prompt, reply, decision and result, and last the calls that are still open."""
    trace = Trace(Console(highlight=False))
    for record in transcript.records:
        match record:
            case Prompt(parts):
                for part in parts:
                    text = f"[outside text] {part.text}" if isinstance(part, Outside) else str(part)
                    trace.note("> " + text.replace("\n", "\n> "), "bold")
            case Reply(text, calls):
                if text.strip():
                    trace.note(text.strip(), "")
                for call in calls:
                    trace.started(as_tool_call(transcript.calls[call.id]), whole=True)
            case Approved(call_id, edited):
                verb = "edited and approved" if edited else "approved"
                trace.note(f"  {transcript.calls[call_id].call.name} was {verb}")
            case Interrupted(call_id) if not transcript.calls[call_id].inner:  # an inner agent may just pause
                trace.note(f"  {transcript.calls[call_id].call.name} was cut off by a crash", "yellow")
            case Result(call_id):
                trace.ended(as_tool_call(transcript.calls[call_id]), whole=True)
            case Ended(status, _, reason):
                trace.note(f"{status}: {reason}\n" if reason else f"{status}\n")
    for held in pending_calls(transcript):
        trace.held(held)
    for state in transcript.open_calls:
        if state.is_running:
            trace.note(f"? {state.call.name} ({state.call.id}) has started, and has no result yet", "yellow")
