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

_MAX_EVENT_BYTES = 64_000_000  # the SDK's 1 MB is less than a screenshot
_MAX_LINE_CHARS = 100_000


@dataclass
class HttpStatus:
    """The HTTP status of one request.

    The SDK does not report it. But it sends each request in the context of the task that asked, so a
    hook can record the status in that task's `latest_http_status`.
    """

    code: int = 0  # 0 until an answer has come
    session_unknown: bool = False  # the server has forgotten us, and so did nothing


latest_http_status: ContextVar[HttpStatus] = ContextVar("latest_http_status")


def printable(text: str, config: ServerConfig) -> str:
    """A server's words as one short line of a log, with no secret and nothing that acts on a terminal."""
    return exact(" ".join(mask(text, config.secrets).split())[:500])


class Transport:
    """The streams of one connection, and the end of the child's stderr if there is a child."""

    def __init__(self, config: ServerConfig) -> None:
        self._config = config
        self._incoming: Any = None
        self._stderr: deque[str] = deque(maxlen=5)
        self._stderr_reader: threading.Thread | None = None

    @property
    def has_ended(self) -> bool:
        """Whether the child process has closed its output."""
        return self._incoming is not None and not self._incoming.statistics().open_send_streams

    def stderr_tail(self) -> str:
        """A sentence that quotes the end of the child's stderr, or "" if it wrote nothing.

        This blocks for a moment, as the last lines may still be on their way.
        """
        if self._stderr_reader:
            self._stderr_reader.join(0.2)
        lines = [printable(line, self._config) for line in self._stderr.copy()]
        return f" Its stderr ended with: {' | '.join(lines)}" if lines else ""

    def open(self) -> Any:
        """An async context manager that gives the read and write streams, as the SDK's Client takes it."""
        config = self._config
        if config.url is None:
            return self._open_stdio()
        if config.type == "sse":
            return sse_client(
                config.url, httpx_client_factory=self._http_client, max_sse_event_size=_MAX_EVENT_BYTES
            )
        return self._open_streamable_http(config.url)

    @asynccontextmanager
    async def _open_stdio(self) -> AsyncIterator[Any]:
        config = self._config
        if config.cwd and not os.path.isdir(config.cwd):
            raise NotADirectoryError(f"its `cwd`, {config.cwd}, is not a folder")
        child = StdioServerParameters(**config.model_dump(include={"command", "args", "env", "cwd"}))
        reading, writing = os.pipe()
        self._stderr_reader = threading.Thread(target=self._read_stderr, args=(reading,), daemon=True)
        self._stderr_reader.start()
        with open(writing, "w") as stderr:
            async with stdio_client(child, stderr) as streams:
                stderr.close()  # the child has its own copy
                self._incoming = streams[0]
                yield streams

    def _read_stderr(self, descriptor: int) -> None:
        with open(descriptor, encoding="utf-8", errors="replace") as stderr:
            while line := stderr.readline(_MAX_LINE_CHARS):
                if line.strip():
                    self._stderr.append(line)
                    if log.isEnabledFor(logging.DEBUG):
                        log.debug("MCP server %r: %s", self._config.name, printable(line, self._config))

    @asynccontextmanager
    async def _open_streamable_http(self, url: str) -> AsyncIterator[Any]:
        async with (
            self._http_client() as http,
            streamable_http_client(
                url, http_client=http, max_sse_event_size=_MAX_EVENT_BYTES, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    def _http_client(self, *_: Any, **__: Any) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers=self._config.headers,
            timeout=httpx2.Timeout(None, connect=30),  # each tool has its own timeout
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
            event_hooks={"response": [_record_status]},
        )


async def _record_status(response: httpx2.Response) -> None:
    status = latest_http_status.get(None)
    if status is None or response.request.method != "POST":
        return
    status.code = response.status_code
    # The protocol asks for 404, but many servers answer 400.
    status.session_unknown = status.code in (400, 404) and "mcp-session-id" in response.request.headers
