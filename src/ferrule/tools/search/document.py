"""The text of a tool that is worth searching."""

from typing import NamedTuple

from ferrule.json_schema import subschemas
from ferrule.tools.tool import Tool


class Document(NamedTuple):
    name: str
    description: str
    parameters: str  # their names, at any depth
    details: str  # their descriptions
    choices: str  # the values that they allow


def document(tool: Tool) -> Document:
    parameters: list[str] = []
    details: list[str] = []
    choices: list[str] = []
    for node in subschemas(tool.schema):
        parameters += _strings(node.get("properties"))
        details += _strings([node.get("description")])
        choices += _strings(node.get("enum", [node.get("const")]))
    return Document(tool.name, tool.description, ", ".join(parameters), " ".join(details), ", ".join(choices))


def _strings(values: object) -> list[str]:
    """A keyword that the schema's draft does not know is not validated, and may hold anything."""
    return [each for each in values if isinstance(each, str)] if isinstance(values, list | dict) else []
