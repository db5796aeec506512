"""A scripted Chat Completions server on loopback. It answers 400 to a client that skips or spoils any work.

It prints its port, and serves until its standard input closes.
"""

import asyncio
import json
import re
import sys
from collections import Counter

from aiohttp import web
from pydantic_core import from_json, to_json

from benchmarks.overhead.work import MODEL, Script, tool_name

_FENCE = re.compile(r"<(data-\w+)>\n(.*)\n</\1>", re.DOTALL)  # ferrule's mark on outside text
_BUILT_IN = "read_result"  # which ferrule offers besides
_HEAD = {"id": "chatcmpl-1", "created": 1, "model": MODEL}


class WrongRequestError(Exception):
    pass


class Offers:
    """Reads each list of tools once. Or 128 tools would mean a longer wait, which costs any client CPU."""

    def __init__(self) -> None:
        self._encoded, self._count = b"[]", 0

    def split(self, raw: bytes) -> tuple[int, dict]:
        """The number of tools that a request offers, and the rest of it."""
        start = raw.index(b"[", raw.index(b'"tools":'))
        if not raw.startswith(self._encoded, start):
            text = raw[start:].decode()
            tools, end = json.JSONDecoder().raw_decode(text)
            self._encoded, self._count = text[:end].encode(), _count_tools(tools)
        body = from_json(b"%b[]%b" % (raw[:start], raw[start + len(self._encoded) :]))
        if body["tools"]:
            raise WrongRequestError("its tools are not where they belong")
        return self._count, body


def _count_tools(tools: list[dict]) -> int:
    offered = {each["function"]["name"]: each["function"]["parameters"] for each in tools}
    offered.pop(_BUILT_IN, None)
    if offered.keys() != set(map(tool_name, range(len(offered)))):
        raise WrongRequestError("a tool is missing or unknown")
    if any(schema["properties"].keys() != {"city", "days", "unit"} for schema in offered.values()):
        raise WrongRequestError("a tool lacks its parameters")
    return len(offered)


def check(tools: int, body: dict) -> tuple[Script, int]:
    """The request's script and step, if it offers every tool and holds the whole, right history."""
    prompt, *history = (each for each in body["messages"] if each["role"] not in ("system", "developer"))
    script = Script(*from_json(prompt["content"]))
    if tools != script.tools:
        raise WrongRequestError(f"{tools} tools are offered in place of the {script.tools} expected")
    size = 1 + script.calls
    for step, start in enumerate(range(0, len(history), size)):
        _check_turn(script, step, *history[start : start + size])
    return script, len(history) // size


def _check_turn(script: Script, step: int, reply: dict, *results: dict) -> None:
    expected = {
        _call_id(step, index): script.result(name, **arguments)
        for index, (name, arguments) in enumerate(script.turn(step))
    }
    if [call["id"] for call in reply["tool_calls"]] != list(expected):
        raise WrongRequestError(f"the calls of step {step} are not in the history")
    given = {result["tool_call_id"]: _unfenced(result["content"]) for result in results}
    if given != expected:
        raise WrongRequestError(f"wrong tool result in step {step}: {str(given)[:300]}")


def _unfenced(text: str) -> str:
    return fenced[2] if (fenced := _FENCE.fullmatch(text)) else text


def _call_id(step: int, index: int) -> str:
    return f"call_{step}_{index}"


def _whole(script: Script, step: int, usage: dict) -> dict:
    message, reason = {"role": "assistant", "content": "".join(script.answer())}, "stop"
    if step < script.steps - 1:
        calls = [
            {
                "id": _call_id(step, index),
                "type": "function",
                "function": {"name": name, "arguments": to_json(arguments).decode()},
            }
            for index, (name, arguments) in enumerate(script.turn(step))
        ]
        message, reason = {"role": "assistant", "content": None, "tool_calls": calls}, "tool_calls"
    choice = {"index": 0, "message": message, "finish_reason": reason}
    return _HEAD | {"object": "chat.completion", "choices": [choice], "usage": usage}


def _events(script: Script, usage: dict) -> list[bytes]:
    """Only answers are streamed."""
    deltas = [{"role": "assistant", "content": ""}, *({"content": word} for word in script.answer()), {}]
    head = _HEAD | {"object": "chat.completion.chunk"}
    events = [
        head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None if delta else "stop"}]}
        for delta in deltas
    ]
    events.append(head | {"choices": [], "usage": usage})
    return [b"data: %b\n\n" % data for data in (*map(to_json, events), b"[DONE]")]


async def _stream(request: web.BaseRequest, events: list[bytes], pace: float) -> web.StreamResponse:
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    if pace:
        for event in events:
            await asyncio.sleep(pace)
            await response.write(event)
    else:
        # Still one HTTP chunk for each event, but in one write, so that no client waits for the server.
        request.transport.write(b"".join(b"%x\r\n%b\r\n" % (len(event), event) for event in events))
    return response


class Server:
    def __init__(self) -> None:
        self._tally: Counter[str] = Counter()
        self._offers = Offers()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path == "/tally":
            tally, self._tally = self._tally, Counter()
            return web.json_response(tally)
        raw = await request.content.read()
        try:
            tools, body = self._offers.split(raw)
            script, step = check(tools, body)
        except (WrongRequestError, LookupError, TypeError, ValueError) as error:
            self._tally["refused"] += 1
            return web.json_response({"error": {"message": repr(error)}}, status=400)
        self._tally["answered"] += 1
        if script.latency:
            await asyncio.sleep(script.latency)
        tokens = len(raw) // 4
        usage = {"prompt_tokens": tokens, "completion_tokens": 20, "total_tokens": tokens + 20}
        if body.get("stream"):
            return await _stream(request, _events(script, usage), script.pace)
        return web.Response(body=to_json(_whole(script, step, usage)), content_type="application/json")


async def main() -> None:
    server = web.Server(Server().handle, handler_cancellation=True, access_log=None)
    runner = web.ServerRunner(server, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.to_thread(sys.stdin.read)
    await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main())
