"""The ways to reach a server: a child process, Streamable HTTP, or the older SSE."""

import logging
import os
import threading
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from ferrule.mcp.config import ServerConfig
from ferrule.quality.display import exact
from ferrule.secrets import mask

log = logging.getLogger("ferrule.mcp")
# With no handler, Python would print the SDK's tracebacks, and a server's raw text in them.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())

_MOST_EVENT_BYTES = 64_000_000  # the SDK's 1 MB is less than a screenshot
_MOST_LINE_CHARS = 100_000


@dataclass
class Exchange:
    """What HTTP said to a request. The SDK drops it, but sends in the context of the task that asked."""

    status: int = 0
    session_unknown: bool = False  # the server has forgotten us, and so did nothing


latest_exchange: ContextVar[Exchange] = ContextVar("latest_exchange")


def printable(text: str, config: ServerConfig) -> str:
    """A server's words as one short line of a log, with no secret and nothing that acts on a terminal."""
    return exact(" ".join(mask(text, config.secrets).split())[:500])


class Transport:
    """For one connection."""

    def __init__(self, config: ServerConfig) -> None:
        self._config = config
        self._incoming: Any = None
        self._stderr: deque[str] = deque(maxlen=5)
        self._listener: threading.Thread | None = None

    @property
    def has_ended(self) -> bool:
        """Whether the child process has closed its output."""
        return self._incoming is not None and not self._incoming.statistics().open_send_streams

    def last_words(self) -> str:
        """The end of the child's stderr. Blocks for a moment, as the last lines may be on their way."""
        if self._listener:
            self._listener.join(0.2)
        lines = [printable(line, self._config) for line in self._stderr.copy()]
        return f" Its stderr ended with: {' | '.join(lines)}" if lines else ""

    def open(self) -> Any:
        config = self._config
        if config.url is None:
            return self._child()
        if config.type == "sse":
            return sse_client(
                config.url, httpx_client_factory=self._http_client, max_sse_event_size=_MOST_EVENT_BYTES
            )
        return self._streamable(config.url)

    @asynccontextmanager
    async def _child(self) -> AsyncIterator[Any]:
        config = self._config
        if config.cwd and not os.path.isdir(config.cwd):
            raise NotADirectoryError(f"its `cwd`, {config.cwd}, is not a folder")
        child = StdioServerParameters(**config.model_dump(include={"command", "args", "env", "cwd"}))
        reading, writing = os.pipe()
        self._listener = threading.Thread(target=self._listen, args=(reading,), daemon=True)
        self._listener.start()
        with open(writing, "w") as stderr:
            async with stdio_client(child, stderr) as streams:
                stderr.close()  # the child has its own copy
                self._incoming = streams[0]
                yield streams

    def _listen(self, descriptor: int) -> None:
        with open(descriptor, encoding="utf-8", errors="replace") as stderr:
            while line := stderr.readline(_MOST_LINE_CHARS):
                if line.strip():
                    self._stderr.append(line)
                    if log.isEnabledFor(logging.DEBUG):
                        log.debug("MCP server %r: %s", self._config.name, printable(line, self._config))

    @asynccontextmanager
    async def _streamable(self, url: str) -> AsyncIterator[Any]:
        async with (
            self._http_client() as http,
            streamable_http_client(
                url, http_client=http, max_sse_event_size=_MOST_EVENT_BYTES, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    def _http_client(self, *_: Any, **__: Any) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers=self._config.headers,
            timeout=httpx2.Timeout(None, connect=30),  # each tool has its own timeout
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
            event_hooks={"response": [_note_status]},
        )


async def _note_status(response: httpx2.Response) -> None:
    if response.request.method == "POST" and (exchange := latest_exchange.get(None)):
        exchange.status = response.status_code
        # The protocol asks for 404, but many servers answer 400.
        exchange.session_unknown = (
            exchange.status in (400, 404) and "mcp-session-id" in response.request.headers
        )
