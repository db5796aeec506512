"""What a call must pass before it runs: validation, its tool's rules, and any person's decision."""

from dataclasses import replace
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from ferrule.core import messages
from ferrule.core.closing import unrun
from ferrule.core.content import encodable
from ferrule.core.guard.verdict import Parts, objection, take_apart
from ferrule.core.records import Approved, Checked, Hold, Interrupted, JsonObject, Record, Result
from ferrule.core.turn import CallState
from ferrule.runtime.decisions import Approve, Approver, Decision, Deny
from ferrule.runtime.session import Session
from ferrule.secrets import mask
from ferrule.threads import call_aside
from ferrule.tools.failures import describe
from ferrule.tools.rules import Rule
from ferrule.tools.tool import USUAL_TIMEOUT, Tool
from ferrule.tools.validation import Invalid

_PLAIN = frozenset({str, int, bool})


class Gate:
    def __init__(self, session: Session) -> None:
        self._session = session
        # The very values that the rules saw, so that they are the ones that run; and the writes before them.
        self._passed: dict[str, tuple[dict[str, Any], int]] = {}

    async def check(
        self, state: CallState, text: str, proposed: JsonObject | None = None
    ) -> Checked | Result:
        """Judge `text` as the call's arguments. The caller records the verdict."""
        session, call = self._session, state.call
        tool = session.toolbox.by_name.get(call.name)
        if tool is None:
            return self.unknown_tool(state)
        try:
            arguments, values = tool.validate(text)
            locks = tool.lock_names(values)
        except Exception as error:
            if not isinstance(error, Invalid):  # the user's own validator broke
                session.note_exception(state, "a validator", error)
            problem = mask(str(error)) if isinstance(error, Invalid) else describe(error, tool.secrets)
            result = unrun(state, f"Not run: bad arguments for {tool.name}: {encodable(problem)}.", "error")
            return replace(result, blocks_writes=tool.effect != "read")
        self._passed[call.id] = values, session.transcript.writes_finished
        checked = Checked(call.id, arguments, tool.effect, locks, proposed)
        unknown = session.transcript.unknown_before(tool.name, arguments)
        parts = self._guarded_parts(tool, arguments, values)
        if not (unknown or parts or tool.approval.constant is not False):
            return checked
        reasons: dict[Hold, str | None] = {
            "unknown": unknown and f"The outcome of an earlier call to {tool.name} ({unknown}) is unknown.",
            "approval": await self._approval_needed(state, tool, values),
            "guard": await self._objection(state, tool, values, parts) if parts else None,
        }
        if not (holds := {kind: reason for kind, reason in reasons.items() if reason}):
            return checked
        targets = tuple(str(value) for _, value in parts.targets) if parts else ()
        shown = _as_json(tool, arguments, values)
        return replace(checked, holds=holds, shown=shown, targets=targets, after_unknown=unknown)

    async def values(self, state: CallState, arguments: JsonObject | None = None) -> dict[str, Any] | None:
        """The values to run with, or None if the call may not start after all.

        The call is checked again if the hook gives other `arguments`, or if its verdict may be out of date.
        """
        checked = state.checked
        assert checked is not None
        text = None if arguments is None else to_json(arguments).decode()
        changed = text is not None and text != to_json(checked.arguments).decode()
        if changed or not self._is_current(state):
            given = checked.arguments if checked.proposed is None else checked.proposed
            proposed = given if changed else checked.proposed
            verdict = await self.check(state, text or to_json(checked.arguments).decode(), proposed)
            if state.approved and checked.proposed is not None and _held_anew(verdict, checked):
                verdict = unrun(state, messages.UNSTEADY)  # asking again might never end
            if state.result is None and not _same(verdict, checked, state.approved):
                self._session.record(verdict)
        return None if state.result or state.hold else self._passed.pop(state.call.id)[0]

    async def consult(self, state: CallState, approver: Approver) -> list[Record]:
        """Ask the `approve` function. If it fails or abstains, the call stays held."""
        call = self._session.report(state)
        try:
            return await self.decide(state, await call_aside(approver, call))
        except Exception as error:
            self._session.note_exception(state, "the approve function", error)
            return []

    async def decide(self, state: CallState, decision: Decision) -> list[Record]:
        """The records for a decision. Raises ValueError for an edit that fails validation."""
        call_id = state.call.id
        match decision:
            case None:
                return []
            case True:
                return [Approved(call_id)]
            case Approve(None, remember):
                return [Approved(call_id, remember=remember)]
            case Approve(arguments, remember):
                verdict = await self.check(state, to_json(arguments).decode())
                if isinstance(verdict, Result):
                    raise ValueError(f"the edit of call {call_id!r} was refused. {verdict.text}")
                return [verdict, Approved(call_id, True, remember)]
            case False | Deny():
                reason = encodable(decision.reason) if isinstance(decision, Deny) else ""
                return [unrun(state, f"{messages.DENIED} {reason}".strip(), "denied")]
        raise TypeError(f"a decision is True, False, Approve, Deny or None, not {decision!r}")

    def recover(self, state: CallState) -> Interrupted:
        """What becomes of a call that was running when its process ended."""
        tool = self._session.toolbox.by_name.get(state.call.name)
        if not state.writes or state.inner or (tool and tool.idempotent):  # an inner agent recovers its own
            return Interrupted(state.call.id)
        return Interrupted(
            state.call.id,
            f"Outcome unknown: {messages.CRASH}. Find out whether it took effect. "
            "Approve to run it again, or deny and say what you found.",
        )

    def _is_current(self, state: CallState) -> bool:
        if state.call.id not in self._passed:
            return False
        (_, writes_then), transcript = self._passed[state.call.id], self._session.transcript
        if state.approved or writes_then == transcript.writes_finished:
            return True
        # A write that has ended since may have changed what a rule reads, or ended unknown.
        name = state.call.name
        return not (self._session.toolbox.by_name[name].has_rules or name in transcript.uncertain)

    async def _approval_needed(self, state: CallState, tool: Tool, values: dict[str, Any]) -> str | None:
        verdict = await self._apply(tool, tool.approval, state, values)
        if isinstance(verdict, str):
            return f"The approval rule of {tool.name} {verdict}."
        if verdict and tool.effect == "irreversible":
            return f"{tool.name} cannot be undone."
        return f"{tool.name} asks for approval of this call." if verdict else None

    def _guarded_parts(self, tool: Tool, arguments: JsonObject, values: dict[str, Any]) -> Parts | None:
        """None where the guard has no say."""
        if not (self._session.settings.guard and self._session.transcript.evidence.sources):
            return None
        # A default is the developer's choice, not the model's.
        given = _as_json(tool, arguments, values, defaults=False)
        parts = take_apart(
            given, tool.targets, tool.link_parameters, tool.declared_keys, tool.effect == "read"
        )
        return parts if parts.targets or tool.effect != "read" else None

    async def _objection(
        self, state: CallState, tool: Tool, values: dict[str, Any], parts: Parts
    ) -> str | None:
        allowed = await self._apply(tool, tool.allow, state, values)
        reason = None if allowed is True else objection(self._session.transcript.evidence, tool.name, parts)
        if isinstance(allowed, str):
            return f"The allow rule of {tool.name} {allowed}. {reason or ''}".strip()
        return reason

    async def _apply(self, tool: Tool, rule: Rule, state: CallState, values: dict[str, Any]) -> bool | str:
        """The rule's verdict, or what it did in place of giving one."""
        context = self._session.context(state)
        try:
            return await rule(values, context, tool.timeout or USUAL_TIMEOUT)
        except Exception as error:
            context.cancelled = True
            self._session.note_exception(state, "a rule", error)
            return "timed out" if isinstance(error, TimeoutError) else "raised an exception"

    def unknown_tool(self, state: CallState) -> Result:
        near = self._session.toolbox.near(state.call.name)
        hint = f" Did you mean {' or '.join(tool.name for tool in near)}?" if near else ""
        text = f"Not run: there is no tool named {state.call.name[:80]!r}.{hint}"
        surely_a_read = bool(near) and all(tool.effect == "read" for tool in near)
        return replace(unrun(state, text, "error"), blocks_writes=not surely_a_read)


def _as_json(tool: Tool, arguments: JsonObject, values: dict[str, Any], defaults: bool = True) -> JsonObject:
    """The values as JSON, after the types' own validators, with the defaults that the schema shows."""
    shown = {}
    for name, value in tool.by_schema_name(values).items():
        if name in arguments or (defaults and "default" in tool.schema.get("properties", {}).get(name, ())):
            try:
                if type(value) not in _PLAIN:
                    value = _restored(to_jsonable_python(value, inf_nan_mode="strings"), arguments.get(name))
                shown[name] = value
            except ValueError:
                shown[name] = arguments.get(name)
    return shown if shown.keys() >= arguments.keys() else arguments | shown


def _restored(shown: Any, sent: Any) -> Any:
    """Puts back what a type takes in but leaves out of its JSON, so that no person or guard misses it."""
    if isinstance(shown, dict) and isinstance(sent, dict):
        for key, value in sent.items():
            shown[key] = _restored(shown[key], value) if key in shown else value
    elif isinstance(shown, list) and isinstance(sent, list) and len(shown) == len(sent):
        shown[:] = map(_restored, shown, sent)
    return shown


def _held_anew(verdict: Checked | Result, before: Checked) -> bool:
    return isinstance(verdict, Checked) and bool(verdict.holds) and verdict.arguments != before.arguments


def _same(verdict: Checked | Result, before: Checked, approved: bool) -> bool:
    """Whether a new verdict adds nothing. A yes stands for as long as the arguments do."""
    if isinstance(verdict, Result) or to_json(verdict.arguments) != to_json(before.arguments):
        return False
    return (verdict.locks, verdict.effect) == (before.locks, before.effect) and (
        approved or not verdict.holds
    )
