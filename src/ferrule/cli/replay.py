"""Prints a stored conversation in the form of the live trace, with nothing left out."""

from dataclasses import replace

from rich.console import Console

from ferrule.cli.trace import Trace
from ferrule.core.content import Outside
from ferrule.core.events import report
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
    _print_open_calls(trace, transcript, "")


def _print_open_calls(trace: Trace, transcript: Transcript, path: str) -> None:
    descriptions = {tool.name: tool.description for tool in transcript.view.setup.tools}
    for state in transcript.open_calls:
        call_id = path + state.call.id
        if state.hold:
            trace.held(replace(report(state, descriptions.get(state.call.name, "")), id=call_id))
        elif state.inner and state.inner.open_calls:
            _print_open_calls(trace, state.inner, f"{call_id}/")
        elif state.started:
            trace.note(f"? {state.call.name} ({call_id}) has started, and has no result yet", "yellow")
