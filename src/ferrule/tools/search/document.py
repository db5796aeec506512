"""The text of a tool that is worth searching."""

from typing import NamedTuple

from ferrule.json_schema import subschemas
from ferrule.tools.tool import Tool


class Document(NamedTuple):
    """A tool's text, in the fields that search weighs apart. Parameters count at any depth."""

    name: str
    description: str
    parameter_names: str
    parameter_descriptions: str
    allowed_values: str


def document_of(tool: Tool) -> Document:
    """Collect a tool's text from its name, its description and its schema."""
    names: list[str] = []
    descriptions: list[str] = []
    allowed_values: list[str] = []
    for node in subschemas(tool.schema):
        names += _strings(node.get("properties"))
        descriptions += _strings([node.get("description")])
        allowed_values += _strings(node.get("enum", [node.get("const")]))
    return Document(
        name=tool.name,
        description=tool.description,
        parameter_names=", ".join(names),
        parameter_descriptions=" ".join(descriptions),
        allowed_values=", ".join(allowed_values),
    )


def _strings(values: object) -> list[str]:
    """The strings in a list, or the keys of an object."""
    # A keyword that the schema's draft does not know is not validated, so its value may be anything.
    if not isinstance(values, list | dict):
        return []
    return [each for each in values if isinstance(each, str)]
