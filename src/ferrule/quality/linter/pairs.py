"""Rules on tools that are offered together."""

import re
from collections.abc import Iterator
from functools import cache

from ferrule.quality.linter.findings import Finding
from ferrule.quality.linter.names import EMPTY_WORDS, is_plural
from ferrule.quality.linter.subjects import Subject
from ferrule.quality.similar import near_misses
from ferrule.quality.words import stem, stems, word_set, words

_JOINED = re.compile(r"[_.-]|[a-z][A-Z]")
_CONTRAST = re.compile(
    r"(?i)\b(?:not (?:for|to|when|use)|don't use|instead|rather than|unlike|only|prefer)\b"
)
_EMPTY = frozenset(map(stem, EMPTY_WORDS | word_set("returns get need want ask record profile matching up")))


class _Wording:
    """Worked out once for each tool, since it may be in many pairs."""

    def __init__(self, subject: Subject) -> None:
        self.name, self.verb, self.is_english = subject.name, subject.parts.verb, subject.is_english
        self.name_words, self.words = words(subject.name), words(subject.description)
        self.topic, self.text = stems(subject.name) - _EMPTY, stems(subject.description) - _EMPTY
        self.required = {parameter.path for parameter in subject.parameters if parameter.required}
        self.marks = stems(" ".join([subject.name, *self.required]))
        self.mentions = {
            word for word in re.findall(r"[\w.-]*\w", subject.description) if _JOINED.search(word)
        }
        self.contrasts = bool(_CONTRAST.search(subject.description))
        self.is_plural = self.verb in ("list", "search") or any(map(is_plural, subject.parts.rest[-1:]))


def check_together(subjects: list[Subject]) -> Iterator[tuple[Subject, Finding]]:
    first: dict[str, Subject] = {}
    for subject in subjects:
        if subject.tool and (other := first.setdefault(subject.tool.name, subject)) is not subject:
            reason = (
                f"Another tool is also sent as {subject.tool.name}{other.place and f', at {other.place}'}."
            )
            yield subject, Finding("duplicate-name", reason, "Rename one of them, or remove it.")
    twins: dict[str, list[str]] = {}
    wording = cache(lambda name: _Wording(first[name]))
    for a, b in near_misses(subject.tool for subject in first.values() if subject.tool):
        if not _told_apart(wording(a.name), wording(b.name)):
            twins.setdefault(b.name, []).append(first[a.name].name)
    for name, others in twins.items():
        listed = ", ".join(others[:3]) + (" and others" if len(others) > 3 else "")
        reason = f"A model could take it for {listed}: the descriptions do not say which to use."
        fix = f'Merge them, or say in each "Use it for X; for Y use {others[0]}."'
        yield first[name], Finding("near-miss", reason, fix)


def _told_apart(a: _Wording, b: _Wording) -> bool:
    if a.words == b.words:
        return not a.words  # a missing description has its own finding
    if a.name in b.mentions or b.name in a.mentions or not (a.is_english and b.is_english):
        return True
    if a.is_plural != b.is_plural and (a.required != b.required or "list" in (a.verb, b.verb)):
        return True  # get_user, list_users
    if "to" in a.name_words and a.name_words != b.name_words and set(a.name_words) == set(b.name_words):
        return True  # km_to_miles, miles_to_km
    if a.text == b.text:
        return False
    # What sets the names or the parameters apart should show in the descriptions.
    if a.contrasts or b.contrasts or (a.marks - b.marks) & a.text or (b.marks - a.marks) & b.text:
        return True
    fewer, more = sorted((len(a.text - b.text), len(b.text - a.text)))
    return fewer >= 4 if a.topic == b.topic else fewer >= 2 or more > 3
