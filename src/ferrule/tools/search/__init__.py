"""Finds the tools that fit a request."""

from ferrule.tools.search.index import ToolIndex

__all__ = ["ToolIndex"]
