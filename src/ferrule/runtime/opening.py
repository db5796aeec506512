"""What is recorded before the loop starts: a new prompt, or all that lets an unfinished run go on.

A conversation, an inner agent and a Temporal worker all open their runs here.
"""

from dataclasses import replace

from ferrule.core import messages
from ferrule.core.records import Overrides, Prompt
from ferrule.core.recovery import after_crash
from ferrule.core.transcript import Transcript
from ferrule.runtime.calls.checker import Checker
from ferrule.runtime.config import AgentConfig
from ferrule.runtime.decisions import Decision
from ferrule.runtime.held import record_decisions
from ferrule.runtime.overrides import NO_OVERRIDES
from ferrule.runtime.setups import set_up
from ferrule.runtime.state import RunState


async def begin_run(agent: AgentConfig, run: RunState, prompt: Prompt, overrides: Overrides) -> None:
    """Close any calls that the last run left open, and record the prompt."""
    recorder = run.recorder
    recorder.abort_open_calls(messages.CRASH, messages.SUPERSEDED)
    await set_up(recorder, agent, prompt)
    _record_overrides(run, overrides)
    recorder.record(prompt)


async def resume_run(
    agent: AgentConfig,
    run: RunState,
    checker: Checker,
    decisions: dict[str, Decision],
    overrides: Overrides,
    may_run_open_calls: bool = True,
) -> None:
    """Record all of the decisions, or raise ValueError and record none. Then settle what a crash left."""
    recorder, transcript = run.recorder, run.recorder.transcript
    if not transcript.has_prompt:
        raise ValueError(
            f"conversation {recorder.conversation_id!r} has nothing to resume: it has had no prompt"
        )
    if not transcript.run.ended:
        _require_what_it_had(run, overrides)
    await record_decisions(run, checker, decisions)
    if not may_run_open_calls:
        recorder.abort_open_calls(messages.CRASH, messages.CANCELLED)
    if transcript.run.ended:
        return
    if transcript.run.steps == 0:  # once the model has answered, the setup stays until the next prompt
        await set_up(recorder, agent, transcript.run.prompt)
    _record_overrides(run, overrides)
    recover(run)  # after the decisions: a yes from before a crash must not also cover a second run


def recover(run: RunState) -> None:
    """Settle what becomes of the calls that were running when an earlier process ended."""
    for state in run.recorder.transcript.open_calls:
        if state.is_running:
            recover_call(run, state.call.id)


def recover_call(run: RunState, call_id: str) -> None:
    """As `recover`, for one call."""
    state = run.recorder.transcript.calls[call_id]
    tool = run.config.toolbox.by_name.get(state.call.name)
    run.recorder.record(after_crash(state, is_idempotent=tool is not None and tool.idempotent))


def _require_what_it_had(run: RunState, overrides: Overrides) -> None:
    name = run.recorder.conversation_id
    if overrides.has_deps and run.deps is None:
        raise ValueError(
            f"the run in conversation {name!r} was given deps, which are not stored: pass them again, "
            "as resume(deps=...) or on Temporal to the Worker"
        )
    open_calls = run.recorder.transcript.open_calls
    programs = [state.inner for state in open_calls if state.inner and state.inner.program]
    for state in (*open_calls, *(state for program in programs for state in program.open_calls)):
        tool = state.call.name
        if tool in overrides.extra_tools and tool not in run.config.toolbox.own:
            raise ValueError(
                f"conversation {name!r} has an open call to {tool}, a tool that it was given and the agent "
                "does not have: reopen it with tools=, or send it a new message"
            )


def _record_overrides(run: RunState, overrides: Overrides) -> None:
    transcript = run.recorder.transcript
    has_deps = run.deps is not None
    if overrides.has_deps != has_deps:
        overrides = replace(overrides, has_deps=has_deps)
    if overrides != (transcript.overrides or NO_OVERRIDES) or _is_unmarked_format_1(transcript):
        run.recorder.record(overrides)


def _is_unmarked_format_1(transcript: Transcript) -> bool:
    """Its first `Overrides`, even an empty one, says whether its system text is its own."""
    return transcript.overrides is None and not transcript.view.setup.follows_agent
