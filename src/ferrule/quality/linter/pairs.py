"""Rules on tools that are offered together."""

import re
from collections.abc import Iterator

from ferrule.quality.linter.findings import Problem
from ferrule.quality.linter.names import EMPTY_WORDS
from ferrule.quality.linter.subjects import Subject
from ferrule.quality.similar import near_misses
from ferrule.quality.words import FILLERS, stem, stems, word_set, words

_CONTRAST = re.compile(
    r"(?i)\b(?:not (?:for|to|when|use)|don't use|instead|rather than|unlike|only|prefer)\b"
)
_EMPTY = frozenset(map(stem, EMPTY_WORDS | word_set("returns get need want ask record profile matching up")))


def check_together(subjects: list[Subject]) -> Iterator[tuple[Subject, Problem]]:
    first: dict[str, Subject] = {}
    for subject in subjects:
        if subject.tool and (other := first.setdefault(subject.tool.name, subject)) is not subject:
            reason = (
                f"Another tool is also sent as {subject.tool.name}{other.place and f', at {other.place}'}."
            )
            yield subject, Problem("duplicate-name", reason, "Rename one of them, or remove it.")
    twins: dict[str, list[str]] = {}
    for a, b in near_misses(subject.tool for subject in first.values() if subject.tool):
        if not _told_apart(first[a.name], first[b.name]):
            twins.setdefault(b.name, []).append(first[a.name].name)
    for name, others in twins.items():
        listed = ", ".join(others[:3]) + (" and others" if len(others) > 3 else "")
        reason = f"A model could take it for {listed}: the descriptions do not say which to use."
        fix = f'Merge them, or say in each "Use it for X; for Y use {others[0]}."'
        yield first[name], Problem("near-miss", reason, fix)


def _told_apart(a: Subject, b: Subject) -> bool:
    if words(a.description) == words(b.description):
        return not a.description.strip()  # a missing description has its own finding
    if any(_points_to(one, other) for one, other in ((a, b), (b, a))) or not (a.is_english and b.is_english):
        return True
    ours, theirs = stems(a.description) - _EMPTY, stems(b.description) - _EMPTY
    if _is_plural(a) != _is_plural(b) and (
        _required(a) != _required(b) or "list" in (a.parts.verb, b.parts.verb)
    ):
        return True
    if "to" in words(a.name) and words(a.name) != words(b.name) and stems(a.name) == stems(b.name):
        return True  # km_to_miles, miles_to_km
    if ours == theirs:
        return False
    if _CONTRAST.search(a.description) or _CONTRAST.search(b.description):
        return True
    # What sets the names or the parameters apart should show in the descriptions.
    our_marks, their_marks = (stems(f"{each.name} {_required(each)}") for each in (a, b))
    if (our_marks - their_marks) & ours or (their_marks - our_marks) & theirs:
        return True
    fewer, more = sorted((len(ours - theirs), len(theirs - ours)))
    synonyms = stems(a.name) - _EMPTY == stems(b.name) - _EMPTY
    return fewer >= 4 if synonyms else fewer >= 2 or more > 3


def _points_to(subject: Subject, other: Subject) -> bool:
    return len(words(other.name)) > 1 and other.name in re.findall(r"[\w.-]*\w", subject.description)


def _required(subject: Subject) -> str:
    return " ".join(sorted(parameter.path for parameter in subject.parameters if parameter.required))


def _is_plural(subject: Subject) -> bool:
    """`get_user` and `list_users` differ in what they give."""
    named = [word for word in subject.parts.rest if word not in FILLERS and word not in EMPTY_WORDS]
    return subject.parts.verb in ("list", "search") or any(re.search(r"[^su]s$", word) for word in named)
