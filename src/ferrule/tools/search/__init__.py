"""Finds the tools that fit a request.

`document` takes the text from a tool, and `terms` turns text into stems. `lexical` scores tools by the terms
that they share with the query. With the `search` extra, `encoder` turns text into vectors and `semantic`
blends their similarity into the scores. `index` puts these together.
"""

from ferrule.tools.search.index import ToolIndex

__all__ = ["ToolIndex"]
