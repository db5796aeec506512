"""Answers from a folder of Markdown, searched with SQLite's full-text index.

DOCS_FOLDER=docs ferrule run -t examples/docs_search.py "Search the docs: where are models cached?"
"""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated, TypedDict

from pydantic import Field

from ferrule import Agent, ToolError, tool


class Passage(TypedDict):
    file: str
    heading: str
    text: str


def sections(folder: Path) -> Iterator[tuple[str, str, str]]:
    """(file, heading, text) for each part of each page. A # inside a code block is no heading."""
    for path in sorted(folder.rglob("*.md")):
        page = path.read_text(encoding="utf-8-sig", errors="replace")
        heading, start = path.stem, 0
        for match in re.finditer(r"(?ms)^```.*?^```|^#{1,6} ([^\n]+)|\Z", page):
            if not match[0].startswith("```"):
                yield path.relative_to(folder).as_posix(), heading, page[start : match.start()].strip()
                heading, start = match[1], match.end()


@tool.read
def search_docs(query: str, max_results: Annotated[int, Field(ge=1, le=10)] = 5) -> list[Passage]:
    """Search the documentation. Use it for any question on how the product works or is set up.
    Returns the best passages first, each with its file and heading.

    Args:
        query: The key words of the question, such as 'reset password'.
        max_results: How many passages to return.
    """
    folder = Path(os.environ.get("DOCS_FOLDER") or Path(__file__).parent.parent / "docs")
    if not folder.is_dir():
        raise ToolError(f"The documentation folder {folder} is missing.")
    # Each word is quoted, so that nothing in the query is read as FTS5 syntax.
    words = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query))
    if not words:
        raise ToolError("The query has no words to search for.")
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE docs USING fts5(file, heading, text, tokenize='porter unicode61')")
        db.executemany("INSERT INTO docs VALUES (?, ?, ?)", (row for row in sections(folder) if row[2]))
        rows = db.execute(
            "SELECT file, heading, snippet(docs, 2, '', '', '…', 40) FROM docs WHERE docs MATCH ? "
            "ORDER BY bm25(docs, 1, 3, 1) LIMIT ?",
            (words, max_results),
        )
        return [{"file": file, "heading": heading, "text": text} for file, heading, text in rows]


if __name__ == "__main__":
    print(Agent("local", tools=[search_docs]).run_sync("Search the docs: where are models cached?").output)
