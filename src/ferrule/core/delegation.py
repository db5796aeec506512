"""What an agent that works for another may rely on."""

from typing import Any

from ferrule.core.guard.evidence import Evidence
from ferrule.core.guard.private import KnownValues
from ferrule.core.records import Prompt


class DelegatedEvidence(Evidence):
    """Its prompt was written by a model, so it clears nothing, and carries the caller's mark.

    What the caller's user said, and the caller's trusted results, still count.
    """

    def __init__(self, caller: Evidence) -> None:
        super().__init__()
        self._caller = caller
        self._written = caller._written  # either may read back what the other stored
        self.granted_tools = caller.granted_tools
        self._granted_targets = caller._granted_targets

    def add_prompt(self, prompt: Prompt) -> None:
        self.sources.update(self._caller.sources)

    def clears(self, tool: str, parameter: str, value: Any) -> bool:
        return super().clears(tool, parameter, value) or self._caller.clears(tool, parameter, value)

    def user_gave(self, text: str) -> bool:
        return super().user_gave(text) or self._caller.user_gave(text)

    def has_shown(self, link: str) -> bool:
        return super().has_shown(link) or self._caller.has_shown(link)

    def private_values(self) -> list[KnownValues]:
        return super().private_values() + self._caller.private_values()
