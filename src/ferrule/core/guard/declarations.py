"""What the guard and the planner know of a tool: its declarations, as plain data."""

from dataclasses import dataclass
from typing import Any

from ferrule.core.records import Definition
from ferrule.json_values import KeyPath


@dataclass(frozen=True, slots=True)
class Declaration:
    """One tool. Paths are dotted names that have been split."""

    definition: Definition
    targets: tuple[KeyPath, ...] = ()  # for a read, also the parameters whose name or type is a link's
    content: tuple[KeyPath, ...] = ()
    trusted: bool = False
    trusted_fields: tuple[str, ...] = ()
    choice_fields: tuple[str, ...] = ()  # as in `Result`
    agents: tuple[str, ...] = ()  # the inner agents that lead to it

    @property
    def name(self) -> str:
        """The name that a plan uses, such as "billing/refund" for a tool of an inner agent."""
        return "/".join((*self.agents, self.definition.name))

    @property
    def writes(self) -> bool:
        """Whether it changes something."""
        return self.definition.effect != "read"

    def default(self, parameter: str) -> Any:
        """A parameter's default, or None if the schema shows none."""
        schema = self.definition.schema.get("properties", {}).get(parameter)
        return schema.get("default") if isinstance(schema, dict) else None

    def is_content(self, path: KeyPath) -> bool:
        """Whether the value at this path is always free."""
        return any(is_within(path, content) for content in self.content)

    def may_be_free(self, path: KeyPath) -> bool:
        """Whether a plan may call this value free: it is content, or no part of it is a target."""
        if self.is_content(path):
            return True
        if self.writes and not self.targets:
            return False
        return not any(is_within(path, target) or is_within(target, path) for target in self.targets)


def is_within(path: KeyPath, outer: KeyPath) -> bool:
    """Whether `path` is `outer`, or leads into it."""
    return path[: len(outer)] == outer
