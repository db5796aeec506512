"""Rules on tools that are offered together."""

import re
from collections.abc import Iterator
from functools import cache

from ferrule.quality.linter.findings import Finding
from ferrule.quality.linter.names import VAGUE_WORDS, is_plural
from ferrule.quality.linter.subjects import Subject
from ferrule.quality.similar import near_misses
from ferrule.quality.words import stem, stems, word_set, words

_LOOKS_LIKE_A_NAME = re.compile(r"[_.-]|[a-z][A-Z]")
_CONTRAST = re.compile(
    r"(?i)\b(?:not (?:for|to|when|use)|don't use|instead|rather than|unlike|only|prefer)\b"
)
_VAGUE_STEMS = frozenset(
    map(stem, VAGUE_WORDS | word_set("returns get need want ask record profile matching up"))
)


class _Wording:
    """What a tool's name and description say. It is worked out once, since a tool may be in many pairs."""

    def __init__(self, subject: Subject) -> None:
        self.name = subject.name
        self.verb = subject.parts.verb
        self.is_english = subject.is_english
        self.name_words = words(subject.name)
        self.description_words = words(subject.description)
        self.name_stems = stems(subject.name) - _VAGUE_STEMS
        self.description_stems = stems(subject.description) - _VAGUE_STEMS
        self.required = {parameter.path for parameter in subject.parameters if parameter.required}
        self.signature_stems = stems(" ".join([subject.name, *self.required]))
        tokens = re.findall(r"[\w.-]*\w", subject.description)
        self.mentioned_names = {token for token in tokens if _LOOKS_LIKE_A_NAME.search(token)}
        self.draws_a_contrast = bool(_CONTRAST.search(subject.description))
        ends_in_plural = bool(subject.parts.rest) and is_plural(subject.parts.rest[-1])
        self.returns_many = self.verb in ("list", "search") or ends_in_plural

    def describes_difference_from(self, other: "_Wording") -> bool:
        """Whether the description mentions what only this tool has in its name or required parameters."""
        own_stems = self.signature_stems - other.signature_stems
        return not own_stems.isdisjoint(self.description_stems)


def check_together(subjects: list[Subject]) -> Iterator[tuple[Subject, Finding]]:
    """Find duplicate names and near misses. Each finding comes with the later tool of its pair."""
    by_name: dict[str, Subject] = {}
    for subject in subjects:
        if subject.tool is None:
            continue
        first = by_name.setdefault(subject.tool.name, subject)
        if first is not subject:
            where = f", at {first.place}" if first.place else ""
            reason = f"Another tool is also sent as {subject.tool.name}{where}."
            yield subject, Finding("duplicate-name", reason, "Rename one of them, or remove it.")
    yield from _check_near_misses(by_name)


def _check_near_misses(by_name: dict[str, Subject]) -> Iterator[tuple[Subject, Finding]]:
    @cache
    def wording(name: str) -> _Wording:
        return _Wording(by_name[name])

    confused_with: dict[str, list[str]] = {}
    for earlier, later in near_misses(subject.tool for subject in by_name.values() if subject.tool):
        if not _can_tell_apart(wording(earlier.name), wording(later.name)):
            confused_with.setdefault(later.name, []).append(by_name[earlier.name].name)
    for name, others in confused_with.items():
        listed = ", ".join(others[:3])
        if len(others) > 3:
            listed += " and others"
        reason = f"A model could take it for {listed}: the descriptions do not say which to use."
        fix = f'Merge them, or say in each "Use it for X; for Y use {others[0]}."'
        yield by_name[name], Finding("near-miss", reason, fix)


def _can_tell_apart(a: _Wording, b: _Wording) -> bool:
    if a.description_words == b.description_words:
        return not a.description_words  # a missing description has its own finding
    if a.name in b.mentioned_names or b.name in a.mentioned_names:
        return True
    if not (a.is_english and b.is_english):
        return True
    if a.returns_many != b.returns_many and (a.required != b.required or "list" in (a.verb, b.verb)):
        return True  # get_user, list_users
    if "to" in a.name_words and a.name_words != b.name_words and set(a.name_words) == set(b.name_words):
        return True  # km_to_miles, miles_to_km
    if a.description_stems == b.description_stems:
        return False
    if a.draws_a_contrast or b.draws_a_contrast:
        return True
    if a.describes_difference_from(b) or b.describes_difference_from(a):
        return True
    # Otherwise each description needs enough words of its own, and more of them if the names are alike.
    only_in_a = len(a.description_stems - b.description_stems)
    only_in_b = len(b.description_stems - a.description_stems)
    if a.name_stems == b.name_stems:
        return min(only_in_a, only_in_b) >= 4
    return min(only_in_a, only_in_b) >= 2 or max(only_in_a, only_in_b) >= 4
