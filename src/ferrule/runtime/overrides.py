"""A conversation's own system text and tools, which last until they are replaced.

They are recorded as `Overrides`, so they still hold when the conversation is reopened by its id alone. A
record can hold only the names of tools. So a reopened conversation gets those of the agent's tools that it
was restricted to, and goes without any that the agent does not have.
"""

from collections.abc import Iterable
from dataclasses import replace

from ferrule.core.content import encodable
from ferrule.core.records import Overrides
from ferrule.core.transcript import Transcript
from ferrule.core.view import NO_SETUP
from ferrule.runtime.config import AgentConfig, same_tool
from ferrule.tools.tool import Tool

NO_OVERRIDES = Overrides()


class ConversationConfig:
    """An agent's configuration, with the `system` and `tools` that one conversation was opened with."""

    def __init__(self, agent: AgentConfig, system: str | None = None, tools: Iterable[Tool] | None = None):
        self._agent = agent
        self._system = None if system is None else encodable(system)
        self._with_given_tools = None if tools is None else agent.with_tools(tools)
        self._latest: tuple[Overrides, AgentConfig] | None = None

    def overrides(self, transcript: Transcript) -> Overrides:
        """What was given now, and for the rest what the records hold."""
        overrides = transcript.overrides or self._implied_by_format_1(transcript)
        if self._system is not None:
            overrides = replace(overrides, system=self._system)
        if self._with_given_tools:
            given, own = self._with_given_tools.toolbox.own, self._agent.toolbox.own
            shared = {name for name, tool in given.items() if same_tool(tool, own.get(name))}
            tools = tuple(name for name in given if name in shared)
            extra_tools = tuple(name for name in given if name not in shared)
            overrides = replace(overrides, tools=tools, extra_tools=extra_tools)
        return overrides

    def resolve(self, transcript: Transcript) -> AgentConfig:
        """The configuration that this conversation runs with."""
        overrides = self.overrides(transcript)
        if overrides.system is None and overrides.tools is None:
            return self._agent
        if self._latest is None or self._latest[0] != overrides:
            self._latest = overrides, self._apply(overrides)
        return self._latest[1]

    def _apply(self, overrides: Overrides) -> AgentConfig:
        config = self._with_given_tools or self._agent
        if overrides.tools is not None and not self._with_given_tools:
            own = config.toolbox.own
            config = config.with_tools(own[name] for name in overrides.tools if name in own)
        if overrides.system is not None:
            config = replace(config, system=overrides.system)
        return config

    def _implied_by_format_1(self, transcript: Transcript) -> Overrides:
        """A system text that differs from the agent's may have been the conversation's own, so it stays."""
        stored = transcript.view.setup
        if stored is NO_SETUP or stored.follows_agent or stored.system == self._agent.setup.system:
            return NO_OVERRIDES
        return Overrides(system=stored.system.removeprefix(self._agent.instructions).removeprefix("\n\n"))
