"""BM25F: a term counts for more when it is rare, and when it stands in a telling field of a tool."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ferrule.tools.search.document import Document
from ferrule.tools.search.words import terms

_FIELD_WEIGHTS = {"name": 1.5, "description": 1.0, "parameters": 1.0, "details": 0.5, "choices": 1.5}
_SATURATION = 1.2  # BM25's k1
_LENGTH_PENALTY = 0.4  # BM25's b
_ROOT = 5  # the letters that related terms share at least
_RELATIVE_WEIGHT = 0.4
_LARGEST_FAMILY = 32  # of terms with one root, so that generated names cannot slow a search
_MOST_POSTINGS = 40_000  # read for one query


class Lexical:
    def __init__(self, documents: Sequence[Document]) -> None:
        self._size = len(documents)
        self._postings = {
            term: (tuple(counts), array("d", [count / (count + _SATURATION) for count in counts.values()]))
            for term, counts in _weighted_counts(documents).items()
        }
        self._families: dict[str, list[str]] = {}
        for term in sorted(self._postings, key=len):
            if len(term) >= _ROOT and term.isalpha():
                self._families.setdefault(term[:_ROOT], []).append(term)

    def scores(self, wanted: Iterable[str]) -> list[float]:
        """One for each document: zero if it has none of the terms."""
        weights: dict[str, float] = defaultdict(float)
        for term in dict.fromkeys(wanted):
            if term in self._postings:
                weights[term] += self._rarity(term)
            for relative in self._relatives(term):
                weights[relative] += _RELATIVE_WEIGHT * min(self._rarity(term), self._rarity(relative))
        scores = [0.0] * self._size
        read = 0
        for term, weight in sorted(weights.items(), key=lambda pair: -pair[1]):
            places, strengths = self._postings[term]
            for at, strength in zip(places, strengths, strict=True):
                scores[at] += weight * strength
            read += len(places)
            if read > _MOST_POSTINGS:  # the terms that are left cost most and tell least
                break
        return scores

    def _rarity(self, term: str) -> float:
        holders = len(self._postings[term][0]) if term in self._postings else 0
        return math.log((self._size + 1) / (holders + 0.5))

    def _relatives(self, term: str) -> Iterator[str]:
        """Terms that go on where the other ends, give or take a letter: convert and conversion.

        This stands in for a stemmer's tables of suffixes, and serves other languages too.
        """
        for other in self._families.get(term[:_ROOT], [])[:_LARGEST_FAMILY]:
            if other != term and (other.startswith(term[:-1]) or term.startswith(other[:-1])):
                yield other


def _weighted_counts(documents: Sequence[Document]) -> dict[str, dict[int, float]]:
    counts: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for field, weight in _FIELD_WEIGHTS.items():
        texts = [terms(getattr(each, field)) for each in documents]
        total = sum(map(len, texts)) or 1
        for at, text in enumerate(texts):
            share = weight / (1 - _LENGTH_PENALTY + _LENGTH_PENALTY * len(text) * len(texts) / total)
            for term in text:
                counts[term][at] += share
    return counts
