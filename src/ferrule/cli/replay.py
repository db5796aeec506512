"""Prints a stored conversation in the form of the live trace. Only a program's calls are abridged."""

from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

from rich.console import Console

from ferrule.cli.groups import grouped
from ferrule.cli.held_calls import print_call, print_group
from ferrule.cli.listing import decision_in_words, local_time
from ferrule.cli.programs import code_behind
from ferrule.cli.terminal import clipped, readable
from ferrule.cli.trace import Trace
from ferrule.core.content import Outside
from ferrule.core.events import as_tool_call, in_program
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
from ferrule.quality.display import counted
from ferrule.quality.plans import plan_in_words
from ferrule.runtime.held import pending_calls


class _Decision(NamedTuple):
    tool: str  # after the names of its callers
    verdict: str
    by: str
    at: float | None
    is_in_program: bool


def print_transcript(transcript: Transcript, every_call: bool = False) -> None:
    """Print every prompt, reply, plan, decision and result, and last the calls that are still open.

    A program's like calls are counted, unless `every_call` is set.
    """
    trace = Trace(Console(highlight=False))
    decisions = ((record, _decision_in(record, transcript)) for record in transcript.records)
    for _, stretch in groupby(decisions, lambda pair: _shared_by_like_decisions(pair[1])):
        records, decided = zip(*stretch, strict=True)
        if decided[0]:
            _print_decision(decided[0], len(decided), trace)
        _print_records(records, transcript, trace, every_call)
    _print_open_calls(transcript, trace, every_call)


def _print_records(records: Iterable[Record], transcript: Transcript, trace: Trace, every_call: bool) -> None:
    for record in records:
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
            case Nested(call_id, Result() as result) if transcript.inner[call_id].program:
                state = transcript.inner[call_id].calls[result.call_id]
                trace.ended_in_program(in_program(call_id, as_tool_call(state)), whole=every_call)
            case Ended(status, _, reason):
                trace.note(f"{status}: {reason}\n" if reason else f"{status}\n")


def _print_open_calls(transcript: Transcript, trace: Trace, every_call: bool) -> None:
    for state in transcript.open_calls:
        trace.program_so_far(as_tool_call(state))
    for group in grouped(pending_calls(transcript)):
        if every_call or len(group) == 1 or code_behind(transcript, group[0].id) is None:
            for held in group:
                print_call(trace.console, held)
        elif not print_group(trace.console, group):
            trace.note("  Some values are cut short. --all gives them whole.")
    for state in transcript.open_calls:
        in_its_program = state.inner.open_calls if state.inner and state.inner.program else []
        for each in (state, *in_its_program):
            if each.is_running:
                trace.note(
                    f"? {each.call.name} ({each.call.id}) has started, and has no result yet", "yellow"
                )


def _decision_in(record: Record, transcript: Transcript) -> _Decision | None:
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
        return None
    tool = callers + transcript.calls[record.call_id].call.name
    return _Decision(tool, verdict, by, at, transcript.program is not None)


def _shared_by_like_decisions(decision: _Decision | None) -> object:
    """Only those on a program's calls are alike, if one person made them within the same minute."""
    if decision is None or not decision.is_in_program:
        return object()
    return decision._replace(at=(decision.at or 0) // 60)


def _print_decision(decision: _Decision, count: int, trace: Trace) -> None:
    when = None if decision.at is None else local_time(datetime.fromtimestamp(decision.at, UTC))
    line = f"  {clipped(decision.tool, 200)} was {decision_in_words(decision.verdict, decision.by, when)}"
    trace.note(line if count == 1 else f"{line} ({counted(count, 'call')})")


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
