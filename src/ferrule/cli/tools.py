"""`ferrule schema`."""

import typer

from ferrule.cli import options
from ferrule.cli.terminal import print_json


def schema(tools: options.Tools = None) -> None:
    """Print each tool's name, description, effect and JSON Schema."""
    from ferrule.cli.loading import load_tools

    if not tools:
        raise typer.BadParameter("name the tools with -t")
    print_json(
        [
            {
                "name": tool.name,
                "description": tool.definition.description,
                "effect": tool.effect,
                "input_schema": tool.schema,
            }
            for tool in load_tools(tools).tools
        ]
    )
