"""Keeps a config's servers connected, on an event loop and a thread of their own.

The SDK ties a connection to the task that opened it. With that task out of the user's hands, the tools
work from any loop or thread, and the servers can be closed from anywhere, in any order.
"""

import asyncio
import atexit
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager, suppress
from typing import Any

from ferrule.errors import FerruleError, ToolError, needs_extra
from ferrule.mcp.config import Config, read_config
from ferrule.threads import in_thread
from ferrule.tools.tool import Tool


def connect(config: Config, *, require_all: bool = False) -> AbstractAsyncContextManager[list[Tool]]:
    """The tools of the servers in `config`: a path to, or a dict in, the `mcpServers` form.

    A bad config raises ValueError. A dead or slow server is left out, with a warning on "ferrule.mcp";
    with `require_all`, it raises FerruleError too.
    """
    return _Connections(config, require_all)


def connect_sync(config: Config, *, require_all: bool = False) -> AbstractContextManager[list[Tool]]:
    """`connect`, for a plain `with`."""
    return _Connections(config, require_all)


@contextmanager
def requires_mcp_extra() -> Iterator[None]:
    """Turn an ImportError in the block into a FerruleError that says what to install."""
    try:
        yield
    except ImportError as error:
        raise FerruleError(f"MCP {needs_extra('mcp')} ({error})") from None


class _Connections:
    """A context manager, sync or async, that gives the tools and closes their servers at its end."""

    def __init__(self, config: Config, require_all: bool) -> None:
        self._require_all = require_all
        self._configs = read_config(config)
        self._tools: Future[list[Tool]] = Future()
        self._tools.set_running_or_notify_cancel()  # so that a waiter's cancel leaves it alone
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run_loop, name="ferrule-mcp", daemon=True)

    def __enter__(self) -> list[Tool]:
        self._start()
        try:
            return self._tools.result()
        except BaseException:
            self._close()
            raise

    def __exit__(self, *_: object) -> None:
        self._close()

    async def __aenter__(self) -> list[Tool]:
        self._start()
        try:
            return await asyncio.wrap_future(self._tools)
        except BaseException:
            await in_thread(self._close)
            raise

    async def __aexit__(self, *_: object) -> None:
        await in_thread(self._close)

    def _start(self) -> None:
        if self._thread.ident is not None:
            raise RuntimeError("a connection is entered once; call connect again for another")
        self._loop = asyncio.new_event_loop()
        self._thread.start()
        atexit.register(self._close)

    def _close(self) -> None:
        if self._thread.is_alive():  # it is not after a fork, where the servers are the parent's
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()
        atexit.unregister(self._close)

    def _run_loop(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._stay_connected())
        except BaseException as error:
            if self._tools.done():
                raise
            self._tools.set_exception(error)

    async def _stay_connected(self) -> None:
        with requires_mcp_extra():
            from ferrule.mcp.client import ServerClient
            from ferrule.mcp.tools import make_tools

        servers = [ServerClient(config) for config in self._configs]
        listing = asyncio.gather(*(server.list_tools() for server in servers))
        closing = asyncio.create_task(self._closing.wait())
        try:
            await asyncio.wait([listing, closing], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
            if listing.done():
                listed = dict(zip(servers, listing.result(), strict=True))
                dead = [server.config.name for server in servers if listed[server] is None]
                if dead and self._require_all:
                    raise FerruleError(f"the MCP server {dead[0]!r} is not available")
                self._tools.set_result(make_tools(listed.items(), self._submit))
            await closing
        finally:
            await asyncio.gather(*(server.close() for server in servers))
            await listing

    async def _submit(self, call: Coroutine[Any, Any, Any]) -> Any:
        """Run a call on the servers' loop, and await it on the caller's."""
        if self._closing.is_set() or not self._thread.is_alive():
            call.close()
            raise ToolError("Not run: the connection to this tool's MCP server has been closed.")
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, self._loop))
