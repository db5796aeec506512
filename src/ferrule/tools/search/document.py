"""The text of a tool that is worth searching."""

from typing import NamedTuple

from ferrule.tools.schemas import subschemas
from ferrule.tools.tool import Tool


class Document(NamedTuple):
    name: str
    description: str
    parameters: str  # their names, at any depth
    details: str  # their descriptions
    choices: str  # the values that they allow

    @staticmethod
    def of(tool: Tool) -> "Document":
        parameters: list[object] = []
        details: list[object] = []
        choices: list[object] = []
        for node in subschemas(tool.schema):
            parameters += node.get("properties", ())
            details += node.get("title"), node.get("description")
            choices += *node.get("enum", ()), node.get("const")
        return Document(tool.name, tool.description, _join(parameters), _join(details), _join(choices))


def _join(values: list[object]) -> str:
    return "\n".join(value for value in values if isinstance(value, str))
