"""The held calls of a conversation, those of its inner agents included, and people's decisions on them.

A call is decided by its id. An inner agent's goes by a path of ids, "outer/inner", and one that is held again
after a yes by a new id, "call#2". A decision may arrive late or twice. If it agrees with what has happened it
changes nothing, and otherwise it is an error that says what has.
"""

from dataclasses import replace

from pydantic_core import to_jsonable_python

from ferrule.core.calls import CallState, Phase
from ferrule.core.events import ToolCall, as_tool_call, description_in
from ferrule.core.records import Checked, JsonObject, Record
from ferrule.core.recovery import held_calls
from ferrule.core.repeats import agree
from ferrule.core.transcript import Transcript
from ferrule.runtime.calls.checker import Checker
from ferrule.runtime.config import CallConfig, find_tool, inner_agent
from ferrule.runtime.decisions import Approve, Decision, Deny
from ferrule.runtime.state import RunState
from ferrule.tools.toolbox import Toolbox


def pending_calls(
    transcript: Transcript, toolbox: Toolbox | None = None, exceptions: dict[str, BaseException] | None = None
) -> list[ToolCall]:
    """The calls that wait for a person, each with the id to decide by. The rest is as for `Recorder`."""
    pending = []
    for held in held_calls(transcript):
        call = held.state.call
        tool = find_tool(toolbox, held.transcript.agents, call.name) if toolbox else None
        description = tool.description if tool else description_in(held.transcript, call.name)
        exception = exceptions.get(call.id) if exceptions and not held.transcript.agents else None
        pending.append(replace(as_tool_call(held.state, description, exception), id=held.id))
    return pending


async def record_decisions(run: RunState, checker: Checker, decisions: dict[str, Decision]) -> None:
    """Record all of them, or raise ValueError and record none. `checker` is that of `run` itself."""

    def checker_of(owner: RunState) -> Checker:
        return checker if owner is run else Checker(owner)

    records: list[tuple[RunState, list[Record]]] = []
    for path, decision in decisions.items():
        *callers, decision_id = path.split("/")
        owner = _run_at(run, callers)
        state = owner.recorder.transcript.calls.get(decision_id.partition("#")[0]) if owner else None
        if owner is None or state is None or not _was_offered(owner, state, decision_id):
            held = [each.id for each in held_calls(run.recorder.transcript)]
            raise ValueError(f"{path!r} is not a held call of this conversation; those are {held}")
        if _can_take(state, decision_id, decision):
            records.append((owner, await checker_of(owner).decision_records(state, decision)))
        elif news := _contradiction(state, decision_id, decision):
            raise ValueError(f"the decision on {path!r} came too late: {news}")
    for owner, each in records:
        owner.recorder.record_all(each)
    if run.recorder.transcript.grants:
        for call in list(held_calls(run.recorder.transcript)):
            owner = _run_at(run, list(call.callers))
            if owner and (released := await checker_of(owner).release_if_granted(call.state)):
                owner.recorder.record(released)


def _run_at(run: RunState, callers: list[str]) -> RunState | None:
    """The state of the inner agent at this path. One that has since been removed has no tools."""
    for call_id in callers:
        transcript = run.recorder.transcript
        if call_id not in transcript.inner:
            return None
        state = transcript.calls[call_id]
        agent = inner_agent(run.config.toolbox, state.call.name)
        if transcript.inner[call_id].program:
            run = run.for_program(state)
        elif agent:
            run = run.inner(state, agent.calls, agent.observers)
        else:
            run = run.inner(state, CallConfig(Toolbox(())))
    return run


def _offer_number(decision_id: str) -> int:
    """Which time the call was put to a person under this id, from 1. 0 for an id that is malformed."""
    _, mark, number = decision_id.partition("#")
    if not mark:
        return 1
    return int(number) if number.isdecimal() and len(number) < 10 else 0


def _was_offered(owner: RunState, state: CallState, decision_id: str) -> bool:
    if decision_id != state.decision_id:
        return 0 < _offer_number(decision_id) <= state.approvals
    if state.approvals and not (state.is_held or state.result):  # this is the id that it would get next
        return False
    return state.reason is not None or _was_released(owner.recorder.transcript, state)


def _was_released(transcript: Transcript, state: CallState) -> bool:
    """Whether the call was held, until a yes to another call was remembered."""
    if state.approvals:
        return False
    verdicts = (record for record in transcript.records if isinstance(record, Checked))
    return any(verdict.holds for verdict in verdicts if verdict.call_id == state.call.id)


def _can_take(state: CallState, decision_id: str, decision: Decision) -> bool:
    if state.is_held:
        return decision_id == state.decision_id
    # A yes can be taken back for as long as the call has not started.
    return isinstance(decision, Deny) and state.phase is Phase.CLEARED and not state.started


def _contradiction(state: CallState, decision_id: str, decision: Decision) -> str | None:
    """What has become of the call, if that is not what this decision asks for."""
    was_released = state.reason is None and not state.approvals  # by a remembered yes
    was_approved = was_released or _offer_number(decision_id) <= state.approvals
    name = state.call.name
    if isinstance(decision, Deny):
        if was_approved and state.started:
            return f"the call to {name} had already been approved, and {_fate(state)}"
        if was_approved and state.is_held:
            return f"the call to {name} had been approved, and is now held again as {state.decision_id!r}"
        return None
    if not was_approved:
        return f"the call to {name} had already been closed. {state.result.text}" if state.result else None
    edit = decision.arguments if isinstance(decision, Approve) else None
    if edit is not None and not _has_arguments(state, edit):
        return f"the call to {name} had already been approved with other arguments, and {_fate(state)}"
    return None


def _has_arguments(state: CallState, edit: JsonObject) -> bool:
    checked = state.checked
    assert checked is not None
    sent = to_jsonable_python(edit)
    return any(agree(sent, known) for known in (checked.arguments, checked.proposed, checked.values))


def _fate(state: CallState) -> str:
    if state.result:
        return f"has ended with the outcome {state.result.outcome!r}"
    if state.is_held:
        return f"is now held again as {state.decision_id!r}. {state.reason}"
    return "has started" if state.started else "waits for its turn"
