"""BM25 over the fields of a tool."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from ferrule.tools.search.document import Document
from ferrule.tools.search.words import words

_WEIGHTS = (2.0, 1.0, 1.0, 0.5, 1.0)
_K1, _B = 1.5, 0.6


class Lexical:
    def __init__(self, documents: Sequence[Document]) -> None:
        self._size = len(documents)
        self._postings: dict[str, dict[int, float]] = defaultdict(dict)
        for weight, texts in zip(_WEIGHTS, zip(*documents, strict=True), strict=False):
            fields = [words(text) for text in texts]
            usual = sum(map(len, fields)) / len(fields) or 1
            for at, field in enumerate(fields):
                share = weight / (1 - _B + _B * len(field) / usual)
                for term, count in Counter(field).items():
                    self._postings[term][at] = self._postings[term].get(at, 0) + count * share

    def scores(self, query: str) -> list[float]:
        scores = [0.0] * self._size
        for term in dict.fromkeys(words(query)):
            found = self._postings.get(term, {})
            rarity = math.log((self._size + 1) / (len(found) + 0.5))
            for at, count in found.items():
                scores[at] += rarity * count / (count + _K1)
        return scores
