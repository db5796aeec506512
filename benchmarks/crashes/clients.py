"""Failures as real client libraries raise them, from requests to a server of our own on the loopback."""

import os
import socket
import threading
import urllib.request
from contextlib import suppress
from functools import cache

import httpx2
import requests
import tenacity

from ferrule import ToolError

SECRET = "hunter2-very-secret"


@cache
def _port(process: int) -> int:
    """Each process starts its own server, since a thread does not survive a fork."""
    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=_serve, args=(listener,), daemon=True).start()
    return listener.getsockname()[1]


def _serve(listener: socket.socket) -> None:
    """Answers with the status that the path names, or hangs up."""
    while True:
        connection, _ = listener.accept()
        with connection, suppress(OSError, IndexError):
            status = connection.recv(65536).split()[1][1:4]
            if status.isdigit():
                connection.sendall(b"HTTP/1.1 %s No\r\nContent-Length: 0\r\n\r\n" % status)


def _url(path: str) -> str:
    return f"http://127.0.0.1:{_port(os.getpid())}/{path}?password={SECRET}"


def _with_requests(path: str) -> None:
    with requests.Session() as session:
        session.trust_env = False
        session.post(_url(path)).raise_for_status()


def _with_httpx(path: str) -> None:
    httpx2.post(_url(path), trust_env=False, verify=False).raise_for_status()


def _with_urllib(path: str) -> None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.open(urllib.request.Request(_url(path), method="POST"))


def _wrapped_by_an_sdk() -> None:
    try:
        _with_httpx("hang-up")
    except httpx2.HTTPError as error:
        raise RuntimeError("the payment failed") from error


def _reworded_by_the_tool() -> None:
    try:
        _with_urllib("hang-up")
    except OSError:
        raise ToolError("The bank did not answer.") from None


def _in_a_group() -> None:
    try:
        _with_requests("524")
    except requests.HTTPError as error:
        failure = error
    raise ExceptionGroup("unhandled errors in a TaskGroup", [failure])


def _after_retries() -> None:
    tenacity.Retrying(stop=tenacity.stop_after_attempt(1))(_with_requests, "hang-up")


def _bad_value() -> None:
    raise ValueError(f"no such account at postgres://app:{SECRET}@db/shop")


# These come after the effect.
LOST_ANSWERS = {
    "hung up": lambda: _with_requests("hang-up"),
    "gateway timeout": lambda: _with_httpx("504"),
    "wrapped": _wrapped_by_an_sdk,
    "reworded": _reworded_by_the_tool,
    "grouped": _in_a_group,
    "retried": _after_retries,
}
# These come in place of it.
CLEAR_FAILURES = {
    "rejected": lambda: _with_requests("402"),
    "busy": lambda: _with_httpx("429"),
    "bad value": _bad_value,
}
