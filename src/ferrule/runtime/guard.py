"""The guard of one run, which its inner agents share. The rules are the core's; this gives them their inputs.

For a call after outside text that no `allow` rule has settled, the steps are:

1. A person's remembered yes may cover the tool, or the call's targets.
2. Otherwise the plan decides. It is asked for now, if the run has none yet.
3. If the call is held, the person is told why, and the developer's log says how to spare such questions.
"""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

from ferrule.core.calls import CallState
from ferrule.core.checkpoint import Grant
from ferrule.core.guard.answers import AnswerFilter
from ferrule.core.guard.matching import Argument, Fit, ProposedCall, fit_as_without_checkpoint, fit_call
from ferrule.core.guard.plan import EACH, ToolEntries
from ferrule.core.guard.plan_request import own_words
from ferrule.core.guard.provenance import Provenance
from ferrule.core.guard.targets import Parts, take_apart
from ferrule.core.guard.verdict import Verdict, judge, origins, problem_in_content, reason_for
from ferrule.core.records import Checked, Clearance, JsonObject, Planned, PlanUse, Scope
from ferrule.core.transcript import Transcript
from ferrule.runtime.calls.values import Values, values_as_json
from ferrule.runtime.config import Planner, find_tool, inner_agent, same_tool
from ferrule.runtime.planned_values import PlannedValues, given_values
from ferrule.runtime.planning import make_plan
from ferrule.runtime.recorder import Recorder, logger
from ferrule.tools.tool import Tool
from ferrule.tools.toolbox import Toolbox

_REQUEST_CHARS = 600  # of the user's message, as a held call shows it


@dataclass(slots=True)
class Ruling:
    """What the guard says of a call. It is held if there is a `reason`, and the rest is for `Checked`."""

    reason: str | None = None
    use: PlanUse | None = None
    targets: tuple[str, ...] = ()
    can_remember: tuple[Scope, ...] = ()
    cleared_by: Clearance | None = None


@dataclass
class Guard:
    """`recorder` and `toolbox` are the conversation's own, and not an inner agent's."""

    recorder: Recorder
    toolbox: Toolbox
    planner: Planner | None
    # Whether calls that this process cannot see may be using the plan at the same time.
    is_contended: Callable[[], bool] = lambda: False
    _planning: asyncio.Lock = field(default_factory=asyncio.Lock)
    _provenance: tuple[Planned | None, Provenance] | None = None
    _entries: dict[tuple[tuple[str, ...], str], ToolEntries] = field(default_factory=dict)
    _planned_values: dict[Tool, PlannedValues] = field(default_factory=dict)

    @property
    def provenance(self) -> Provenance:
        """What is known of where values came from. A plan changes that, since it can vouch for a read."""
        transcript = self.recorder.transcript
        if self._provenance is None or self._provenance[0] is not transcript.plans.current:
            provenance = Provenance(transcript.evidence, transcript.plans, self._default_of)
            self._provenance = transcript.plans.current, provenance
        return self._provenance[1]

    def answer_filter(self) -> AnswerFilter:
        """For the text of one reply that comes after outside text."""
        evidence = self.recorder.transcript.evidence

        def may_load(address: str) -> bool:
            return self.provenance.is_said(address) or self.provenance.is_trusted(address)

        return AnswerFilter(may_load, lambda link: may_load(link) or evidence.has_shown(link))

    def grant_for(self, tool: Tool) -> Grant:
        """What people have let through for this tool, and not for another agent's tool of the same name."""
        total = Grant()
        for agents, grant in self.recorder.transcript.grants.get(tool.name, {}).items():
            if same_tool(tool, find_tool(self.toolbox, agents, tool.name)):
                total.every_call = total.every_call or grant.every_call
                total.targets |= grant.targets
        return total

    async def rule_on(
        self,
        transcript: Transcript,
        state: CallState,
        tool: Tool,
        checked: Checked,
        values: Values,
        may_plan: bool,
    ) -> Ruling:
        """For a call in `transcript`, whose validated values are `values`."""
        call = self._proposed(tool, checked, values)
        is_read = tool.effect == "read"
        parts = take_apart(call.values, tool.targets, tool.link_parameters, tool.declared_keys, is_read)
        if is_read and not parts.targets:
            return Ruling()
        granted = call.granted_targets = self.grant_for(tool).targets
        targets = tuple(str(value) for _, value in parts.targets)
        if targets and granted.issuperset(targets) and not self._problem_in_payload(call, parts):
            return Ruling(targets=targets, cleared_by="remembered")
        if may_plan:
            await self._ensure_plan(state)
        verdict = self._judge(call, transcript.agents, state, tool)
        if verdict.problem is None:
            return Ruling(use=verdict.use, cleared_by="plan")
        self._advise(tool, transcript)
        reason = reason_for(verdict.problem, transcript.outside_sources)
        use = verdict.use or self.let_through(transcript, state, tool, checked, values).use  # after a yes
        return Ruling(reason, use, targets, self._useful_scopes(tool, call, parts))

    def explained(self, tool: Tool, held: Checked, values: Values) -> Checked:
        """A held call's record, with what the user asked for and where each value came from."""
        prompts = self.recorder.transcript.view.prompts
        return replace(
            held,
            asked_for=own_words(prompts[-1], _REQUEST_CHARS) if prompts else "",
            origins=origins(self._proposed(tool, held, values), self.provenance),
        )

    def let_through(
        self, transcript: Transcript, state: CallState, tool: Tool, checked: Checked, values: Values
    ) -> Ruling:
        """For a call that needs no plan. If it does what the plan asks for, that is not to be done again."""
        plans = transcript.plans
        if plans.current is None or tool.effect == "read":
            return Ruling()
        call = self._proposed(tool, checked, values)
        for fit in self._served_by(call, self._entries_for(transcript.agents, tool)):
            if plans.has_room(fit.entry, fit.use, state):
                return Ruling(use=fit.use)
        return Ruling()

    def _proposed(self, tool: Tool, checked: Checked, values: Values) -> ProposedCall:
        shown = checked.values or values_as_json(tool, checked.arguments, values)
        planned = self._planned_values.setdefault(tool, PlannedValues(tool))
        return ProposedCall(
            tool.declaration,
            given_values(checked.arguments, shown),
            tool.declared_keys,
            validated=partial(planned.spellings, checked.arguments, values),
        )

    def _entries_for(self, agents: tuple[str, ...], tool: Tool) -> ToolEntries:
        planned = self.recorder.transcript.plans.current
        if planned is None:
            return ToolEntries(())
        key = agents, tool.name
        if key not in self._entries:  # a run has one plan, and a guard serves one run
            self._entries[key] = self._entries_in(planned, agents, tool)
        return self._entries[key]

    def _entries_in(self, planned: Planned, agents: tuple[str, ...], tool: Tool) -> ToolEntries:
        return ToolEntries(entry for entry in planned.entries if self._names(entry, agents, tool))

    def _served_by(self, call: ProposedCall, entries: ToolEntries) -> Iterator[Fit]:
        has_checkpoint = self.recorder.transcript.evidence.earlier is not None
        for fit_to in (fit_call, fit_as_without_checkpoint) if has_checkpoint else (fit_call,):
            for entry in (*entries.likely_for(call.values), *entries.all):
                fit = fit_to(call, entry, self.provenance)
                if fit.does_what_is_planned:
                    yield fit

    def _judge(self, call: ProposedCall, agents: tuple[str, ...], state: CallState, tool: Tool) -> Verdict:
        plans = self.recorder.transcript.plans
        verdict = judge(call, self._entries_for(agents, tool), plans, self.provenance, state)
        had_use = state.checked is not None and state.checked.use == verdict.use
        if verdict.problem is None and call.tool.writes and not had_use and self.is_contended():
            return Verdict("another call may be doing the same at this moment", verdict.use)
        return verdict

    def _names(self, entry: JsonObject, agents: tuple[str, ...], tool: Tool) -> bool:
        """Whether the entry is for this tool. A bare name means an inner agent's only if no other has it."""
        *path, name = entry["tool"].split("/")
        if name != tool.name:
            return False
        named = find_tool(self.toolbox, tuple(path), name)
        if named is None and not path:
            return all(same_tool(tool, other) for other in _tools_named(self.toolbox, name))
        return tuple(path) == agents or same_tool(tool, named)

    async def _ensure_plan(self, asking: CallState) -> None:
        plans = self.recorder.transcript.plans
        if plans.current or self.planner is None:
            return
        async with self._planning:  # inner agents that run at once share one request
            if plans.current is None:
                planned = await make_plan(
                    self.recorder, self.toolbox, self.planner.model, self.planner.window
                )
                self.recorder.record(replace(planned, spent=tuple(self._spent(planned, asking))))

    def _spent(self, planned: Planned, asking: CallState) -> Iterator[PlanUse]:
        """A write made before the plan, which the user asked for once, must not be made again under it."""
        left = {id(entry): entry["times"] for entry in planned.entries}
        entries_in = cache(partial(self._entries_in, planned))
        for agents, state in _writes_so_far(self.recorder.transcript):
            tool, checked = find_tool(self.toolbox, agents, state.call.name), state.checked
            if tool is None or checked is None or state is asking:
                continue
            call = self._proposed(tool, checked, _values_of(tool, checked))
            for fit in self._served_by(call, entries_in(agents, tool)):
                if left[id(fit.entry)] == 0:
                    continue
                if fit.entry["times"] != EACH:
                    left[id(fit.entry)] -= 1
                yield fit.use
                break

    def _problem_in_payload(self, call: ProposedCall, parts: Parts) -> str | None:
        """A recipient whom a person trusts may still not be sent anything at all."""
        payload = (Argument((name,), value) for name, value in parts.payload)
        return problem_in_content(payload, call, self.provenance)

    def _useful_scopes(self, tool: Tool, call: ProposedCall, parts: Parts) -> tuple[Scope, ...]:
        if tool.approval.constant is True:  # it asks each time, whatever the guard says
            return ()
        if parts.targets and not self._problem_in_payload(call, parts):
            return ("tool", "target")
        return ("tool",)

    def _default_of(self, name: str, parameter: str) -> Any:
        tool = next(_tools_named(self.toolbox, name), None)
        return tool.declaration.default((parameter,)) if tool else None

    def _advise(self, tool: Tool, transcript: Transcript) -> None:
        remedies = []
        if tool.effect != "read" and not (tool.targets or tool.content):
            remedies.append("declare its targets= or content=")
        remedies.append(f"declare the trusted= fields of {', '.join(transcript.outside_sources)}")
        remedies.append("give it an allow= rule")
        logger.info(
            "%s the guard holds a call to %r. If such calls are routine, %s; `ferrule lint` says more.",
            self.recorder.conversation_id,
            tool.name,
            ", or ".join(remedies),
        )


def _values_of(tool: Tool, checked: Checked) -> Values:
    """Those of an earlier call, as far as today's validators give them."""
    try:
        return tool.convert(checked.arguments)
    except Exception:
        return dict(checked.arguments)


def _tools_named(toolbox: Toolbox, name: str) -> Iterator[Tool]:
    """At any depth, the outermost first."""
    if name in toolbox.own:
        yield toolbox.own[name]
    for each in toolbox.own:
        if agent := inner_agent(toolbox, each):
            yield from _tools_named(agent.toolbox, name)


def _writes_so_far(transcript: Transcript) -> Iterator[tuple[tuple[str, ...], CallState]]:
    """The run's writes, at any depth, that have taken effect or still may."""
    for state in transcript.run.calls:
        if state.inner:
            yield from _writes_so_far(transcript.inner[state.call.id])
        elif state.writes and not (state.result and state.result.had_no_effect):
            yield transcript.agents, state
