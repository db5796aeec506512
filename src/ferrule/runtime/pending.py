"""The held calls of a conversation, those of its inner agents included, and decisions on them.

An inner agent's call goes by a path of ids: "outer/inner".
"""

from dataclasses import replace

from ferrule.core.events import ToolCall
from ferrule.core.records import Record
from ferrule.runtime.decisions import Decision
from ferrule.runtime.delegation import inner_session
from ferrule.runtime.gate import Gate
from ferrule.runtime.session import Session


def held_calls(session: Session) -> list[ToolCall]:
    held = []
    for state in session.transcript.open_calls:
        if state.hold:
            held.append(replace(session.report(state), id=state.ticket))
        elif state.inner and (inner := inner_session(session, state)):
            held += [replace(call, id=f"{state.call.id}/{call.id}") for call in held_calls(inner)]
    return held


async def weigh(session: Session, gate: Gate, decisions: dict[str, Decision]) -> list[tuple[Session, Record]]:
    """What to record for these decisions, and where. One that has been applied before adds nothing."""
    records = []
    for path, decision in decisions.items():
        owner, (*callers, call_id) = session, path.split("/")
        for caller in callers:
            outer = owner.transcript.calls.get(caller)
            inner = outer and inner_session(owner, outer)
            owner, call_id = (inner, call_id) if inner else (owner, "")
        state = owner.transcript.calls.get(call_id.partition("#")[0])
        if state and state.hold and call_id == state.ticket:
            verdict = await (gate if owner is session else Gate(owner)).decide(state, decision)
            records += [(owner, record) for record in verdict]
        elif not (state and (state.reason or state.approvals)):
            held = [call.id for call in held_calls(session)]
            raise ValueError(f"{path!r} is not a held call of this conversation; those are {held}")
    return records
