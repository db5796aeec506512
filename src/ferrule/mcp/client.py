"""One server: connecting, listing its tools, and knowing what a failed call may have done."""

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
from ferrule.mcp.transports import Exchange, Transport, latest_exchange, log, printable
from ferrule.secrets import mask
from ferrule.threads import in_thread
from ferrule.tools.failures import Severed, is_retryable, may_have_taken_effect

# How the SDK, and proxies built on one, report an answer that broke off, never came or could not be read.
_NO_ANSWER_CODES = (types.PARSE_ERROR, types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT)
_NO_ANSWER_TEXTS = ("server answered a request with 202", "Unexpected content type")


class Server:
    """Lives on one event loop. A connection that has ended is opened again by the next call."""

    def __init__(self, config: ServerConfig) -> None:
        self.config = config
        self._link: _Link | None = None
        self._links: set[_Link] = set()  # with those that are still shutting down
        self._calls: set[asyncio.Task[Any]] = set()
        self._closed = False

    async def list_tools(self) -> list[types.Tool] | None:
        """None, after a warning, if the server is dead or slow."""
        try:
            return (await self._connected()).tools
        except ToolError:
            return None

    async def call(self, name: str, arguments: JsonObject, report: Callable[[str], None]) -> Any:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            report(message or (f"{progress:g} of {total:g}" if total else f"{progress:g}"))

        task = asyncio.current_task()
        assert task
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        may_renew = True
        while True:
            link = await self._connected()
            latest_exchange.set(exchange := Exchange())
            try:
                return await link.client.call_tool(
                    name, arguments, progress_callback=on_progress, meta=link.meta
                )
            except Exception as error:
                if not (may_renew and exchange.session_unknown):
                    raise self._failure(link, error, exchange.status) from error
                link.end()
                may_renew = False

    async def close(self) -> None:
        self._closed = True
        for link in self._links:
            link.end()
        await asyncio.gather(*(link.task for link in self._links), *self._calls, return_exceptions=True)

    async def _connected(self) -> "_Link":
        if not self._closed and (self._link is None or self._link.has_ended):
            if self._link:
                self._link.end()
            self._link = fresh = _Link(self.config)
            self._links.add(fresh)
            fresh.task.add_done_callback(lambda _: self._links.discard(fresh))
        link = self._link
        if link is None or self._closed or await asyncio.shield(link.failure):
            raise ToolError(f"Not run: the MCP server {self.config.name!r} is not available.")
        return link

    def _failure(self, link: "_Link", error: Exception, status: int) -> Exception:
        server = f"the MCP server {self.config.name!r}"
        text = mask(_cause(error, status), self.config.secrets)
        # Once a status has come, a refused connection was only the SDK's try at picking the answer up again.
        cause = error.__cause__ or error
        unsent = not status and is_retryable(cause) and not may_have_taken_effect(cause)
        if unsent or status in (408, 429, 503):
            return ToolError(f"Not run: {server} is not available: {text}", transient=True)
        if isinstance(error, ConnectionClosedError):
            if self.config.command or self.config.type == "sse":
                link.end(f"went away in mid-call: {text}")
            return Severed(f"{server} went away in mid-call")
        refused = 400 <= status < 500 or (status < 400 and _is_servers_own(error))
        return ToolError(text) if refused else Severed(f"{server} gave no usable answer: {text}")


class _Link:
    """One connection, held by one task from start to end, as the SDK demands."""

    client: Client

    def __init__(self, config: ServerConfig) -> None:
        self.tools: list[types.Tool] = []
        self.meta: Any = None  # for each call
        self.failure: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._config = config
        self._transport = Transport(config)
        self._scope = anyio.CancelScope()  # a task's own cancel would cut short the killing of the child
        self._complaint = ""
        self.task = asyncio.create_task(self._hold())

    @property
    def has_ended(self) -> bool:
        return self._scope.cancel_called or (self.failure.done() and self._transport.has_ended)

    def end(self, complaint: str = "") -> None:
        if not self._scope.cancel_called:
            self._complaint = complaint
            self._scope.cancel()

    async def _hold(self) -> None:
        seconds = self._config.ferrule.connect_timeout
        slow = f"did not answer within {seconds:g} s (its `connect_timeout`)"
        self._timer = asyncio.get_running_loop().call_later(seconds, self.end, slow)
        latest_exchange.set(exchange := Exchange())
        try:
            with self._scope:
                await self._open_any_version()
        except Exception as error:
            self.end(f"is not available: {_cause(error, exchange.status)}")
        finally:
            self._timer.cancel()
            if self._complaint:
                complaint = printable(self._complaint, self._config).rstrip(".")
                last_words = await in_thread(self._transport.last_words)
                log.warning("MCP server %r %s.%s", self._config.name, complaint, last_words)
            if not self.failure.done():
                self.failure.set_result(True)

    async def _open_any_version(self) -> None:
        try:
            await self._open("auto")
        except Exception as error:
            # Some older servers exit when the first request is not their handshake.
            exited = self._config.command and isinstance(_inner(error), ConnectionClosedError)
            if self.failure.done() or not exited:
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
            self.tools = await self._list()  # also tells the SDK which arguments go in headers
            self._timer.cancel()
            self.failure.set_result(False)
            await anyio.sleep_forever()

    async def _list(self) -> list[types.Tool]:
        tools: dict[str, types.Tool] = {}
        cursor, seen = None, set[str | None]()
        while cursor not in seen:  # the last page leads to None, and a faulty server in a circle
            seen.add(cursor)
            page = await self.client.list_tools(cursor=cursor)
            tools |= {tool.name: tool for tool in page.tools}
            cursor = page.next_cursor
        own = [tool for tool in tools.values() if PAGING not in (tool.meta or {})]
        self.meta = {PAGING: False} if len(own) < len(tools) else None
        return own

    async def _drop_broken_tools(self, message: MCPMessage[Any], send: SendNext) -> JsonObject:
        """The SDK would refuse the whole list for one of them."""
        page = await send(message)
        if message.method != "tools/list" or not isinstance(page.get("tools"), list):
            return page
        return page | {"tools": [tool for tool in page["tools"] if self._is_sound(tool, page)]}

    def _is_sound(self, tool: Any, page: JsonObject) -> bool:
        if isinstance(tool, dict):
            tool.pop("outputSchema", None)  # unused, so it cannot be a reason to lose the tool
            if isinstance(tool.get("inputSchema"), dict):
                tool["inputSchema"].setdefault("type", "object")
        try:
            validate_server_result("tools/list", self._version, page | {"tools": [tool]})
        except ValidationError as error:
            if error.errors()[0]["loc"][:1] != ("tools",):
                raise
            leave_out(self._config, tool.get("name") if isinstance(tool, dict) else None, _cause(error))
            return False
        return True


def leave_out(config: ServerConfig, name: Any, reason: str) -> None:
    log.warning("MCP server %r: %s", config.name, printable(f"left out the tool {name!r}: {reason}", config))


def _is_servers_own(error: Exception) -> bool:
    return isinstance(error, MCPError) and not (
        error.code in _NO_ANSWER_CODES or error.message.startswith(_NO_ANSWER_TEXTS)
    )


def _inner(error: BaseException) -> BaseException:
    return _inner(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _cause(error: BaseException, status: int = 0) -> str:
    error = _inner(error)
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    if isinstance(error, httpx2.HTTPStatusError):  # its text holds the URL, which may hold a key
        return f"HTTP {error.response.status_code}"
    text = str(error.__cause__ or "") or str(error) or type(error).__name__
    return f"HTTP {status}: {text}" if status >= 400 else text
