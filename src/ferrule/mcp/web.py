"""Serves MCP over Streamable HTTP, behind checks of Host, Origin and a token."""

import hmac
import ipaddress
import socket
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from mcp.server import Server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_GRACE_SECONDS = 2  # for open streams at shutdown; writes that have begun are waited for after it


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """Open the socket to serve on.

    Raises ValueError for an address beyond loopback with no token, and OSError if it cannot be bound.
    """
    if not (token or _is_loopback(host)):
        raise ValueError(f"{host!r} is not a loopback address, so it needs a token: set FERRULE_MCP_TOKEN")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms
    return listener


def serve_http(server: Server[Any], listener: socket.socket, token: str | None, hosts: Iterable[str]) -> None:
    """Serve until SIGINT or SIGTERM. Host and Origin may name loopback, or one of `hosts`."""
    config = uvicorn.Config(
        _AccessCheck(server, token, hosts),
        log_level="warning",
        lifespan="on",
        ws="none",
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    uvicorn.Server(config).run([listener])


class _AccessCheck:
    """The server's ASGI app, behind checks of Host, Origin and the token.

    The first two keep out web pages, which can reach loopback and can rebind a name to it.
    """

    def __init__(self, server: Server[Any], token: str | None, hosts: Iterable[str]) -> None:
        # The SDK's check takes a fixed list, but on 0.0.0.0 only a connection tells which address is ours.
        no_sdk_check = TransportSecuritySettings(enable_dns_rebinding_protection=False)
        self._app = server.streamable_http_app(transport_security=no_sdk_check)
        self._token = token
        self._hosts = {*_LOOPBACK, *(_hostname(f"//{host}") or host.lower() for host in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        app = refusal or self._app
        await app(scope, receive, send)

    def _refusal(self, scope: Scope) -> PlainTextResponse | None:
        headers = Headers(scope=scope)
        reached_address = scope["server"][0]
        allowed = self._hosts | {reached_address}
        if _hostname(f"//{headers.get('host', '')}") not in allowed:
            return PlainTextResponse("This Host is not allowed; see --allow-host.", 421)
        if any(_hostname(origin) not in allowed for origin in headers.getlist("origin")):
            return PlainTextResponse("This Origin is not allowed; see --allow-host.", 403)
        if self._token and not _has_token(headers, self._token):
            return PlainTextResponse("A valid bearer token is needed.", 401, {"WWW-Authenticate": "Bearer"})
        return None


def _has_token(headers: Headers, token: str) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.encode("latin-1"), token.encode())


def _hostname(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
