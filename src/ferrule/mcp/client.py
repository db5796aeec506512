"""Talks to one MCP server: connects, lists its tools, and tells what a failed call may have done.

A `ServerClient` lasts as long as its tools do. Under it, a `_Connection` lasts until the server exits or
forgets the session, and the next call then opens a new one.

A call is sent again only if the server did not know its session, and so did nothing. Any other failure is
a ToolError if the call surely had no effect or the server itself refused it. Otherwise its outcome is
reported as unknown.
"""

import asyncio
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import anyio
import httpx2
import mcp_types as types
from mcp import Client, MCPError
from mcp.client import MCPMessage, SendNext
from mcp.shared.exceptions import ConnectionClosedError
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from ferrule.core.records import JsonObject
from ferrule.errors import ToolError
from ferrule.mcp.config import ServerConfig
from ferrule.mcp.results import PAGING
from ferrule.mcp.transports import HttpStatus, Transport, latest_http_status, log, printable
from ferrule.secrets import mask
from ferrule.threads import in_thread
from ferrule.tools.failures import Severed, is_retryable, may_have_taken_effect

# How the SDK, and proxies built on one, report an answer that broke off, never came or could not be read.
_NO_ANSWER_CODES = (types.PARSE_ERROR, types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT)
_NO_ANSWER_TEXTS = ("server answered a request with 202", "Unexpected content type")


class ServerClient:
    """The client of one server. Use it on one event loop only."""

    def __init__(self, config: ServerConfig) -> None:
        self.config = config
        self._connection: _Connection | None = None
        self._connections: set[_Connection] = set()  # with those that are still shutting down
        self._calls: set[asyncio.Task[Any]] = set()
        self._closed = False

    async def list_tools(self) -> list[types.Tool] | None:
        """The server's tools. If it is dead or slow, this logs a warning and returns None."""
        try:
            return (await self._connected()).tools
        except ToolError:
            return None

    async def call(self, name: str, arguments: JsonObject, report: Callable[[str], None]) -> Any:
        """Call a tool by the server's name for it. `report` gets its progress."""

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            if message:
                report(message)
            elif total:
                report(f"{progress:g} of {total:g}")
            else:
                report(f"{progress:g}")

        task = asyncio.current_task()
        assert task
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        may_reconnect = True
        while True:
            connection = await self._connected()
            status = HttpStatus()
            latest_http_status.set(status)
            try:
                return await connection.client.call_tool(
                    name, arguments, progress_callback=on_progress, meta=connection.meta
                )
            except Exception as error:
                if not (may_reconnect and status.session_unknown):
                    raise self._tool_error(connection, error, status.code) from error
                connection.end()
                may_reconnect = False

    async def close(self) -> None:
        """End every connection, and wait until the child processes and the open calls have ended."""
        self._closed = True
        for connection in self._connections:
            connection.end()
        await asyncio.gather(
            *(connection.task for connection in self._connections), *self._calls, return_exceptions=True
        )

    async def _connected(self) -> "_Connection":
        """The open connection, or a new one. Raises ToolError if there can be none."""
        if not self._closed:
            connection = self._connection
            if connection is None or connection.has_ended:
                connection = self._reconnect()
            # Other calls wait for the same future, so a cancel of this one must leave it alone.
            if await asyncio.shield(connection.opened):
                return connection
        raise ToolError(f"Not run: the MCP server {self.config.name!r} is not available.")

    def _reconnect(self) -> "_Connection":
        if self._connection:
            self._connection.end()
        connection = _Connection(self.config)
        self._connection = connection
        self._connections.add(connection)
        connection.task.add_done_callback(lambda _: self._connections.discard(connection))
        return connection

    def _tool_error(self, connection: "_Connection", error: Exception, status: int) -> Exception:
        """The exception that tells the runtime whether the failed call may have taken effect."""
        server = f"the MCP server {self.config.name!r}"
        text = mask(_describe_error(error, status), self.config.secrets)
        # Once a status has come, a refused connection was only the SDK's try at picking the answer up again.
        cause = error.__cause__ or error
        unsent = not status and is_retryable(cause) and not may_have_taken_effect(cause)
        if unsent or status in (408, 429, 503):
            return ToolError(f"Not run: {server} is not available: {text}", transient=True)
        if isinstance(error, ConnectionClosedError):
            if self.config.command or self.config.type == "sse":
                connection.end(f"went away in mid-call: {text}")
            return Severed(f"{server} went away in mid-call")
        if 400 <= status < 500 or (status < 400 and _is_error_from_server(error)):
            return ToolError(text)
        return Severed(f"{server} gave no usable answer: {text}")


class _Connection:
    """One connection. A single task opens and closes it, as the SDK demands."""

    client: Client

    def __init__(self, config: ServerConfig) -> None:
        self.tools: list[types.Tool] = []
        self.meta: Any = None  # sent as `_meta` with each call
        # True once the tools are listed, and False if the connection ends before that.
        self.opened: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._config = config
        self._output_schemas: dict[str, JsonObject] = {}  # by tool
        self._transport = Transport(config)
        self._scope = anyio.CancelScope()  # a task's own cancel would cut short the killing of the child
        self._warning = ""
        self.task = asyncio.create_task(self._run())

    @property
    def has_ended(self) -> bool:
        return self._scope.cancel_called or (self.opened.done() and self._transport.has_ended)

    def end(self, warning: str = "") -> None:
        """Begin to close. The `warning`, if any, is logged with the end of the child's stderr."""
        if not self._scope.cancel_called:
            self._warning = warning
            self._scope.cancel()

    async def _run(self) -> None:
        seconds = self._config.ferrule.connect_timeout
        slow = f"did not answer within {seconds:g} s (its `connect_timeout`)"
        self._timer = asyncio.get_running_loop().call_later(seconds, self.end, slow)
        status = HttpStatus()
        latest_http_status.set(status)
        try:
            with self._scope:
                await self._open_any_version()
        except Exception as error:
            self.end(f"is not available: {_describe_error(error, status.code)}")
        finally:
            self._timer.cancel()
            if self._warning:
                warning = printable(self._warning, self._config).rstrip(".")
                stderr_tail = await in_thread(self._transport.stderr_tail)
                log.warning("MCP server %r %s.%s", self._config.name, warning, stderr_tail)
            if not self.opened.done():
                self.opened.set_result(False)

    async def _open_any_version(self) -> None:
        try:
            await self._open("auto")
        except Exception as error:
            # Some older servers exit when the first request is not their handshake.
            exited = self._config.command and isinstance(_first_leaf(error), ConnectionClosedError)
            if self.opened.done() or not exited:
                raise
            self._transport = Transport(self._config)
            await self._open("legacy")

    async def _open(self, mode: str) -> None:
        async with Client(
            self._transport.open(),
            mode=mode,
            client_info=types.Implementation(name="ferrule", version=version("ferrule")),
            middleware=[self._drop_broken_tools],
            cache=None,
            validate_tool_results=False,  # a write that ran must not look failed for the shape of its result
        ) as self.client:
            self._version = self.client.protocol_version
            self.tools = await self._list_tools()  # also tells the SDK which arguments go in headers
            self._timer.cancel()
            self.opened.set_result(True)
            await anyio.sleep_forever()

    async def _list_tools(self) -> list[types.Tool]:
        tools: dict[str, types.Tool] = {}
        cursor = None
        seen: set[str | None] = set()
        while cursor not in seen:  # the last page leads to None, and a faulty server in a circle
            seen.add(cursor)
            page = await self.client.list_tools(cursor=cursor)
            for tool in page.tools:
                schema = self._output_schemas.pop(tool.name, None)
                tools[tool.name] = tool.model_copy(update={"output_schema": schema})
            cursor = page.next_cursor
        # A ferrule server offers a tool that pages long results. Leave it out, and ask for whole results.
        kept = [tool for tool in tools.values() if PAGING not in (tool.meta or {})]
        if len(kept) < len(tools):
            self.meta = {PAGING: False}
        return kept

    async def _drop_broken_tools(self, message: MCPMessage[Any], send: SendNext) -> JsonObject:
        """Take invalid tools out of a listing, since the SDK would refuse all for one of them."""
        page = await send(message)
        if message.method != "tools/list" or not isinstance(page.get("tools"), list):
            return page
        return page | {"tools": [tool for tool in page["tools"] if self._is_valid_tool(tool, page)]}

    def _is_valid_tool(self, tool: Any, page: JsonObject) -> bool:
        if isinstance(tool, dict):
            schema = tool.pop("outputSchema", None)  # kept from the SDK, which would refuse a broken one
            if isinstance(schema, dict) and isinstance(tool.get("name"), str):
                self._output_schemas[tool["name"]] = schema
            if isinstance(tool.get("inputSchema"), dict):
                tool["inputSchema"].setdefault("type", "object")
        try:
            validate_server_result("tools/list", self._version, page | {"tools": [tool]})
        except ValidationError as error:
            if error.errors()[0]["loc"][:1] != ("tools",):
                raise
            name = tool.get("name") if isinstance(tool, dict) else None
            warn_left_out(self._config, name, _describe_error(error))
            return False
        return True


def warn_left_out(config: ServerConfig, name: Any, reason: str) -> None:
    """Log that a server's tool cannot be used, and why."""
    log.warning("MCP server %r: %s", config.name, printable(f"left out the tool {name!r}: {reason}", config))


def _is_error_from_server(error: Exception) -> bool:
    """Whether the server sent this error, as opposed to the SDK making it up for a missing answer."""
    if not isinstance(error, MCPError):
        return False
    return error.code not in _NO_ANSWER_CODES and not error.message.startswith(_NO_ANSWER_TEXTS)


def _first_leaf(error: BaseException) -> BaseException:
    """The first error inside any exception groups."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _describe_error(error: BaseException, status: int = 0) -> str:
    error = _first_leaf(error)
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    if isinstance(error, httpx2.HTTPStatusError):  # its text has the URL, which may have a key in it
        return f"HTTP {error.response.status_code}"
    text = str(error.__cause__ or "") or str(error) or type(error).__name__
    return f"HTTP {status}: {text}" if status >= 400 else text
