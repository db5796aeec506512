"""A list of tools that can be filtered and renamed as one."""

from fnmatch import fnmatchcase
from typing import Unpack

from ferrule.core.records import Effect
from ferrule.tools.tool import Options, Tool, legal_name


class ToolGroup(list[Tool]):
    """A list of tools. Each method gives a new group.

    Patterns are names, with `*` and `?` as in a shell. One that matches no tool raises ValueError.
    """

    def only(self, *patterns: str, effect: Effect | None = None) -> "ToolGroup":
        """The tools that match one of the patterns, if any are given, and have the effect, if one is."""
        named = self._matching(patterns) if patterns else {each.name for each in self}
        return ToolGroup(each for each in self if each.name in named and effect in (None, each.effect))

    def without(self, *patterns: str) -> "ToolGroup":
        """The tools that match none of the patterns."""
        named = self._matching(patterns)
        return ToolGroup(each for each in self if each.name not in named)

    def prefixed(self, prefix: str) -> "ToolGroup":
        """`prefixed("crm")` turns `search` into `crm_search`."""
        separator = "" if prefix.endswith(("_", "-")) else "_"
        return ToolGroup(each.replace(name=legal_name(f"{prefix}{separator}{each.name}")) for each in self)

    def replace(self, **options: Unpack[Options]) -> "ToolGroup":
        """Copies of the tools, each with these options."""
        return ToolGroup(each.replace(**options) for each in self)

    def _matching(self, patterns: tuple[str, ...]) -> set[str]:
        matched: set[str] = set()
        for pattern in patterns:
            names = {each.name for each in self if fnmatchcase(each.name, pattern)}
            if not names:  # a typo in `without` would leave the tool in
                raise ValueError(f"no tool in this group matches {pattern!r}")
            matched |= names
        return matched
