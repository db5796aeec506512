"""Chooses the tools that a case is offered. No tool is ever offered without its near misses."""

import random
from collections.abc import Iterable

from ferrule.quality.evals.case import Case
from ferrule.quality.evals.results import Gap
from ferrule.quality.similar import near_misses
from ferrule.tools.tool import Tool
from ferrule.tools.toolbox import Toolbox


class Catalogue:
    """All the tools of an evaluation, in families: tools that near misses connect, directly or not."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._tools = tuple(toolbox.own.values())
        self._pairs = [(a.name, b.name) for a, b in near_misses(self._tools)]
        self._family_of = {tool.name: frozenset([tool.name]) for tool in self._tools}
        for a, b in self._pairs:
            if b not in self._family_of[a]:
                family = self._family_of[a] | self._family_of[b]
                for name in family:
                    self._family_of[name] = family
        self._families = list(dict.fromkeys(self._family_of.values()))

    def offer(self, case: Case, limit: int | None, seed: int) -> tuple[Tool, ...]:
        """The tools that the case needs, and the likeliest others up to `limit` in all.

        They keep the catalogue's order, so that their order gives no hint.
        """
        if case.own_tools:
            return case.tools or ()
        if case.tools is None and (limit is None or limit >= len(self._tools)):
            return self._tools
        needed = [tool.name for tool in case.tools or ()] + [call.name for call in case.calls or ()]
        chosen = {relative for name in needed for relative in self._family_of[name]}
        if case.tools is None and limit is not None:
            for family in self._candidates(case.prompt, limit, seed):
                if not chosen or len(chosen | family) <= limit:
                    chosen |= family
        return tuple(tool for tool in self._tools if tool.name in chosen)

    def _candidates(self, prompt: str, limit: int, seed: int) -> list[frozenset[str]]:
        """The families that a search finds for the prompt, then random ones in case those are too few."""
        found = [self._family_of[tool.name] for tool in self._toolbox.index.search(prompt, limit)]
        chance = random.Random(f"{seed} {prompt}")
        return found + chance.sample(self._families, min(4 * limit, len(self._families)))

    def gaps(self, cases: Iterable[Case]) -> list[Gap]:
        """The near-miss pairs that are not covered: that takes a case for each tool, without the other."""
        expected_sets: dict[str, list[set[str]]] = {}  # by each name that is in them
        for case in cases:
            if not case.own_tools:
                names = {call.name for call in case.calls or ()}
                for name in names:
                    expected_sets.setdefault(name, []).append(names)
        gaps = []
        for a, b in self._pairs:
            untested = []
            for tool, other in ((a, b), (b, a)):
                if all(other in names for names in expected_sets.get(tool, ())):
                    untested.append(tool)
            if untested:
                gaps.append(Gap((a, b), untested))
        return gaps
