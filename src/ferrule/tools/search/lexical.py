"""Scores tools by the terms that they share with a query, with BM25F.

A term counts for more when few tools have it, and when it stands in a field that says much, such as the name.
All that depends on the tools alone is worked out once, into a list of postings for each term. A query then
adds up the postings of its terms, and at a lower weight those of terms that begin alike.
"""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ferrule.tools.search.document import Document
from ferrule.tools.search.terms import terms

_FIELD_WEIGHTS = {
    "name": 1.5,
    "description": 1.0,
    "parameter_names": 1.0,
    "parameter_descriptions": 0.5,
    "allowed_values": 1.5,
}
_SATURATION = 1.2  # BM25's k1
_LENGTH_PENALTY = 0.4  # BM25's b
_PREFIX_LENGTH = 5  # the letters that related terms share at least
_RELATED_WEIGHT = 0.4
_MAX_TERMS_PER_PREFIX = 32  # so that generated names cannot slow a search
_MAX_POSTINGS_PER_QUERY = 40_000


class _Postings(NamedTuple):
    """The documents that have one term, and how strongly each has it, from 0 to 1."""

    positions: Sequence[int]
    strengths: Sequence[float]


class LexicalScorer:
    """An inverted index of the documents. It does not change once it is built, so threads may share it."""

    def __init__(self, documents: Sequence[Document]) -> None:
        self._document_count = len(documents)
        self._postings: dict[str, _Postings] = {}
        for term, counts in _weighted_counts(documents).items():
            strengths = array("d", [count / (count + _SATURATION) for count in counts.values()])
            self._postings[term] = _Postings(tuple(counts), strengths)
        self._terms_by_prefix: dict[str, list[str]] = {}
        for term in sorted(self._postings, key=len):
            if len(term) >= _PREFIX_LENGTH and term.isalpha():
                self._terms_by_prefix.setdefault(term[:_PREFIX_LENGTH], []).append(term)

    def scores(self, query_terms: Iterable[str]) -> list[float]:
        """One score for each document, in their order. It is zero if the document matches no term."""
        weights = self._term_weights(query_terms)
        scores = [0.0] * self._document_count
        postings_read = 0
        for term in sorted(weights, key=weights.__getitem__, reverse=True):
            weight = weights[term]
            positions, strengths = self._postings[term]
            for position, strength in zip(positions, strengths, strict=True):
                scores[position] += weight * strength
            postings_read += len(positions)
            if postings_read > _MAX_POSTINGS_PER_QUERY:  # the terms that are left cost most and tell least
                break
        return scores

    def _term_weights(self, query_terms: Iterable[str]) -> dict[str, float]:
        """The indexed terms that the query matches, each with how much it counts."""
        weights: dict[str, float] = defaultdict(float)
        for term in dict.fromkeys(query_terms):
            if term in self._postings:
                weights[term] += self._idf(term)
            for related in self._related_terms(term):
                weights[related] += _RELATED_WEIGHT * min(self._idf(term), self._idf(related))
        return weights

    def _idf(self, term: str) -> float:
        """The inverse document frequency, which is higher for a rarer term."""
        frequency = 0
        if term in self._postings:
            frequency = len(self._postings[term].positions)
        return math.log((self._document_count + 1) / (frequency + 0.5))

    def _related_terms(self, term: str) -> Iterator[str]:
        """The terms that continue this one or that it continues, give or take a last letter.

        This joins words that the stemmer keeps apart, such as convert and conversion, in any language.
        """
        same_prefix = self._terms_by_prefix.get(term[:_PREFIX_LENGTH], [])
        for other in same_prefix[:_MAX_TERMS_PER_PREFIX]:
            if other != term and (other.startswith(term[:-1]) or term.startswith(other[:-1])):
                yield other


def _weighted_counts(documents: Sequence[Document]) -> dict[str, dict[int, float]]:
    """For each term, how often each document has it. A use counts by its field's weight and length."""
    counts: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for field, field_weight in _FIELD_WEIGHTS.items():
        texts = [terms(getattr(document, field)) for document in documents]
        total_length = sum(len(text) for text in texts)
        if total_length == 0:
            continue
        average_length = total_length / len(texts)
        for position, text in enumerate(texts):
            length_factor = 1 - _LENGTH_PENALTY + _LENGTH_PENALTY * len(text) / average_length
            weight = field_weight / length_factor
            for term in text:
                counts[term][position] += weight
    return counts
