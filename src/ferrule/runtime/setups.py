"""Chooses the `Setup` that opens each request. A new one empties caches, so the old stays if it can."""

from dataclasses import replace
from functools import partial

from ferrule.core.dispatch import searches
from ferrule.core.records import Prompt, Setup
from ferrule.core.view import NO_SETUP
from ferrule.runtime.config import AgentConfig
from ferrule.runtime.recorder import Recorder
from ferrule.threads import in_thread
from ferrule.tools.toolbox import STARTERS


async def set_up(recorder: Recorder, agent: AgentConfig, prompt: Prompt) -> None:
    """Record a Setup for this prompt, if the system text, the tools or the answer's type have changed."""
    view = recorder.transcript.view
    stored, wanted = view.setup, agent.setup
    if agent.toolbox.searching:
        wanted = await _with_few_tools(agent, stored, prompt)
    elif view.has_cut_prompts and not wanted.tools:
        wanted = replace(wanted, tools=agent.toolbox.builtin_listing)
    if stored is NO_SETUP or _content(stored) != _content(wanted):
        recorder.record(wanted)


def offer_read_result(recorder: Recorder, agent: AgentConfig) -> None:
    """An agent with no tools is offered `read_result` only once a prompt has been cut."""
    stored = recorder.transcript.view.setup
    if not stored.tools:
        recorder.record(replace(stored, tools=agent.toolbox.builtin_listing))


async def _with_few_tools(agent: AgentConfig, stored: Setup, prompt: Prompt) -> Setup:
    """With search on, the tools that best fit the conversation's first request are listed."""
    toolbox = agent.toolbox
    if searches(stored):
        names = [tool.name for tool in stored.tools]
    else:
        request = " ".join(part for part in prompt.parts if isinstance(part, str))
        names = [tool.name for tool in await in_thread(partial(toolbox.search, request, STARTERS))]
    if prompt.only_tool:
        names.append(prompt.only_tool)
    setup = replace(agent.setup, tools=toolbox.listing(names))
    if getattr(agent.model, "declares_deferred_tools", False):
        deferred = (toolbox.as_found(name) for name in toolbox.definitions if name not in names)
        setup = replace(setup, deferred=tuple(deferred))
    return setup


def _content(setup: Setup) -> tuple[object, ...]:
    return setup.system, setup.tools, setup.output_schema, setup.deferred
