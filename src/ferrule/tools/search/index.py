"""Ranks a fixed set of tools for a query."""

import heapq
import threading
from collections.abc import Iterable

from ferrule.tools.search.document import Document
from ferrule.tools.search.lexical import Lexical
from ferrule.tools.tool import Tool


class ToolIndex:
    """Built on the first search. Threads may share one."""

    def __init__(self, tools: Iterable[Tool], *, embeddings: bool | str | None = None) -> None:
        self.tools = tuple(tools)
        self._lock = threading.Lock()
        self._lexical: Lexical | None = None

    def search(self, query: str, k: int = 5) -> list[Tool]:
        """At most `k` tools, best first."""
        with self._lock:
            if self._lexical is None:
                self._lexical = Lexical([Document.of(each) for each in self.tools])
        scores = self._lexical.scores(query[:8000])
        named = [at for at, each in enumerate(self.tools) if each.name == query.strip()]
        best = [at for at in heapq.nlargest(k, range(len(scores)), key=scores.__getitem__) if scores[at]]
        return [self.tools[at] for at in dict.fromkeys(named + best)][:k]
