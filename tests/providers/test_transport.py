import asyncio
import gzip
import json
import logging
import os
import socket
import ssl
import subprocess
import sys
import time
import traceback
from datetime import UTC, datetime, timedelta
from email.utils import formatdate
from ipaddress import ip_address

import pytest

from ferrule import ModelError
from ferrule.providers import HttpModel
from ferrule.providers.failures import from_response
from tests.mocks import KEY, PROTOCOLS, Fail, Raw
from tests.providers.offline import framed, hello

HI = framed({"choices": [{"delta": {"content": "Hi"}}]})[0]


def ignore(text):
    pass


async def failure_of(model, on_text=None):
    with pytest.raises(ModelError) as caught:
        await model.respond(hello(), on_text)
    return caught.value


@pytest.mark.parametrize(
    "error",
    [
        {"type": "invalid_request_error", "message": "prompt is too long: 9 tokens > 8 maximum"},
        {"code": "context_length_exceeded", "message": "Too long."},
        {"message": "The input token count exceeds the maximum number of tokens allowed"},
        {"message": "This model's maximum context length is 8 tokens"},
        {"type": "exceed_context_size_error", "message": "request too big", "n_ctx": 8},
        "prompt too long; exceeded max context length by 9 tokens",
    ],
)
def test_overflow_on_every_server(error):
    for status in (400, 429, 500):
        failure = from_response(status, {}, json.dumps({"error": error}).encode())
        assert failure.overflow and not failure.retry


def test_wait_hints():
    def wait(headers, body=b""):
        return from_response(429, headers, body).wait

    assert wait({"retry-after-ms": "250", "retry-after": "9"}) == 0.25
    assert wait({"retry-after": "9"}) == 9
    assert 50 < wait({"retry-after": formatdate(time.time() + 60, usegmt=True)}) <= 60
    assert wait({}, b'[{"error": {"details": [{"retryDelay": "14s"}]}}]') == 14
    assert wait({"retry-after": "soon"}) is None
    assert not from_response(500, {"x-should-retry": "false"}, b"").retry
    assert from_response(400, {"x-should-retry": "true"}, b"").retry


async def test_s17_retry_after_is_obeyed_unless_it_is_too_long(serve):
    waits = [Fail(429, headers={"retry-after": seconds}) for seconds in ("0.8", "3600")]
    mock, start = serve("openai", waits), time.monotonic()
    assert "wait of 3600 s" in str(await failure_of(mock.model()))
    assert time.monotonic() - start >= 0.8 and len(mock.bodies) == 2


async def test_retries_are_bounded_and_a_client_error_gets_none(serve):
    mock = serve("openai", [Fail(500), Fail(502), Fail(401)])
    assert (await failure_of(mock.model(retries=1))).status == 502
    assert (await failure_of(mock.model())).status == 401
    assert len(mock.bodies) == 3


@pytest.mark.parametrize("provider", PROTOCOLS)
async def test_the_key_shows_nowhere(serve, provider, caplog):
    caplog.set_level(logging.DEBUG, "ferrule")
    mock = serve(provider, [Fail(500, f"who is {KEY}?"), Fail(401, f"{KEY} or tea-and-cake\x1b[2J is wrong")])
    model = mock.model(headers={"X-Gateway-Token": "tea-and-cake"})
    error = await failure_of(model)
    shown = "".join(traceback.format_exception(error)) + caplog.text + repr(model)
    assert "is wrong" in shown and "who is" in shown and error.__context__ is None
    assert KEY not in shown and "tea-and-cake" not in shown and "\x1b" not in shown


async def test_a_key_that_cannot_be_a_header_is_refused_unshown(serve):
    error = await failure_of(serve("openai").model(api_key="first\nsecond"))
    assert "line break" in str(error) and "second" not in str(error)


async def test_a_redirect_is_not_followed(serve):
    other = serve("anthropic")
    mock = serve("anthropic", [Raw("", 307, {"location": f"{other.url}/v1/messages"})])
    assert other.url in str(await failure_of(mock.model()))
    assert not other.bodies


async def test_netrc_does_not_replace_the_key_and_a_query_is_kept(serve, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login someone password else")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    mock = serve("openai", ["Hi"])
    await mock.model(base_url=mock.url + "?v=2").respond(hello())
    assert (mock.headers["authorization"], mock.target) == (f"Bearer {KEY}", "/v1/responses?v=2")


async def test_proxy_variables(serve, monkeypatch):
    target, proxy = serve("openai", ["direct"]), serve("openai", ["by proxy"])
    monkeypatch.setenv("HTTP_PROXY", proxy.origin.replace("http://", "me:pw@"))
    assert (await target.model().respond(hello())).text == "by proxy"
    assert proxy.target.startswith(target.url) and "proxy-authorization" in proxy.headers
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert (await target.model().respond(hello())).text == "direct"


def self_signed(path):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives import serialization as out
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now, day = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC), timedelta(days=1)
    name = x509.Name.from_rfc4514_string("CN=mock")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(
        x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
    )
    private = key.private_bytes(out.Encoding.PEM, out.PrivateFormat.PKCS8, out.NoEncryption())
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(out.Encoding.PEM) + private)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(path)
    return context


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
async def test_a_custom_ca(serve, monkeypatch, tmp_path, variable):
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    mock = serve("openai", ["Hi"], tls=self_signed(tmp_path / "ca.pem"))
    assert "certificate verify failed" in str(await failure_of(mock.model()))
    monkeypatch.setenv(variable, str(tmp_path / "missing.pem"))
    assert "missing.pem" in str(await failure_of(mock.model()))
    monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
    assert (await mock.model().respond(hello())).text == "Hi"


async def test_a_server_that_is_not_listening(serve):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        assert url in str(await failure_of(HttpModel("vllm:m", base_url=url, retries=0)))


@pytest.mark.parametrize("answer", [b"nonsense\r\n\r\n", b"HTTP/1.1 407 No\r\ncontent-length: 0\r\n\r\n"])
@pytest.mark.parametrize("proxied", [False, True])
async def test_secrets_in_urls_stay_out_of_errors(serve, monkeypatch, caplog, answer, proxied):
    async def reply(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(answer)
        writer.close()

    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr("ferrule.providers.model._FIRST_WAIT_SECONDS", 0)
    async with await asyncio.start_server(reply, "127.0.0.1", 0) as server:
        address = f"me:opensesame@127.0.0.1:{server.sockets[0].getsockname()[1]}"
        monkeypatch.setenv("HTTPS_PROXY", f"http://{address.replace('opensesame', 'swordfish')}")
        url = f"{'https' if proxied else 'http'}://{address}/v1?code=abracadabra"
        error = await failure_of(HttpModel("vllm:m", base_url=url, retries=1))
    shown = f"{error} {error.__context__} {caplog.text}"
    assert not any(secret in shown for secret in ("opensesame", "swordfish", "abracadabra"))


async def test_a_stream_that_only_keeps_alive_times_out(serve):
    mock = serve("vllm", [Raw([b": wait\n\n", 0.02] * 5000)])
    assert "timeout of 0.1 s" in str(await failure_of(mock.model(timeout=0.1, retries=0), ignore))


async def test_a_stream_left_open_after_its_end_is_whole(serve):
    mock = serve("vllm", [Raw([HI, b"data: [DONE]\n\n", 600])])
    assert (await mock.model(timeout=30).respond(hello(), ignore)).text == "Hi"


@pytest.mark.parametrize("error", [KeyError("mine"), TimeoutError("mine")])
async def test_an_error_in_on_text_stays_the_callers(serve, error):
    def on_text(text):
        raise error

    with pytest.raises(type(error), match="mine"):
        await serve("vllm", ["Hi"]).model().respond(hello(), on_text)


@pytest.mark.parametrize("on_text", [None, ignore])
async def test_size_and_nesting_limits(serve, on_text):
    opening = b"data: " if on_text else b""
    endless = Raw([opening, *[b"1" * 2**20] * 10_000])
    packed = Raw(gzip.compress(opening + b"1" * 40_000_000, 1), headers={"content-encoding": "gzip"})
    mock = serve("vllm", [endless, packed, Raw(opening + b'{"a":' * 100_000)])
    for limit in ("16,000,000 bytes", "16,000,000 bytes", "200 levels"):
        assert f"the limit of {limit}" in str(await failure_of(mock.model(), on_text))


@pytest.mark.parametrize("provider", PROTOCOLS)
@pytest.mark.parametrize("on_text", [None, ignore])
async def test_a_reply_of_another_shape_is_a_model_error(serve, provider, on_text):
    odd = {"choices": [1], "content": [1], "output": [1], "candidates": [1], "status": "completed"}
    bodies = ["<html>Log in</html>", "[]", "null", "{}", json.dumps(odd), b"\xff\xfe"]
    mock = serve(provider, map(Raw, bodies))
    errors = [str(await failure_of(mock.model(retries=0), on_text)) for _ in bodies]
    assert "Log in" in errors[0]


async def test_many_requests_are_in_flight_at_once(serve):
    mock = serve("vllm", lambda seen: Raw([0.3, HI, b"data: [DONE]\n\n"]))
    model = mock.model()
    await asyncio.gather(*(model.respond(hello(), ignore) for _ in range(120)))
    assert len(mock.connections) == 120


PROGRAMS = {
    "asyncio.run": "for _ in range(3): asyncio.run(agent.run('Go.'))",
    "run_sync": "for _ in range(3): agent.run_sync('Go.')",
    "a loop left open": "asyncio.new_event_loop().run_until_complete(agent.run('Go.'))",
    "loops closed by hand": (
        "for _ in range(3):\n"
        "    loop = asyncio.new_event_loop(); loop.run_until_complete(agent.run('Go.')); loop.close()"
    ),
    "a fork": (
        "agent.run_sync('Go.')\n"
        "if not os.fork(): agent.run_sync('Go.'); gc.collect(); sys.exit()\n"
        "assert os.wait()[1] == 0; agent.run_sync('Go.')"
    ),
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_r17_no_session_is_left_unclosed(serve, program):
    mock = serve("vllm", lambda seen: "Hi")
    start = "import asyncio, gc, os, sys, ferrule\nagent = ferrule.Agent('vllm:m')\n"
    start += "assert 'aiohttp' not in sys.modules and 'ferrule.providers.chat' not in sys.modules\n"
    warnings = ["-W", "error::ResourceWarning"] if program in ("asyncio.run", "run_sync") else []
    command = [sys.executable, *warnings, "-c", start + PROGRAMS[program]]
    done = subprocess.run(
        command, env=os.environ | {"VLLM_BASE_URL": mock.url}, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    if program == "a fork":
        assert (len(mock.bodies), len(mock.connections)) == (3, 2)
