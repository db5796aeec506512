"""The one HTTP transport. It is imported at the first request, since aiohttp is slow to import.

Each event loop gets one aiohttp session, and so one pool of connections, which all models share. Callers
never close a model, so the second half of this module closes each session when its loop ends.
"""

import asyncio
import atexit
import os
import ssl
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import suppress
from functools import cache
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from ferrule.providers.body import Body
from ferrule.providers.failures import RequestError, from_response

_CONNECT_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10)
_LINGER_SECONDS = 0.25
_MAX_ERROR_BYTES = 200_000
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")

_SessionScope = AsyncGenerator[aiohttp.ClientSession, None]
_sessions: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, _SessionScope]] = {}


class _Payload(aiohttp.Payload):
    """Joins a body only as it is written to the socket."""

    _autoclose = True  # it has nothing to close

    def __init__(self, body: Body) -> None:
        super().__init__(body, content_type="application/json")
        self._body = body

    @property
    def size(self) -> int:
        return len(self._body)

    async def write(self, writer: AbstractStreamWriter) -> None:
        await writer.write(bytes(self._body))

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return bytes(self._body).decode(encoding, errors)


class Route:
    """One URL, with the proxy and certificates that the environment gives it.

    They are looked up once. aiohttp's `trust_env` would do it on two threads for every request, and
    would let ~/.netrc replace the key.
    """

    def __init__(self, url: str, timeout: float | None) -> None:
        self._url = URL(url)
        self.url = str(self._url)
        self._timeout = timeout
        self._proxy = _proxy_for(self._url)
        self._ssl = _ssl_for(self._url)
        self._description = str(self._url.with_user(None).with_query(None))
        if self._proxy:
            self._description += " by proxy"

    async def post(self, body: Body, headers: Mapping[str, str], on_chunk: Callable[[bytes], bool]) -> None:
        """Send `body`, and give the response's bytes to `on_chunk` until they end or it returns True."""
        loop = asyncio.get_running_loop()
        if loop not in _sessions:
            await _open_session(loop)
        session, _ = _sessions[loop]
        deadline = asyncio.timeout(self._timeout)
        try:
            async with deadline:
                response = await session.post(
                    self._url,
                    data=_Payload(body),
                    headers=headers,
                    proxy=self._proxy,
                    ssl=self._ssl,
                    allow_redirects=False,
                )
                try:
                    await _read(response, on_chunk)
                finally:
                    response.release()
        except aiohttp.ClientError as error:
            is_permanent = isinstance(error, aiohttp.ClientSSLError | aiohttp.InvalidURL)
            message = f"the connection to {self._description} failed: {str(error) or type(error).__name__}"
            raise RequestError(message, retry=not is_permanent) from None
        except TimeoutError:
            if not deadline.expired():
                raise
            message = f"{self._description} gave no whole reply within the timeout of {self._timeout} s"
            raise RequestError(message, retry=True) from None


async def _read(response: aiohttp.ClientResponse, on_chunk: Callable[[bytes], bool]) -> None:
    content = response.content
    if response.status != 200:
        raise from_response(response.status, response.headers, await _error_body(content))
    while chunk := await content.readany():
        if on_chunk(chunk):
            # The reply is whole. Its connection can be used again only if the body ends too.
            if not content.is_eof():
                with suppress(TimeoutError, aiohttp.ClientError):
                    async with asyncio.timeout(_LINGER_SECONDS):
                        await content.wait_eof()
            return


async def _error_body(content: aiohttp.StreamReader) -> bytes:
    try:
        return await content.readexactly(_MAX_ERROR_BYTES)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial


def _proxy_for(url: URL) -> URL | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    with suppress(ValueError):
        parsed = URL(proxy if "://" in proxy else f"http://{proxy}")
        if parsed.scheme in ("http", "https"):
            return parsed
    raise RequestError(f"the proxy in {url.scheme.upper()}_PROXY or ALL_PROXY must be an http or https URL")


def _ssl_for(url: URL) -> ssl.SSLContext | bool:
    """The context for the CAs that the environment names, or True for aiohttp's default."""
    bundles = [os.environ[name] for name in _CA_VARIABLES if os.environ.get(name)]
    bundle = bundles[0] if bundles else None
    folder = os.environ.get("SSL_CERT_DIR") or None
    if url.scheme == "https" and (bundle or folder):
        return _ssl_context(bundle, folder)
    return True


@cache
def _ssl_context(bundle: str | None, folder: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=bundle, capath=folder)
    except OSError as error:
        raise RequestError(f"the CA certificates in {bundle or folder} cannot be read: {error}") from None


async def _open_session(loop: asyncio.AbstractEventLoop) -> None:
    _close_orphans()
    scope = _session_scope(loop)
    session = await anext(scope)
    _sessions[loop] = session, scope


async def _session_scope(loop: asyncio.AbstractEventLoop) -> _SessionScope:
    """A loop closes its unfinished generators as it shuts down, which is the only such hook that it has."""
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar(), timeout=_CONNECT_TIMEOUT
    )
    try:
        yield session
    finally:
        _sessions.pop(loop, None)
        await session.close()


def _close_orphans() -> None:
    """Sessions whose loops were closed without a shutdown. With no loop, closing has nothing to wait for."""
    for loop in list(_sessions):
        if loop.is_closed() and (entry := _sessions.pop(loop, None)):
            _, scope = entry
            with suppress(StopIteration):
                scope.aclose().send(None)


def _abandon_sessions() -> None:
    """Never use or finalise these sessions again.

    After a fork their connections are still the parent's. At exit, closing one would mean running its loop.
    A module global would not keep them alive: it is cleared at exit, and a child that finalised their
    transports would take the parent's sockets out of the epoll set that the two share.
    """
    if _sessions:
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(dict(_sessions)))
        _sessions.clear()


atexit.register(_abandon_sessions)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_sessions)
