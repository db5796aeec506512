"""What the guard and the planner know of a tool: its declarations, as plain data."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ferrule.core.records import Definition
from ferrule.json_schema import children, resolve
from ferrule.json_values import KeyPath

_SAME_PATH = ("anyOf", "oneOf", "allOf", "items")  # keywords that add nothing to a dotted path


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

    def path_of(self, name: str) -> KeyPath:
        """The path that a plan means by this name. A parameter's own name may have a dot in it."""
        if name in self.definition.schema.get("properties", {}):
            return (name,)
        return tuple(name.split("."))

    def default(self, path: KeyPath) -> Any:
        """The default at this path, or None if the schema shows none, or several."""
        root = self.definition.schema
        nodes = [root]
        for step in path:
            members = (node.get("properties", {}).get(step) for node in _alternatives(nodes, root))
            nodes = [member for member in members if isinstance(member, dict)]
        defaults = [node.get("default") for node in nodes]
        if defaults and all(each == defaults[0] for each in defaults):
            return defaults[0]
        return None

    def is_target(self, path: KeyPath) -> bool:
        """Whether the value at this path is a target, a part of one, or holds one."""
        return any(is_within(path, target) or is_within(target, path) for target in self.targets)

    def is_content(self, path: KeyPath) -> bool:
        """Whether the value at this path is always free."""
        return any(is_within(path, content) for content in self.content)

    def may_be_free(self, path: KeyPath) -> bool:
        """Whether a plan may call this value free: it is content, or no part of it is a target."""
        if self.is_content(path):
            return True
        if self.writes and not self.targets:
            return False
        return not self.is_target(path)


def is_within(path: KeyPath, outer: KeyPath) -> bool:
    """Whether `path` is `outer`, or leads into it."""
    return path[: len(outer)] == outer


def _alternatives(nodes: list[Any], root: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The schemas that may describe the values which these do, through references, unions and lists."""
    waiting = list(nodes)
    seen = set()
    while waiting:
        node = waiting.pop()
        if not isinstance(node, dict) or id(node) in seen:
            continue
        seen.add(id(node))
        yield node
        waiting += children(node, _SAME_PATH)
        if isinstance(node.get("$ref"), str):
            waiting.append(resolve(root, node["$ref"]))
