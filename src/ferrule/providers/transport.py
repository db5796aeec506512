"""The one HTTP transport. Imported at the first request, since aiohttp is slow to import."""

import asyncio
import atexit
import os
import ssl
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from functools import cache
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from ferrule.providers.codec import Body
from ferrule.providers.failures import RequestError, from_response

_CONNECT_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10)
_LINGER_SECONDS = 0.25
_MAX_ERROR_BYTES = 200_000
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")

_Keeper = AsyncGenerator[aiohttp.ClientSession, None]
_sessions: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, _Keeper]] = {}


class _Payload(aiohttp.Payload):
    _autoclose = True  # it holds nothing to close

    def __init__(self, body: bytes | Body) -> None:
        super().__init__(body, content_type="application/json")
        self._size = len(body)

    async def write(self, writer: AbstractStreamWriter) -> None:
        await writer.write(bytes(self._value))

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return bytes(self._value).decode(encoding, errors)


class Route:
    """One URL, with the proxy and certificates that the environment gives it.

    They are looked up once. aiohttp's `trust_env` would do it on two threads for every request, and
    would let ~/.netrc replace the key.
    """

    def __init__(self, url: str, headers: dict[str, str], timeout: float | None) -> None:
        self._url = URL(url)
        self._headers = headers
        self._seconds = timeout
        self._proxy = _proxy_for(self._url)
        self._shown = str(self._url.with_user(None).with_query(None)) + (" by proxy" if self._proxy else "")
        bundle = next(filter(None, map(os.environ.get, _CA_VARIABLES)), None)
        folder = os.environ.get("SSL_CERT_DIR") or None
        self._ssl = _trusting(bundle, folder) if self._url.scheme == "https" and (bundle or folder) else True

    async def post(self, body: bytes | Body, take: Callable[[bytes], bool]) -> None:
        """Send `body`, and give the reply's bytes to `take` until they end or it returns True."""
        loop = asyncio.get_running_loop()
        session = _sessions[loop][0] if loop in _sessions else await _open_session(loop)
        deadline = asyncio.timeout(self._seconds)
        try:
            async with deadline:
                response = await session.post(
                    self._url,
                    data=_Payload(body),
                    headers=self._headers,
                    proxy=self._proxy,
                    ssl=self._ssl,
                    allow_redirects=False,
                )
                try:
                    await _read(response, take)
                finally:
                    response.release()
        except aiohttp.ClientError as error:
            lasting = isinstance(error, aiohttp.ClientSSLError | aiohttp.InvalidURL)
            said = f"the connection to {self._shown} failed: {str(error) or type(error).__name__}"
            raise RequestError(said, retry=not lasting) from None
        except TimeoutError:
            if not deadline.expired():
                raise
            said = f"{self._shown} gave no whole reply within the timeout of {self._seconds} s"
            raise RequestError(said, retry=True) from None


async def _read(response: aiohttp.ClientResponse, take: Callable[[bytes], bool]) -> None:
    content = response.content
    if response.status != 200:
        raise from_response(response.status, response.headers, await _start_of(content))
    while chunk := await content.readany():
        if take(chunk):
            # The reply is whole. Its connection can be used again only if the body ends too.
            if not content.is_eof():
                with suppress(TimeoutError, aiohttp.ClientError):
                    async with asyncio.timeout(_LINGER_SECONDS):
                        await content.wait_eof()
            return


async def _start_of(content: aiohttp.StreamReader) -> bytes:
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


@cache
def _trusting(bundle: str | None, folder: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=bundle, capath=folder)
    except OSError as error:
        raise RequestError(f"the CA certificates in {bundle or folder} cannot be read: {error}") from None


async def _open_session(loop: asyncio.AbstractEventLoop) -> aiohttp.ClientSession:
    _close_orphans()
    keeper = _keep_session(loop)
    session = await anext(keeper)
    _sessions[loop] = session, keeper
    return session


async def _keep_session(loop: asyncio.AbstractEventLoop) -> _Keeper:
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
            with suppress(StopIteration):
                entry[1].aclose().send(None)


def _disown_sessions() -> None:
    """Never use or finalise these sessions again.

    After a fork their connections are still the parent's. At exit, closing one would mean running its loop.
    A module global would not hold them: it is cleared at exit, and a child that finalised their transports
    would take the parent's sockets out of the epoll set that the two share.
    """
    if _sessions:
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(dict(_sessions)))
        _sessions.clear()


atexit.register(_disown_sessions)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_sessions)
