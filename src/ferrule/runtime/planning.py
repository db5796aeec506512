"""Asks for the plan: once in a run, at its first guarded call that no rule settles."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ferrule.core.guard.declarations import Declaration
from ferrule.core.guard.plan import read_plan
from ferrule.core.guard.plan_request import plan_request
from ferrule.core.records import Planned
from ferrule.core.request import Model
from ferrule.core.transcript import Transcript
from ferrule.runtime.config import AgentConfig, inner_agent
from ferrule.runtime.model_requests import observed_reply, require_possible
from ferrule.runtime.recorder import Recorder, logger
from ferrule.threads import in_thread
from ferrule.tools.failures import describe
from ferrule.tools.toolbox import Toolbox

_FOUND_FOR_A_CLAUSE = 5
_MOST_CLAUSES = 12
_CLAUSE_END = re.compile(r"[.!?;\n。]+\s|,? (?:and then|then|and) ")


async def make_plan(recorder: Recorder, toolbox: Toolbox, planner: Model, window: int) -> Planned:
    """The record of the planner's answer, or of its failure. `recorder` is the conversation's own."""
    transcript = recorder.transcript
    planned = Planned(model=planner.name)
    try:
        tools, systems = await in_thread(partial(_shown_to_planner, transcript, toolbox))
        reply = await observed_reply(recorder, planner, plan_request(transcript, tools, systems, window))
        require_possible(reply.usage, planner)
        planned = replace(planned, usage=reply.usage, model=reply.model or planner.name)
        if reply.stop != "finished":
            raise ValueError(f"the planner's reply was {reply.stop}")
        return replace(planned, entries=read_plan(reply.text))
    except Exception as error:  # a person is then asked, so the run loses nothing
        failure = describe(error)
        logger.warning("%s has no plan, so each guarded call is held: %s", recorder.conversation_id, failure)
        return replace(planned, failure=failure)


def _shown_to_planner(transcript: Transcript, toolbox: Toolbox) -> tuple[list[Declaration], list[str]]:
    """The tools at every depth, and the inner agents' system texts. Only the user's words choose tools."""
    prompt = transcript.view.prompts[-1]
    words = "\n".join(part for part in prompt.parts if isinstance(part, str))
    wanted = {entry["tool"].rpartition("/")[2] for entry in transcript.plans.left_over}
    wanted.update(definition.name for definition in transcript.view.setup.tools)
    tools: list[Declaration] = []
    systems: list[str] = []
    for found in _walk(toolbox, (), words, wanted):
        if isinstance(found, Declaration):
            tools.append(found)
        elif found.system:
            systems.append(found.system)
    return tools, list(dict.fromkeys(systems))


def _walk(
    toolbox: Toolbox, agents: tuple[str, ...], words: str, wanted: set[str]
) -> Iterator[Declaration | AgentConfig]:
    fitting = _fitting(toolbox, words) if toolbox.searching else toolbox.own.keys()
    for name, tool in toolbox.own.items():
        agent = inner_agent(toolbox, name)
        if agent:
            yield agent
            yield from _walk(agent.toolbox, (*agents, name), words, wanted)
        is_settled_by_rule = agent and tool.allow.constant
        if (name in fitting or name in wanted) and not is_settled_by_rule:
            yield replace(tool.declaration, agents=agents)


def _fitting(toolbox: Toolbox, words: str) -> set[str]:
    """A request often asks for several things, and one search for all of it would find only the first."""
    clauses = [words, *_CLAUSE_END.split(words)[:_MOST_CLAUSES]]
    return {
        tool.name
        for clause in clauses
        if clause.strip()
        for tool in toolbox.search(clause, _FOUND_FOR_A_CLAUSE)
    }
