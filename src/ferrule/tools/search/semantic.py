"""Scores tools by meaning. Needs the `search` extra.

Each tool's vector is cached in a file named for the model and the tool's text, and ends in a checksum.
A file that is cut short, damaged or being written fails its check and is made again, so nothing is locked.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256

import numpy as np

from ferrule.cache import cache_folder
from ferrule.tools.search.document import Document
from ferrule.tools.search.encoder import Encoder, Vector, unit
from ferrule.tools.search.words import ends, spaced

log = logging.getLogger("ferrule")

_FORMAT = 1  # goes up when the files, or the way in which text becomes a vector, change
_LEXICAL_WEIGHT = 0.3  # what the best lexical match gains, in cosine similarity
_LEAST_SIMILARITY = 0.25  # for a tool that shares no term with the query
_QUERY_LENGTH = 1000
_TOOL_LENGTH = 4000


class Semantic:
    def __init__(self, documents: Sequence[Document], encoder: Encoder) -> None:
        self._encoder = encoder
        self._folder = cache_folder() / f"tool-vectors.v{_FORMAT}" / encoder.digest[:16]
        self._writable = True
        self._vectors = np.stack([self._vector(each) for each in documents])

    def blend(self, query: str, lexical: list[float]) -> list[float]:
        """One score for each document: zero if it fits neither in words nor in meaning."""
        wanted = self._encoder.encode(ends(query, _QUERY_LENGTH))
        similarity = np.einsum("ij,j->i", self._vectors, wanted)  # `@` would wake a pool of threads
        matches = np.array(lexical) / (max(lexical) or 1)
        fits = (matches > 0) | (similarity >= _LEAST_SIMILARITY)
        scores: list[float] = np.where(fits, 1 + similarity + _LEXICAL_WEIGHT * matches, 0).tolist()
        return scores

    def _vector(self, document: Document) -> Vector:
        # The parameters tell much, but alone in one text they would drown what the tool is for.
        summary = f"{spaced(document.name)}: {document.description}"[:_TOOL_LENGTH]
        whole = f"{summary} {document.details or spaced(document.parameters)} {spaced(document.choices)}"
        views = (summary, whole[:_TOOL_LENGTH])
        key = sha256(ascii(views).encode()).hexdigest()[:32]
        with suppress(OSError):
            stored = (self._folder / key).read_bytes()
            if stored == _sealed(key, stored[: 4 * self._encoder.width]):
                return np.frombuffer(stored, "<f4", self._encoder.width)
        vector = unit(np.sum([self._encoder.encode(view) for view in views], axis=0))
        if self._writable:
            self._store(key, vector)
        return vector

    def _store(self, key: str, vector: Vector) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / key).write_bytes(_sealed(key, vector.astype("<f4").tobytes()))
        except OSError as error:
            self._writable = False
            log.warning("Tool vectors cannot be cached, so each start will compute them again: %s", error)


def _sealed(key: str, data: bytes) -> bytes:
    return data + sha256(key.encode() + data).digest()
