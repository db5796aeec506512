"""Ranks a fixed set of tools for a query."""

import heapq
import logging
import os
import threading
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ferrule.errors import ModelError, needs_extra
from ferrule.tools.search.document import document
from ferrule.tools.search.lexical import Lexical
from ferrule.tools.search.words import ends, terms
from ferrule.tools.tool import Tool, legal_name

if TYPE_CHECKING:
    from ferrule.tools.search.encoder import Encoder
    from ferrule.tools.search.semantic import Semantic

log = logging.getLogger("ferrule")

_EXTRA = ("onnxruntime", "tokenizers", "huggingface_hub")
_QUERY_LENGTH = 4000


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
        if strangers := [each for each in self.tools if not isinstance(each, Tool)]:
            raise TypeError(
                f"ToolIndex takes tools, not a {type(strangers[0]).__name__}; "
                "make them with tool.read and its siblings, or with Tool.from_json"
            )
        if embeddings == "" or not isinstance(embeddings, bool | str | os.PathLike | None):
            raise TypeError(f"embeddings must be True, False, a hub name or a folder, not {embeddings!r}")
        self._embeddings = embeddings
        self._lock = threading.Lock()
        self._scorers: tuple[Lexical, Semantic | None] | None = None
        self._places: dict[str, list[int]] = {}
        for at, each in enumerate(self.tools):
            self._places.setdefault(each.name, []).append(at)

    def search(self, query: str, k: int = 5) -> list[Tool]:
        """At most `k` tools that fit, best first. Equals keep the order in which they were given."""
        if not isinstance(query, str):
            raise TypeError(f"the query must be text, not {type(query).__name__}")
        if not isinstance(k, int) or k < 0:
            raise ValueError(f"k must be a whole number, zero or more, not {k!r}")
        query = ends(query.strip(), _QUERY_LENGTH)
        found = self._places.get(legal_name(query), []) if query else []
        if self.tools and (wanted := terms(query)):
            lexical, semantic = self._built()
            scores = lexical.scores(wanted)
            if semantic:
                scores = semantic.blend(query, scores)
            best = heapq.nlargest(k, range(len(scores)), key=scores.__getitem__)
            found = found + [at for at in best if scores[at] > 0]
        return [self.tools[at] for at in dict.fromkeys(found)][:k]

    def _built(self) -> "tuple[Lexical, Semantic | None]":
        with self._lock:
            if self._scorers is None:
                encoder = _automatic() if self._embeddings is None else _chosen(self._embeddings)
                documents = [document(each) for each in self.tools]
                semantic = None
                if encoder:
                    from ferrule.tools.search.semantic import Semantic

                    semantic = Semantic(documents, encoder)
                self._scorers = Lexical(documents), semantic
            return self._scorers


def _chosen(setting: bool | str | os.PathLike[str]) -> "Encoder | None":
    if setting is False:
        return None
    try:
        from ferrule.tools.search import encoder
    except ImportError as error:
        raise ImportError(f"search by embeddings {needs_extra('search')} ({error})") from error
    return encoder.load(encoder.DEFAULT if setting is True else os.fspath(setting))


@cache  # a failure too, or every index would wait for the network again
def _automatic() -> "Encoder | None":
    try:
        return _chosen(all(map(find_spec, _EXTRA)))
    except (ImportError, ModelError) as error:
        log.warning("Tools will be searched by their words alone: %s", error)
        return None
