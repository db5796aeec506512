"""Chooses the tools that a case is offered. No tool is ever offered without its near misses."""

import random
from collections.abc import Iterable

from ferrule.quality.evals.case import Case
from ferrule.quality.evals.results import Gap
from ferrule.quality.similar import near_misses
from ferrule.tools.tool import Tool
from ferrule.tools.toolbox import Toolbox


class Catalogue:
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._tools = tools = tuple(toolbox.own.values())
        self._pairs = [(a.name, b.name) for a, b in near_misses(tools)]
        self._family = {tool.name: frozenset([tool.name]) for tool in tools}
        for a, b in self._pairs:
            if b not in self._family[a]:
                joined = self._family[a] | self._family[b]
                self._family.update(dict.fromkeys(joined, joined))
        self._families = list(dict.fromkeys(self._family.values()))

    def offer(self, case: Case, most: int | None, seed: int) -> tuple[Tool, ...]:
        """What the case needs, then up to `most` of the likeliest others. Their order gives no hint."""
        if case.own_tools:
            return case.tools or ()
        if case.tools is None and (most is None or most >= len(self._tools)):
            return self._tools
        needed = [tool.name for tool in case.tools or ()] + [call.name for call in case.calls or ()]
        chosen = {name for each in needed for name in self._family[each]}
        if case.tools is None and most is not None:
            likely = [self._family[tool.name] for tool in self._toolbox.index.search(case.prompt, most)]
            drawn = random.Random(f"{seed} {case.prompt}").sample(
                self._families, min(4 * most, len(self._families))
            )
            for family in likely + drawn:
                if not chosen or len(chosen | family) <= most:
                    chosen |= family
        return tuple(tool for tool in self._tools if tool.name in chosen)

    def gaps(self, cases: Iterable[Case]) -> list[Gap]:
        """A pair is covered once each of its tools is the right choice, over the other, in some case."""
        right: dict[str, list[set[str]]] = {}
        for case in cases:
            names = set() if case.own_tools else {call.name for call in case.calls or ()}
            for name in names:
                right.setdefault(name, []).append(names)
        gaps = (
            Gap((a, b), [x for x, y in ((a, b), (b, a)) if all(y in names for names in right.get(x, ()))])
            for a, b in self._pairs
        )
        return [gap for gap in gaps if gap.untested]
