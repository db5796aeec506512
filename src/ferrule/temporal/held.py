"""The ids under which held calls are offered to a person.

A call that was approved can be held again, as when its worker is lost. It then goes by "id#2", so that a
late copy of the first yes cannot run it a second time.
"""

from dataclasses import replace

from ferrule.core.events import ToolCall, report
from ferrule.core.records import Approved
from ferrule.core.transcript import Transcript
from ferrule.runtime.decisions import Decision


def held_calls(transcript: Transcript, prefix: str = "") -> list[ToolCall]:
    held = []
    for state in transcript.open_calls:
        if state.hold:
            described = (
                each.description for each in transcript.view.setup.tools if each.name == state.call.name
            )
            call = report(state, next(described, ""))
            asked = _times_asked(transcript, call.id)
            held.append(replace(call, id=prefix + call.id + (f"#{asked}" if asked > 1 else "")))
        elif state.inner:
            held += held_calls(state.inner, f"{prefix}{state.call.id}/")
    return held


def current(transcript: Transcript, decisions: dict[str, Decision]) -> dict[str, Decision]:
    """The decisions by plain ids, without those that answer an earlier question about a call."""
    asked = {call.id.partition("#")[0]: call.id.partition("#")[2] or "1" for call in held_calls(transcript)}
    kept = {}
    for given, decision in decisions.items():
        path, _, answered = given.partition("#")
        if asked.get(path) in (None, answered or "1"):
            kept[path] = decision
    return kept


def _times_asked(transcript: Transcript, call_id: str) -> int:
    return 1 + sum(isinstance(each, Approved) and each.call_id == call_id for each in transcript.records)
