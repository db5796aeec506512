"""Ranks a fixed set of tools for a query."""

import heapq
import logging
import os
import threading
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal, NamedTuple

from ferrule.errors import ModelError, needs_extra
from ferrule.tools.search.document import document_of
from ferrule.tools.search.lexical import LexicalScorer
from ferrule.tools.search.terms import terms, without_middle
from ferrule.tools.tool import Tool, legal_name

if TYPE_CHECKING:  # these need the `search` extra, and are slow to import
    from ferrule.tools.search.encoder import Encoder
    from ferrule.tools.search.semantic import SemanticScorer

log = logging.getLogger("ferrule")

_EXTRA_MODULES = ("onnxruntime", "tokenizers", "huggingface_hub")
_MAX_QUERY_LENGTH = 4000


class _Scorers(NamedTuple):
    lexical: LexicalScorer
    semantic: "SemanticScorer | None"


class ToolIndex:
    """Finds tools by their words and, with the `search` extra, by meaning. Threads may share one.

    Args:
        tools: They are read on the first search.
        embeddings: None uses the default model if it can be had, True insists on it, and False searches
            by words alone. A hub name or a folder selects another ONNX model.
    """

    def __init__(
        self, tools: Iterable[Tool], *, embeddings: bool | str | os.PathLike[str] | None = None
    ) -> None:
        self.tools = tuple(tools)
        for each in self.tools:
            if not isinstance(each, Tool):
                raise TypeError(
                    f"ToolIndex takes tools, not a {type(each).__name__}; "
                    "make them with tool.read and its siblings, or with Tool.from_json"
                )
        if embeddings == "" or not isinstance(embeddings, bool | str | os.PathLike | None):
            raise TypeError(f"embeddings must be True, False, a hub name or a folder, not {embeddings!r}")
        self._embeddings = embeddings
        self._lock = threading.Lock()
        self._scorers: _Scorers | None = None
        self._positions_by_name: dict[str, list[int]] = {}
        for position, each in enumerate(self.tools):
            self._positions_by_name.setdefault(each.name, []).append(position)

    def search(self, query: str, k: int = 5) -> list[Tool]:
        """At most `k` tools that fit, best first.

        A tool whose name is the query comes first. Equals keep the order in which they were given.
        """
        if not isinstance(query, str):
            raise TypeError(f"the query must be text, not {type(query).__name__}")
        if not isinstance(k, int) or k < 0:
            raise ValueError(f"k must be a whole number, zero or more, not {k!r}")
        query = without_middle(query.strip(), _MAX_QUERY_LENGTH)
        if not query or not self.tools:
            return []
        named = self._positions_by_name.get(legal_name(query), [])
        ranked = [position for position in self._best_positions(query, k) if position not in named]
        return [self.tools[position] for position in (named + ranked)[:k]]

    def _best_positions(self, query: str, k: int) -> list[int]:
        query_terms = terms(query)
        if not query_terms:
            return []
        lexical, semantic = self._get_scorers()
        scores = lexical.scores(query_terms)
        if semantic is not None:
            scores = semantic.blend(query, scores)
        best = heapq.nlargest(k, range(len(scores)), key=scores.__getitem__)
        return [position for position in best if scores[position] > 0]

    def _get_scorers(self) -> _Scorers:
        with self._lock:
            if self._scorers is None:
                self._scorers = self._build_scorers()
            return self._scorers

    def _build_scorers(self) -> _Scorers:
        encoder = _encoder_for(self._embeddings)
        documents = [document_of(each) for each in self.tools]
        lexical = LexicalScorer(documents)
        if encoder is None:
            return _Scorers(lexical, semantic=None)
        from ferrule.tools.search.semantic import SemanticScorer

        return _Scorers(lexical, SemanticScorer(documents, encoder))


def _encoder_for(embeddings: bool | str | os.PathLike[str] | None) -> "Encoder | None":
    if embeddings is None:
        return _default_encoder_if_available()
    if embeddings is False:
        return None
    return _required_encoder(embeddings)


def _required_encoder(embeddings: Literal[True] | str | os.PathLike[str]) -> "Encoder":
    try:
        from ferrule.tools.search.encoder import DEFAULT_MODEL, load_encoder
    except ImportError as error:
        raise ImportError(f"search by embeddings {needs_extra('search')} ({error})") from error
    if embeddings is True:
        return load_encoder(DEFAULT_MODEL)
    return load_encoder(os.fspath(embeddings))


@cache  # a failure too, or every index would wait for the network again
def _default_encoder_if_available() -> "Encoder | None":
    if not all(find_spec(module) for module in _EXTRA_MODULES):
        return None
    try:
        return _required_encoder(True)
    except (ImportError, ModelError) as error:
        log.warning("Tools will be searched by their words alone: %s", error)
        return None
