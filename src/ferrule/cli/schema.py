"""`ferrule schema`."""

import typer

from ferrule.cli import options
from ferrule.cli.terminal import print_json


def schema(tools: options.ToolsOrDefinitions = None, mcp_config: options.McpConfig = None) -> None:
    """Print each tool's name, description, effect and JSON Schema."""
    from ferrule.cli.loading import open_tools

    if not tools and not mcp_config:
        raise typer.BadParameter("name the tools with -t or --mcp-config")
    with open_tools(tools, mcp_config, definitions=True) as loaded:
        definitions = [
            {
                "name": tool.name,
                "description": tool.definition.description,
                "effect": tool.effect,
                "input_schema": tool.schema,
            }
            for tool in loaded.tools
        ]
        print_json(definitions)
