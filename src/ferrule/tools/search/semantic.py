"""Scores tools by meaning. Needs the `search` extra.

A tool's score is the cosine similarity of its vector and the query's, plus a bonus for its lexical score.

Each tool's vector is cached in a file named for the model and the tool's text, and ends in a checksum.
A file that is cut short, damaged or being written fails its check and is made again, so nothing is locked.
"""

import logging
from collections.abc import Sequence
from hashlib import sha256

import numpy as np

from ferrule.cache import cache_folder
from ferrule.identifiers import with_spaces
from ferrule.tools.search.document import Document
from ferrule.tools.search.encoder import Encoder, Vector, unit_vector
from ferrule.tools.search.terms import without_middle

log = logging.getLogger("ferrule")

_CACHE_FORMAT = 1  # goes up when the files, or the way in which text becomes a vector, change
_STORED_TYPE = np.dtype("<f4")
_LEXICAL_WEIGHT = 0.3  # what the best lexical match gains, in cosine similarity
_MIN_SIMILARITY = 0.25  # for a tool that shares no term with the query
_MAX_QUERY_LENGTH = 1000
_MAX_TOOL_LENGTH = 4000


class SemanticScorer:
    """Has a vector for each document. Making one embeds every document that is not in the cache."""

    def __init__(self, documents: Sequence[Document], encoder: Encoder) -> None:
        self._encoder = encoder
        self._cache = _VectorCache(encoder)
        self._vectors = np.stack([self._vector_of(document) for document in documents])

    def blend(self, query: str, lexical_scores: list[float]) -> list[float]:
        """One score for each document. It is zero if the document fits neither in words nor in meaning."""
        query_vector = self._encoder.encode(without_middle(query, _MAX_QUERY_LENGTH))
        similarity = np.einsum("ij,j->i", self._vectors, query_vector)  # `@` would wake a pool of threads
        lexical = np.array(lexical_scores)
        best_lexical = lexical.max()
        if best_lexical > 0:
            lexical /= best_lexical
        fits = (lexical > 0) | (similarity >= _MIN_SIMILARITY)
        blended = 1 + similarity + _LEXICAL_WEIGHT * lexical  # the 1 offsets a negative similarity
        scores: list[float] = np.where(fits, blended, 0).tolist()
        return scores

    def _vector_of(self, document: Document) -> Vector:
        texts = _texts_to_embed(document)
        key = sha256(ascii(texts).encode()).hexdigest()[:32]
        vector = self._cache.load(key)
        if vector is None:
            vectors = [self._encoder.encode(text) for text in texts]
            vector = unit_vector(np.sum(vectors, axis=0))
            self._cache.store(key, vector)
        return vector


def _texts_to_embed(document: Document) -> tuple[str, str]:
    """A summary and a full text. The parameters say much, but in one text they would hide the purpose."""
    summary = f"{with_spaces(document.name)}: {document.description}"[:_MAX_TOOL_LENGTH]
    parameters = document.parameter_descriptions or with_spaces(document.parameter_names)
    full_text = f"{summary} {parameters} {with_spaces(document.allowed_values)}"
    return summary, full_text[:_MAX_TOOL_LENGTH]


class _VectorCache:
    """One model's vectors, each in a file of its own."""

    def __init__(self, encoder: Encoder) -> None:
        self._folder = cache_folder() / f"tool-vectors.v{_CACHE_FORMAT}" / encoder.digest[:16]
        self._vector_size = encoder.width * _STORED_TYPE.itemsize
        self._writable = True

    def load(self, key: str) -> Vector | None:
        """The stored vector, or None if its file is missing or damaged."""
        try:
            stored = (self._folder / key).read_bytes()
        except OSError:
            return None
        data = stored[: self._vector_size]
        if stored != _with_checksum(key, data):
            return None
        return np.frombuffer(data, _STORED_TYPE)

    def store(self, key: str, vector: Vector) -> None:
        """Write the vector. The first failure is logged, and nothing is written after it."""
        if not self._writable:
            return
        data = vector.astype(_STORED_TYPE).tobytes()
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / key).write_bytes(_with_checksum(key, data))
        except OSError as error:
            self._writable = False
            log.warning("Tool vectors cannot be cached, so each start will compute them again: %s", error)


def _with_checksum(key: str, data: bytes) -> bytes:
    return data + sha256(key.encode() + data).digest()
