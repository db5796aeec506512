"""Finds the pairs of tools that a model could confuse."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ferrule.quality.words import FILLERS, VERB_KINDS, split_name, stem, stems
from ferrule.tools.tool import Tool

_NEIGHBOURS = 12  # among the tools that share a word, each is compared with so many: hence linear time
_RARE_WORDS = 3


class _Profile:
    def __init__(self, tool: Tool) -> None:
        name = split_name(tool.name)
        self.action = VERB_KINDS.get(name.verb or "", name.verb)
        self.prefix = frozenset(map(stem, name.prefix))
        self.subject = frozenset(stem(word) for word in name.rest or name.prefix if word not in FILLERS)
        self.text = stems(tool.description)
        self.order = sorted(self.subject), self.action or "", sorted(self.text)


def near_misses(tools: Iterable[Tool]) -> list[tuple[Tool, Tool]]:
    """Pairs that do the same kind of thing to the same subject, or are described in nearly the same words."""
    tools = list(tools)
    profiles = [_Profile(tool) for tool in tools]
    return [
        (tools[a], tools[b]) for a, b in sorted(set(_candidates(profiles))) if _near(profiles[a], profiles[b])
    ]


def _likeness(first: frozenset[str], second: frozenset[str]) -> float:
    """The cosine of two sets of words."""
    return len(first & second) / math.sqrt(len(first) * len(second) or 1)


def _near(a: _Profile, b: _Profile) -> bool:
    alike = _likeness(a.text, b.text)
    if a.action and b.action and a.action != b.action and {a.action, b.action} != {"read", "compute"}:
        return alike >= 0.95  # `get_user` and `delete_user` differ, unless one's description was copied
    shared = len(a.subject & b.subject) / (min(len(a.subject), len(b.subject)) or 1)
    if a.subject == b.subject and a.action == b.action and a.prefix == b.prefix:
        return True
    return alike >= 0.7 or (shared >= 0.5 and (alike >= 0.3 or not (a.text and b.text)))


def _candidates(profiles: list[_Profile]) -> Iterator[tuple[int, int]]:
    uses: dict[str, int] = defaultdict(int)
    for profile in profiles:
        for word in profile.text:
            uses[word] += 1
    sharing: dict[object, list[int]] = defaultdict(list)
    for index, profile in sorted(enumerate(profiles), key=lambda pair: pair[1].order):
        rare = sorted((uses[word], word) for word in profile.text if uses[word] > 1)[:_RARE_WORDS]
        for key in (*profile.subject, *rare, (profile.subject, profile.action), profile.text):
            sharing[key].append(index)
    for indexes in sharing.values():
        for at, a in enumerate(indexes):
            for b in indexes[at + 1 : at + 1 + _NEIGHBOURS]:
                yield min(a, b), max(a, b)
