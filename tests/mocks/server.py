"""The loopback server. It has its own thread, so sync code and child processes can use it too."""

import asyncio
import json
import threading
from collections import deque
from dataclasses import replace
from itertools import count, takewhile

from aiohttp import web
from pydantic_core import from_json, to_json

from ferrule.providers import HttpModel
from tests.mocks.anthropic import Anthropic
from tests.mocks.chat import Chat
from tests.mocks.gemini import Gemini
from tests.mocks.responses import Responses
from tests.mocks.script import Fail, Raw, RefusalError, Turn, Use

KEY = "mock-0f9e8d7c6b5a"
PROTOCOLS = ("anthropic", "openai", "openai-chat", "gemini")
_SIDES = {"anthropic": Anthropic, "openai": Responses, "gemini": Gemini}  # every other prefix speaks Chat
_ids = count(1)


class MockProvider:
    """Serves `script`: a list of turns, or a function from `Seen` to a turn. A listed turn may be one too.

    `provider` is a prefix, with or without a model name. A token is four bytes of the request, and
    `window` is the most that it may hold. `keep` bounds how many raw bodies are kept. Without
    `loading` it is a gateway that refuses deferred tools on every model.
    """

    def __init__(self, provider, script=(), *, window=None, thinking=True, loading=True, keep=None, tls=None):
        self.prefix, _, name = provider.partition(":")
        self._side_type = _SIDES.get(self.prefix, Chat)
        self.name = f"{self.prefix}:{name or self._side_type.MODEL}"
        self.script = script if callable(script) else deque(script)
        self.window, self.thinking, self.loading, self._tls = window, thinking, loading, tls
        self.bodies = deque(maxlen=keep)
        self.refusals = []
        self.connections = set()
        self.seen = self.headers = self.target = None
        self._last = None

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        port = asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        self.origin = f"{'https' if self._tls else 'http'}://127.0.0.1:{port}"
        self.url = self.origin + ("" if self.prefix in ("anthropic", "gemini", "azure") else "/v1")
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def model(self, **settings):
        return HttpModel(self.name, **{"base_url": self.url, "api_key": KEY, **settings})

    @property
    def requests(self):
        return [json.loads(body) for body in self.bodies]

    async def _start(self):
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls, backlog=2048).start()
        return self._runner.addresses[0][1]

    async def _handle(self, request):
        raw = await request.content.read()
        if self.prefix == "llamacpp" and request.path == "/apply-template":
            return web.json_response({"prompt": raw.decode()})  # a template that keeps the tools
        self.bodies.append(raw)
        self.headers, self.target = request.headers, request.raw_path
        self.connections.add(request.transport.get_extra_info("peername"))
        try:
            side, body = self._accept(request, raw)
        except (RefusalError, LookupError, TypeError, ValueError) as error:
            self.refusals.append(repr(error))
            return self._error(Fail(400, str(error), getattr(error, "code", None)))
        turn = self._next_turn()
        if isinstance(turn, Fail):
            return self._error(turn)
        if isinstance(turn, Raw):
            return await _send(request, turn)
        tokens = side.tokens, len(turn.text + "".join(call.text for call in turn.calls)) // 4 + 1
        if not (body.get("stream") or "alt=sse" in request.raw_path):
            whole = to_json(side.whole(turn, *tokens))
            return await _send(request, Raw(whole[: len(whole) // 2] if turn.breaks else whole))
        events = side.events(turn, *tokens)
        if turn.breaks:
            events = events[: -side.CLOSING_EVENTS]
        if turn.breaks == "error":
            events.append(side.error(Fail(503, "Overloaded")))
        framed = b"".join(map(side.frame, events))
        return await _send(request, Raw([framed, None] if turn.breaks == "reset" else framed))

    def _accept(self, request, raw):
        """Check a request. Where it only extends the last, only the new messages are parsed and checked."""
        kind = self._side_type
        if not kind.serves(request):
            raise RefusalError(f"wrong path or headers for {request.raw_path}")
        (side, prefix, head), self._last = self._last or (None, None, None), None
        if side and raw.startswith(prefix):
            rest = b'{"%b":[null%b' % (kind.MESSAGES.encode(), raw[len(prefix) :])
            body = head | from_json(rest, allow_inf_nan=False)
            del body[kind.MESSAGES][0]
        else:
            side, body = kind(self.name, self.thinking, self.loading), from_json(raw, allow_inf_nan=False)
            side.open(body)
        side.tokens = (len(raw) - side.hidden) // 4
        if self.window and side.tokens > self.window:
            raise RefusalError(*kind.overflow(side.tokens, self.window))
        for message in body[kind.MESSAGES]:
            side.take(message)
        side.close(body)
        self.seen = side.seen
        head = {key: body[key] for key in takewhile(kind.MESSAGES.__ne__, body)}
        for last in map(to_json, body[kind.MESSAGES][-1:]):
            if head.keys() >= body.keys() & kind.OPENING and (at := raw.rfind(last + b"]")) > 0:
                self._last = side, raw[: at + len(last)], head
        return side, body

    def _next_turn(self):
        if callable(self.script):
            turn = self.script(self.seen)
        else:
            turn = self.script.popleft() if self.script else Fail(400, "the script has run out")
            turn = turn(self.seen) if callable(turn) else turn
        if isinstance(turn, str):
            return Turn(turn)
        if isinstance(turn, Use | list):
            turn = Turn(calls=turn if isinstance(turn, list) else [turn])
        if isinstance(turn, Turn):
            calls = [replace(c, id=f"call_{next(_ids)}") if c.id is None else c for c in turn.calls]
            turn = replace(turn, calls=calls)
        return turn

    def _error(self, fail):
        return web.json_response(self._side_type.error(fail), status=fail.status, headers=fail.headers)


async def _send(request, raw):
    if isinstance(raw.body, str | bytes):
        body = raw.body.encode() if isinstance(raw.body, str) else raw.body
        return web.Response(body=body, status=raw.status, headers=raw.headers)
    response = web.StreamResponse(status=raw.status, headers=raw.headers)
    await response.prepare(request)
    for chunk in raw.body:
        if chunk is None:
            request.transport.close()
        elif isinstance(chunk, bytes):
            await response.write(chunk)
        else:
            await asyncio.sleep(chunk)
    return response
