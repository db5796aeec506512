"""Offers tools as an MCP server."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from itertools import count
from typing import Any, TextIO

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from pydantic_core import from_json

from ferrule.core.records import Result
from ferrule.mcp.intake import Intake
from ferrule.mcp.results import OUTCOME, PAGING
from ferrule.tools.tool import Tool


def make_server(
    tools: Iterable[Tool], *, deps: Any = None, client_approves: bool = False, max_result_chars: int = 30_000
) -> Server[Any]:
    """The SDK's low-level server. Calls that need approval are refused, unless `client_approves`."""
    intake = Intake(tools, deps, client_approves, max_result_chars)
    by_name = intake.toolbox.by_name if intake.toolbox.own else {}
    listed = [_describe(tool, client_approves) for tool in by_name.values()]

    async def list_tools(*_: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listed)

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if params.name not in by_name:
            near = intake.toolbox.near(params.name[:80])
            hint = f" Did you mean {near[0].name}?" if near else ""
            raise MCPError(types.INVALID_PARAMS, f"There is no tool named {params.name[:80]!r}.{hint}")
        steps = count(1)  # the protocol wants a number that rises

        async def report(text: str) -> None:
            with suppress(Exception):  # a client that has left must not stop a write
                await context.session.report_progress(next(steps), message=text)

        result = await intake.call(by_name[params.name], params.arguments or {}, report)
        wants_whole = (params.meta or {}).get(PAGING) is False
        if wants_whole and result.whole:
            return _answer(result, result.whole)
        return _answer(result, result.text)

    @asynccontextmanager
    async def lifespan(_: Server[Any]) -> AsyncIterator[None]:
        try:
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await intake.finish()

    return Server(
        "ferrule",
        version=version("ferrule"),
        lifespan=lifespan,
        get_tool_input_schema=lambda name: by_name[name].schema if name in by_name else None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def serve_stdio(server: Server[Any], output: TextIO) -> None:
    """Serve the requests on stdin until it ends, and write the answers to `output`."""
    async with stdio_server(stdout=anyio.wrap_file(output)) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _describe(tool: Tool, client_approves: bool) -> types.Tool:
    # A client that has the duty to ask can tell from the hints alone, so they must make it ask.
    asks = client_approves and tool.approval.constant is not False
    hints = types.ToolAnnotations(
        read_only_hint=tool.effect == "read" and not asks,
        destructive_hint=tool.effect == "irreversible" or asks,
        idempotent_hint=tool.idempotent,
        open_world_hint=not tool.trusted or tool.name == "read_result",
    )
    meta = {PAGING: True} if tool.name == "read_result" else None
    return types.Tool(
        name=tool.name,
        description=tool.definition.description,
        input_schema=tool.schema,
        annotations=hints,
        _meta=meta,
    )


def _answer(result: Result, text: str) -> types.CallToolResult:
    images = [types.ImageContent(data=image.base64, mime_type=image.media_type) for image in result.images]
    answer = types.CallToolResult(content=[types.TextContent(text=text), *images])
    if result.outcome != "ok":
        answer.is_error = True
        answer.meta = {OUTCOME: result.outcome}
    elif text.startswith("{"):
        with suppress(ValueError):  # it was cut, or is prose
            answer.structured_content = from_json(text, allow_inf_nan=False)
    return answer
