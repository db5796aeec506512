"""What a call must pass before it runs: validation, its tool's rules, the guard, and any person's decision.

A call is checked when it arrives, and the verdict is a record: `Checked`, or a `Result` if it is invalid.
The values that the rules saw are kept, so that those very values run. Just before it starts, the call is
checked again if its verdict may be out of date: after a pause, after another write, or if the hook has
changed its arguments. A person's yes survives that only if the values are the same.
"""

import os
import time
from dataclasses import dataclass, replace

from pydantic_core import to_json

from ferrule.core import messages
from ferrule.core.aborted_results import not_run_result
from ferrule.core.calls import CallState
from ferrule.core.content import encodable
from ferrule.core.guard.targets import is_plainly_without_links
from ferrule.core.records import Approved, Checked, Hold, JsonObject, Record, Result
from ferrule.core.recovery import hold_for_unsafe_rerun
from ferrule.runtime.calls.values import Values, checked_record, recorded_values, values_as_json
from ferrule.runtime.decisions import Approve, Decision, Deny
from ferrule.runtime.guard import Ruling
from ferrule.runtime.state import RunState
from ferrule.secrets import mask
from ferrule.threads import call_aside
from ferrule.tools.failures import describe
from ferrule.tools.rules import Rule
from ferrule.tools.tool import USUAL_TIMEOUT, Tool
from ferrule.tools.validation import Invalid

_VALUES_CHANGED = "The values that would run are no longer those that were {before}."


@dataclass(slots=True)
class _Valid:
    """A call that has passed validation."""

    state: CallState
    tool: Tool
    values: Values
    checked: Checked
    writes_before: int  # how many of the conversation's writes had finished by then
    is_as_recorded: bool = False  # the values are those of the call's latest record


class Checker:
    """Judges the calls of one agent's run."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._toolbox = run.config.toolbox
        self._transcript = run.recorder.transcript
        self._valid: dict[str, _Valid] = {}

    async def check(
        self, state: CallState, text: str, proposed: JsonObject | None = None, may_plan: bool = True
    ) -> Checked | Result:
        """Judge `text` as the call's arguments. The caller records the verdict.

        Without `may_plan`, the guard goes by the plan only if the run has one already.
        """
        tool = self._toolbox.by_name.get(state.call.name)
        if tool is None:
            return self._no_such_tool(state)
        try:
            valid = self._validate(state, tool, text, proposed)
        except (Exception, GeneratorExit) as error:
            return self._bad_arguments(state, tool, error)
        self._valid[state.call.id] = valid
        has_rules = tool.approval.constant is not False or tool.deny.constant is not False
        transcript = self._transcript
        if has_rules or transcript.unknown_writes or transcript.plans.current or self._is_guarded(valid):
            return await self._apply_rules(valid, may_plan)
        return valid.checked

    async def values_to_run(self, state: CallState, from_hook: JsonObject | None = None) -> Values | None:
        """The values to run with, or None if the call may not start after all. Records any new verdict."""
        before = state.checked
        assert before is not None
        if from_hook is not None and to_json(from_hook) != to_json(before.arguments):
            proposed = before.arguments if before.proposed is None else before.proposed
            await self._check_again(state, from_hook, proposed)
        elif not self._is_current(state):
            await self._check_again(state, before.arguments, before.proposed)
        if state.result or state.is_held:
            return None
        return self._valid.pop(state.call.id).values

    async def consult(self, state: CallState) -> list[Record]:
        """Ask the `approve` function. If it fails or abstains, the call stays held."""
        if released := await self.release_if_granted(state):
            return [released]
        approver = self._run.config.approve
        if approver is None:
            return []
        try:
            assert state.checked is not None
            context = self._run.for_callback(self._run.context(state, state.checked.key))
            decision = await call_aside(approver.bind(context, self._run.recorder.describe(state)))
            return await self.decision_records(state, decision)
        except Exception as error:
            self._run.note_exception(state, "the approve function", error)
            return []

    async def decision_records(self, state: CallState, decision: Decision) -> list[Record]:
        """What to record for a decision. Raises ValueError for an edit that fails validation."""
        call_id = state.call.id
        if isinstance(decision, bool):
            decision = Approve() if decision else Deny()
        match decision:
            case None:
                return []
            case Approve(arguments=None):
                return [Approved(call_id, False, decision.remember, decision.by or "", time.time())]
            case Approve():
                verdict = await self.check(state, to_json(decision.arguments).decode(), may_plan=False)
                if isinstance(verdict, Result):
                    raise ValueError(f"the edit of call {call_id!r} was refused. {verdict.text}")
                shown = self._shown(self._valid[call_id])
                approval = Approved(call_id, True, decision.remember, decision.by or "", time.time())
                return [replace(verdict, shown=shown), approval]
            case Deny():
                reason = f"{messages.DENIED} {encodable(decision.reason)}".strip()
                result = not_run_result(self._transcript, state, reason, "denied")
                return [replace(result, denied_by=decision.by or "", denied_at=time.time())]
        raise TypeError(f"a decision is True, False, Approve, Deny or None, not {decision!r}")

    async def release_if_granted(self, state: CallState) -> Checked | None:
        """A new verdict for a call that only the guard holds, if a remembered yes now lets it through."""
        before = state.checked
        if not (before and before.holds and set(before.holds) == {"guard"}):
            return None
        if state.call.name not in self._transcript.grants:
            return None
        verdict = await self.check(state, to_json(before.arguments).decode(), before.proposed, may_plan=False)
        if isinstance(verdict, Checked) and not verdict.holds:
            return verdict
        self._valid.pop(state.call.id, None)  # its values may not be those that the person has been shown
        return None

    def _validate(self, state: CallState, tool: Tool, text: str, proposed: JsonObject | None) -> _Valid:
        arguments, values = tool.validate(text)
        before = state.checked
        recorded = None
        if before and (state.approved or state.started) and arguments == before.arguments:
            recorded = recorded_values(tool, before, values)
        if recorded is not None:
            values = recorded
        key = before.key if before else os.urandom(16).hex()
        checked = checked_record(state.call.id, tool, arguments, values, key, proposed)
        return _Valid(state, tool, values, checked, self._transcript.writes_finished, recorded is not None)

    def _is_current(self, state: CallState) -> bool:
        valid = self._valid.get(state.call.id)
        if valid is None:
            return False
        if state.approved:  # a person may take long, and a deny rule must hold when the call starts
            return valid.tool.deny.constant is False
        if self._transcript.unknown_writes and state.writes:  # another inner agent's may have come since
            return False
        # A write that has ended since may have changed what a rule reads.
        return not valid.tool.has_rules or valid.writes_before == self._transcript.writes_finished

    async def _check_again(
        self, state: CallState, arguments: JsonObject, proposed: JsonObject | None
    ) -> None:
        before = state.checked
        assert before is not None
        is_settled = state.approved and arguments == before.arguments
        verdict = await self.check(state, to_json(arguments).decode(), proposed, may_plan=not is_settled)
        if state.result:  # it timed out, or the run stopped, while a rule was running
            return
        record: Record | None = verdict
        if isinstance(verdict, Checked) and (held := hold_for_unsafe_rerun(state, bool(verdict.idempotent))):
            record = held
            del self._valid[state.call.id]  # after a yes, it must be checked against the values shown
        elif isinstance(verdict, Checked) and verdict.arguments == before.arguments:
            record = self._record_after_recheck(self._valid[state.call.id], before, verdict)
        elif (
            isinstance(verdict, Checked) and verdict.holds and state.approved and before.proposed is not None
        ):
            record = not_run_result(self._transcript, state, messages.UNSTEADY)  # asking might never end
        if record:
            self._run.recorder.record(record)

    def _record_after_recheck(self, valid: _Valid, before: Checked, verdict: Checked) -> Checked | None:
        """What to record when the same arguments have been checked again, if anything."""
        state = valid.state
        if (state.approved or state.started) and not valid.is_as_recorded:
            return self._held_for_changed_values(valid, verdict)
        if not state.approved:
            is_same = replace(verdict, proposed=before.proposed) == before
            return None if is_same else verdict
        updated = replace(before, locks=verdict.locks, effect=verdict.effect, idempotent=verdict.idempotent)
        return None if updated == before else replace(updated, keeps_approval=True)

    def _held_for_changed_values(self, valid: _Valid, verdict: Checked) -> Checked:
        state = valid.state
        holds = dict(verdict.holds or {})
        kind: Hold = "unknown" if state.started and state.writes else "approval"
        changed = _VALUES_CHANGED.format(before="approved" if state.approved else "first sent")
        holds[kind] = f"{holds.get(kind, '')} {changed}".strip()
        return replace(verdict, holds=holds, shown=self._shown(valid))

    async def _apply_rules(self, valid: _Valid, may_plan: bool) -> Checked | Result:
        tool, checked = valid.tool, valid.checked
        if denied := await self._run_rule(tool.deny, valid):
            reason = messages.FORBIDDEN if denied is True else f"the deny rule of {tool.name} {denied}."
            return not_run_result(self._transcript, valid.state, reason, "denied")
        holds: dict[Hold, str] = {}
        unknown = self._transcript.unknown_writes.repeated_by(tool.name, checked, self._toolbox.by_name)
        if unknown:
            holds["unknown"] = f"The outcome of an earlier call to {tool.name} ({unknown}) is unknown."
        if why := await self._why_approval_is_needed(valid):
            holds["approval"] = why
        ruling = await self._guards_ruling(valid, may_plan)
        if ruling.reason:
            holds["guard"] = ruling.reason
        if not holds:
            return _cleared(tool, checked, ruling)
        held = replace(
            checked,
            holds=holds,
            shown=self._shown(valid),
            after_unknown=unknown,
            use=ruling.use,
            targets=ruling.targets,
            can_remember=ruling.can_remember,
        )
        return self._run.guard.explained(tool, held, valid.values) if self._is_guarded(valid) else held

    async def _why_approval_is_needed(self, valid: _Valid) -> str | None:
        tool = valid.tool
        verdict = await self._run_rule(tool.approval, valid)
        if isinstance(verdict, str):
            return f"The approval rule of {tool.name} {verdict}."
        if not verdict:
            return None
        if tool.effect == "irreversible":
            return f"{tool.name} cannot be undone."
        return f"{tool.name} asks for approval of this call."

    def _is_guarded(self, valid: _Valid) -> bool:
        """Whether the guard may have a say: after outside text, on writes and on reads that go somewhere."""
        tool = valid.tool
        if not (self._run.config.guard and self._transcript.outside_sources):
            return False
        if tool.effect != "read" or tool.targets or tool.link_parameters:
            return True
        return not is_plainly_without_links(tool.by_schema_name(valid.values))

    async def _guards_ruling(self, valid: _Valid, may_plan: bool) -> Ruling:
        tool, guard = valid.tool, self._run.guard
        is_guarded = self._is_guarded(valid)
        if tool.allow.constant:
            return Ruling(cleared_by="allow rule" if is_guarded else None)
        if guard.grant_for(tool).every_call:
            return Ruling(cleared_by="remembered" if is_guarded else None)
        allowed = await self._run_rule(tool.allow, valid) if is_guarded else True
        if allowed is True:
            ruling = guard.let_through(self._transcript, valid.state, tool, valid.checked, valid.values)
            ruling.cleared_by = "allow rule" if is_guarded else None
            return ruling
        ruling = await guard.rule_on(
            self._transcript, valid.state, tool, valid.checked, valid.values, may_plan
        )
        if isinstance(allowed, str):
            ruling.reason = f"The allow rule of {tool.name} {allowed}. {ruling.reason or ''}".strip()
        return ruling

    async def _run_rule(self, rule: Rule, valid: _Valid) -> bool | str:
        """The rule's verdict, or what it did in place of giving one."""
        if rule.constant is not None:
            return rule.constant
        context = self._run.context(valid.state, valid.checked.key)
        try:
            return await rule(valid.values, context, valid.tool.timeout or USUAL_TIMEOUT)
        except Exception as error:
            context.cancelled = True
            self._run.note_exception(valid.state, "a rule", error)
            return "timed out" if isinstance(error, TimeoutError) else "raised an exception"

    def _shown(self, valid: _Valid) -> JsonObject:
        checked = valid.checked
        return checked.values or values_as_json(valid.tool, checked.arguments, valid.values)

    def _bad_arguments(self, state: CallState, tool: Tool, error: BaseException) -> Result:
        if isinstance(error, Invalid):
            problem = mask(str(error))
        else:  # the user's own validator broke
            self._run.note_exception(state, "a validator", error)
            problem = describe(error, tool.secrets)
        reason = f"bad arguments for {tool.name}: {encodable(problem)}."
        result = not_run_result(self._transcript, state, reason, "error")
        return replace(result, blocks_writes=tool.effect != "read")

    def _no_such_tool(self, state: CallState) -> Result:
        near = self._toolbox.near(state.call.name)
        reason = f"there is no tool named {state.call.name[:80]!r}."
        if near:
            reason += f" Did you mean {' or '.join(tool.name for tool in near)}?"
        is_surely_a_read = bool(near) and all(tool.effect == "read" for tool in near)
        result = not_run_result(self._transcript, state, reason, "error")
        return replace(result, blocks_writes=not is_surely_a_read)


def _cleared(tool: Tool, checked: Checked, ruling: Ruling) -> Checked:
    """The verdict on a call that nothing holds. That on a write says what let it through."""
    cleared_by = None
    if tool.effect != "read":
        cleared_by = ruling.cleared_by or ("approval rule" if tool.approval.constant is None else None)
    if ruling.use or cleared_by:
        return replace(checked, use=ruling.use, targets=ruling.targets, cleared_by=cleared_by)
    return checked
