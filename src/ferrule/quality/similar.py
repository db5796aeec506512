"""Finds the pairs of tools that a model could confuse.

Comparing every pair would take quadratic time. So the tools are put in groups by what they share, such as a
word of the name or a rare word of the description, and each is compared with its next few in each group.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

from ferrule.quality.words import FILLERS, VERB_KINDS, split_name, stem, stems
from ferrule.tools.tool import Tool

_NEIGHBOURS = 12  # how many others a tool is compared with in one group
_RARE_WORDS = 3  # how many words of its description a tool is grouped by

# Cosine similarities of two descriptions.
_COPIED = 0.95
_ALIKE = 0.7
_RELATED = 0.3


class _Profile:
    """What a tool is compared by: the parts of its name, and its description, as stems."""

    def __init__(self, tool: Tool) -> None:
        name = split_name(tool.name)
        self.action = VERB_KINDS.get(name.verb or "", name.verb)
        self.prefix = frozenset(stem(word) for word in name.prefix)
        subject_words = name.rest or name.prefix
        self.subject = frozenset(stem(word) for word in subject_words if word not in FILLERS)
        self.description = stems(tool.description)

    def sort_key(self) -> tuple[list[str], str, list[str]]:
        """Puts like tools next to each other."""
        return sorted(self.subject), self.action or "", sorted(self.description)


def near_misses(tools: Iterable[Tool]) -> list[tuple[Tool, Tool]]:
    """Pairs that do the same kind of thing to the same subject, or are described in nearly the same words.

    The pairs, and the two tools of each, come in the order in which the tools were given.
    """
    tools = list(tools)
    profiles = [_Profile(tool) for tool in tools]
    pairs = []
    for first, second in sorted(_candidate_pairs(profiles)):
        if _are_confusable(profiles[first], profiles[second]):
            pairs.append((tools[first], tools[second]))
    return pairs


def _are_confusable(a: _Profile, b: _Profile) -> bool:
    similarity = _cosine(a.description, b.description)
    if _actions_differ(a.action, b.action):
        return similarity >= _COPIED  # `get_user` and `delete_user` differ, unless a description was copied
    if a.subject == b.subject and a.action == b.action and a.prefix == b.prefix:
        return True
    if similarity >= _ALIKE:
        return True
    if _overlap(a.subject, b.subject) < 0.5:
        return False
    return similarity >= _RELATED or not a.description or not b.description


def _actions_differ(first: str | None, second: str | None) -> bool:
    if first is None or second is None:
        return False
    return first != second and {first, second} != {"read", "compute"}


def _cosine(first: frozenset[str], second: frozenset[str]) -> float:
    if not first or not second:
        return 0.0
    return len(first & second) / math.sqrt(len(first) * len(second))


def _overlap(first: frozenset[str], second: frozenset[str]) -> float:
    """The share of the smaller set that is in the larger."""
    if not first or not second:
        return 0.0
    return len(first & second) / min(len(first), len(second))


def _candidate_pairs(profiles: list[_Profile]) -> set[tuple[int, int]]:
    """The positions of the tools that are worth comparing, the lower one first."""
    word_counts = Counter(word for profile in profiles for word in profile.description)
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for position in sorted(range(len(profiles)), key=lambda each: profiles[each].sort_key()):
        for key in _group_keys(profiles[position], word_counts):
            groups[key].append(position)
    pairs = set()
    for group in groups.values():
        for index, first in enumerate(group):
            for second in group[index + 1 : index + 1 + _NEIGHBOURS]:
                pairs.add((min(first, second), max(first, second)))
    return pairs


def _group_keys(profile: _Profile, word_counts: Counter[str]) -> list[Hashable]:
    shared_words = [word for word in profile.description if word_counts[word] > 1]
    shared_words.sort(key=lambda word: (word_counts[word], word))
    keys: list[Hashable] = [("subject word", word) for word in profile.subject]
    keys += [("rare word", word) for word in shared_words[:_RARE_WORDS]]
    keys.append(("name", profile.subject, profile.action))
    keys.append(("description", profile.description))
    return keys
