"""Prints a stored conversation in the form of the live trace, with nothing left out."""

from rich.console import Console

from ferrule.cli.trace import Trace
from ferrule.core.content import Outside
from ferrule.core.events import held_in, report
from ferrule.core.records import Approved, Ended, Interrupted, Prompt, Reply, Result
from ferrule.core.transcript import Transcript


def print_transcript(transcript: Transcript) -> None:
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
                    trace.started(report(transcript.calls[call.id]), whole=True)
            case Approved(call_id, edited):
                trace.note(f"  {transcript.calls[call_id].call.name} was {'edited and ' * edited}approved")
            case Interrupted(call_id) if not transcript.calls[call_id].inner:  # an inner agent may just pause
                trace.note(f"  {transcript.calls[call_id].call.name} was cut off by a crash", "yellow")
            case Result(call_id):
                trace.ended(report(transcript.calls[call_id]), whole=True)
            case Ended(status, _, reason):
                trace.note(f"{status}: {reason}\n" if reason else f"{status}\n")
    for held in held_in(transcript):
        trace.held(held)
    for state in transcript.open_calls:
        if state.started:
            trace.note(f"? {state.call.name} ({state.call.id}) has started, and has no result yet", "yellow")
