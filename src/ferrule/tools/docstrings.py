"""Reads a tool's description, and those of its parameters, from a Google, NumPy or Sphinx docstring."""

import inspect
import re
from typing import NamedTuple

from docstring_parser import (
    DocstringMeta,
    DocstringParam,
    DocstringRaises,
    ParseError,
    google,
    numpydoc,
    rest,
)

_NUMPY_HEADING = re.compile(r"^\w[\w ]*\n-{3,}\s*$", re.MULTILINE)
_SPHINX_FIELD = re.compile(r"^:(?:param|parameter|arg|returns?|raises?|rtype)\b[^:\n]*:", re.MULTILINE)
_GOOGLE_TITLES = "(?:Keyword )?(?:Args|Arguments)|Parameters|Params"
_GOOGLE_SECTION = re.compile(rf"^(?:({_GOOGLE_TITLES})|Raises): *((?:\n+ +.*)+)", re.MULTILINE)
_OPENS_WITH_SECTION = re.compile(rf"(?:{_GOOGLE_TITLES}):\n(?=\S)")
_WRAP = re.compile(r" *\n *(?![-*•] |\d+[.)] | )")  # a line break that starts no list item
_GOOGLE = google.GoogleParser()


class Docs(NamedTuple):
    """What a docstring says of the tool, and of each parameter by name."""

    description: str
    parameters: dict[str, str]


def read_docstring(docstring: str | None) -> Docs:
    """Wrapped lines are joined. Sections on exceptions are dropped, and others stay in the description."""
    text = inspect.cleandoc(docstring or "")
    try:
        prose, items = _parse(text)
    except ParseError:
        prose, items = text, []  # the model can still read it as it stands
    parameters = {}
    for item in items:
        if isinstance(item, DocstringParam):
            for name in item.arg_name.split(","):
                parameters[name.strip(" *\\")] = " ".join((item.description or "").split())
        elif item.description and not isinstance(item, DocstringRaises):
            title = item.args[0].capitalize()
            if title == "Return":
                title = "Returns"
            prose += f"\n\n{title}: {item.description}"
    paragraphs = re.split(r"\n\s*\n", prose.strip())
    return Docs("\n\n".join(_WRAP.sub(" ", paragraph) for paragraph in paragraphs), parameters)


def _parse(text: str) -> tuple[str, list[DocstringMeta]]:
    # The parsers clean their input again, and would dedent all but the first line: hence the "\n".
    for marker, parse in ((_NUMPY_HEADING, numpydoc.parse), (_SPHINX_FIELD, rest.parse)):
        if marker.search(text):
            parsed = parse("\n" + text)
            return parsed.description or "", parsed.meta
    if _OPENS_WITH_SECTION.match(text):  # cleandoc took the entries' indentation away
        text = text.replace("\n", "\n    ")
    # The Google parser drops what it does not know, so it gets the parameters and the rest stays prose.
    items = []
    for title, entries in _GOOGLE_SECTION.findall(text):
        if title:  # "Raises" is matched only to be left out
            items += _GOOGLE.parse(f"\nArgs:{entries}").meta
    return _GOOGLE_SECTION.sub("", text), items
