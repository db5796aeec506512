"""Which exceptions leave a write's outcome unknown, tried with real clients against local sockets."""

import asyncio
import http.client
import json
import smtplib
import socket
import socketserver
import sqlite3
import ssl
import struct
import subprocess
import sys
import threading
import urllib.request
import xmlrpc.client
from contextlib import closing

import aiohttp
import anthropic
import httpx2
import openai
import pytest
import requests
import tenacity
import urllib3

from ferrule import ToolError, tool
from ferrule.testing import call
from ferrule.tools.failures import Severed, is_retryable, may_have_taken_effect
from tests.helpers import scripted

WAIT = 0.25


class Misbehaving(socketserver.StreamRequestHandler):
    """Takes a whole request, then fails in the way that the first step of its path names."""

    def handle(self):
        fault = self.rfile.readline().split()[1].split(b"/")[1].decode()
        headers = http.client.parse_headers(self.rfile)
        self.rfile.read(int(headers.get("content-length", 0)))
        head = "HTTP/1.1 {} X\r\nContent-Type: application/json\r\nContent-Length: {}\r\n"
        head += "Connection: close\r\n\r\n"  # or a client might send its next request here
        if fault == "slow":
            self.rfile.read()
        elif fault == "reset":
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.request.close()
        elif fault == "cut":
            self.wfile.write(head.format(200, 99).encode() + b'{"id"')
        elif fault == "html":
            self.wfile.write(head.format(200, 6).encode() + b"<html>")
        elif fault == "garbage":
            self.wfile.write(b"what?\r\n\r\n")
        elif fault.isdigit():
            self.wfile.write(head.format(fault, 2).encode() + b"{}")


@pytest.fixture(scope="module")
def server():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Misbehaving) as running:
        running.daemon_threads = True
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_address[1]}"
        running.shutdown()


@pytest.fixture
def refusing():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()


@pytest.fixture
def silent():
    """Connections succeed, and nothing is ever said."""
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening.getsockname()


@pytest.fixture
def full():
    """Connecting times out, because the backlog is full."""
    listening = socket.create_server(("127.0.0.1", 0), backlog=0)
    with listening, socket.create_connection(listening.getsockname()):
        yield listening.getsockname()


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


def with_urllib(url):
    with urllib.request.urlopen(url, b"x", timeout=WAIT) as response:
        json.loads(response.read())


def with_requests(url):
    response = requests.post(url, b"x", timeout=WAIT)
    response.raise_for_status()
    response.json()


def with_httpx(url):
    httpx2.post(url, content=b"x", timeout=WAIT, verify=False).raise_for_status().json()


def with_async_httpx(url):
    async def post():
        async with httpx2.AsyncClient(timeout=WAIT, verify=False) as client:
            (await client.post(url, content=b"x")).raise_for_status().json()

    asyncio.run(post())


def with_aiohttp(url):
    async def post():
        timeout = aiohttp.ClientTimeout(sock_connect=WAIT, sock_read=WAIT)
        async with aiohttp.request(
            "POST", url, data=b"x", timeout=timeout, raise_for_status=True
        ) as response:
            await response.json()

    asyncio.run(post())


def with_openai(url):
    with openai.OpenAI(base_url=url, api_key="k", timeout=WAIT, max_retries=0) as client:
        client.embeddings.create(model="m", input="x")


def with_anthropic(url):
    with anthropic.Anthropic(base_url=url, api_key="k", timeout=WAIT, max_retries=0) as client:
        client.messages.create(model="m", max_tokens=1, messages=[])


def with_tenacity(url):
    tenacity.Retrying(stop=tenacity.stop_after_attempt(1))(with_requests, url)


CLIENTS = [
    *(with_urllib, with_requests, with_httpx, with_async_httpx, with_aiohttp),
    *(with_openai, with_anthropic, with_tenacity),
]


def raised_by(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


def wrappings(error):
    """The error, bare and in each way that code passes one on."""

    def explicit():
        raise ToolError("It failed.") from error

    def hidden():
        try:
            raise error
        except Exception:
            raise RuntimeError("it failed") from None

    held = RuntimeError("it failed")
    held.attempts = [(1, error)]
    group = ExceptionGroup("tasks", [KeyError("k"), ExceptionGroup("inner", [error])])
    return [error, raised_by(explicit), raised_by(hidden), ValueError("it failed", error), held, group]


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("fault", ["slow", "drop", "reset", "cut", "html", "garbage", "502", "524"])
def test_a_lost_answer_is_unknown(server, client, fault):
    error = raised_by(client, f"{server}/{fault}")
    if fault == "slow" and "Connect" in repr(error.__cause__):
        pytest.skip("the machine was too slow to connect")
    assert all(map(may_have_taken_effect, wrappings(error))), repr(error)
    assert is_retryable(error)


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(("status", "retryable"), [(400, False), (404, False), (429, True), (503, True)])
def test_a_clear_no_is_an_error(server, client, status, retryable):
    error = raised_by(client, f"{server}/{status}")
    assert not any(map(may_have_taken_effect, wrappings(error))), repr(error)
    assert is_retryable(error) is retryable


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(("peer", "scheme"), [("refusing", "http"), ("full", "http"), ("silent", "https")])
def test_a_connection_that_was_never_made_is_an_error(request, client, peer, scheme):
    if peer == "full" and sys.platform != "linux":
        pytest.skip("only Linux keeps to a backlog of 0")
    host, port = request.getfixturevalue(peer)
    error = raised_by(client, f"{scheme}://{host}:{port}/")
    assert not any(map(may_have_taken_effect, wrappings(error))), repr(error)
    assert is_retryable(error)


@pytest.mark.parametrize("client", CLIENTS[:5])
def test_the_order_of_two_attempts_does_not_hide_the_lost_one(server, refusing, client):
    def fall_back(first, second):
        try:
            client(first)
        except Exception:
            client(second)

    lost, refused = f"{server}/drop", "http://{}:{}/".format(*refusing)
    assert may_have_taken_effect(raised_by(fall_back, lost, refused))
    assert may_have_taken_effect(raised_by(fall_back, refused, lost))
    assert not may_have_taken_effect(raised_by(fall_back, refused, refused))


def test_a_client_that_ran_out_of_retries(server, refusing):
    retries = urllib3.Retry(1, status_forcelist=[502, 429], allowed_methods=None)
    with urllib3.PoolManager(retries=retries) as pool:
        assert may_have_taken_effect(raised_by(pool.request, "POST", f"{server}/502"))
        assert may_have_taken_effect(raised_by(pool.request, "POST", f"{server}/drop"))
        assert not may_have_taken_effect(raised_by(pool.request, "POST", f"{server}/429"))
        assert not may_have_taken_effect(raised_by(pool.request, "POST", "http://{}:{}".format(*refusing)))
    until_ok = tenacity.Retrying(
        stop=tenacity.stop_after_attempt(1), retry=tenacity.retry_if_result(lambda reply: not reply.ok)
    )
    assert may_have_taken_effect(raised_by(until_ok, requests.post, f"{server}/504"))


def test_xml_rpc_names_every_status_a_protocol_error(server):
    for status, unknown in ((502, True), (404, False)):
        with xmlrpc.client.ServerProxy(f"{server}/{status}") as proxy:
            assert may_have_taken_effect(raised_by(proxy.charge)) is unknown


def test_mail_is_unknown_only_once_the_server_has_greeted(silent, refusing):
    assert not may_have_taken_effect(raised_by(smtplib.SMTP, *refusing))
    assert not may_have_taken_effect(raised_by(smtplib.SMTP, *silent, timeout=WAIT))
    ours, theirs = socket.socketpair()
    with closing(smtplib.SMTP(local_hostname="me")) as mail, theirs:
        mail.sock = ours
        theirs.sendall(b"354 go on\r\n")
        theirs.shutdown(socket.SHUT_WR)
        assert may_have_taken_effect(raised_by(mail.data, "Hello"))


def test_a_tls_error_after_the_handshake_is_unknown():
    assert may_have_taken_effect(ssl.SSLEOFError(8, "EOF occurred in violation of protocol"))
    assert not may_have_taken_effect(ssl.SSLCertVerificationError(1, "certificate verify failed"))


@pytest.mark.parametrize(
    ("script", "unknown"),
    [
        ("exec sleep 5", True),
        ("kill -9 $$", True),
        ("sh -c 'kill -9 $$'; exit $?", True),
        ("timeout 0.01 sleep 5", True),
        ("echo 'Connection reset by peer' >&2; exit 255", True),
        ("echo 'no such branch' >&2; exit 128", False),
        ("exit 1 # timed out", False),
    ],
)
def test_subprocesses(script, unknown):
    error = raised_by(subprocess.run, script, shell=True, check=True, capture_output=True, timeout=1)
    assert may_have_taken_effect(error) is unknown


class OperationalError(Exception):
    pass


@pytest.mark.parametrize(
    ("message", "unknown"),
    [
        ("consuming input failed: server closed the connection unexpectedly", True),
        ("(2013, 'Lost connection to MySQL server during query')", True),
        ("SSL SYSCALL error: EOF detected", True),
        ('connection to server at "db", port 5432 failed: Connection refused', False),
        ("canceling statement due to statement timeout", False),
        ("deadlock detected", False),
    ],
)
def test_database_drivers_differ_only_in_their_words(message, unknown):
    assert may_have_taken_effect(OperationalError(message)) is unknown


def test_ordinary_exceptions_stay_errors():
    with closing(sqlite3.connect(":memory:")) as database:
        bad_sql = raised_by(database.execute, "select nothing")
    bad_argument = raised_by(json.loads, "{oops")
    plain = [
        ValueError("the offer timed out"),
        KeyError("timeout"),
        FileNotFoundError(2, "x"),
        ToolError("No"),
    ]
    for error in (*plain, bad_sql, bad_argument):
        assert not may_have_taken_effect(error) and not is_retryable(error)


def test_what_the_tool_says_counts():
    assert may_have_taken_effect(ToolError("x", unknown=True))
    assert not is_retryable(ToolError("x", unknown=True))
    assert is_retryable(ToolError("x", transient=True))
    assert not may_have_taken_effect(ToolError("x", transient=True))
    assert may_have_taken_effect(Severed("connection refused")) and not is_retryable(Severed())


def test_cycles_long_chains_and_broken_exceptions_end():
    class Broken(Exception):
        @property
        def response(self):
            raise RuntimeError

        def __str__(self):
            raise RuntimeError

    first = last = Broken()
    for _ in range(3_000):
        last.__cause__ = Broken()
        last = last.__cause__
    last.__cause__ = last.reason = first
    assert not may_have_taken_effect(first)
    last.__context__ = TimeoutError()
    assert may_have_taken_effect(first)


def test_a_wrapped_loss_holds_the_next_charge(server):
    attempts = []

    @tool.write(trusted=True)
    def charge(cents: int):
        attempts.append(cents)
        try:
            with_requests(f"{server}/drop")
        except OSError:
            raise ToolError("The payment service did not answer.") from None

    run = scripted([charge], call("charge", cents=5), call("charge", cents=5)).run_sync("Charge once")
    assert (run.status, run.calls[0].outcome, attempts) == ("paused", "unknown", [5])
