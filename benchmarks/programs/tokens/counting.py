"""Runs one form of the job against a mock of Chat Completions, and counts what went each way."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import count
from typing import NamedTuple

from benchmarks.programs.tokens.forms import Script, answer
from benchmarks.programs.tokens.job import Job
from ferrule import Agent
from tests.mocks import MockProvider, Seen

_FENCE = re.compile(r"^<data-\w+>\n|\n</data-\w+>$")  # around outside text
_CONTEXT_TOKENS = 1_000_000  # so that no form is pruned, and pays for a summary


class Tokens(NamedTuple):
    requests: int
    bodies: int  # of the whole JSON, with its ids and escapes
    parts: Counter  # of only the text in that, by its kind
    distinct: int  # of that text, if nothing counted when it is sent again

    @property
    def text(self) -> int:
        return self.parts.total()


class _Provider(MockProvider):
    def __init__(self, script: Script, plan: list[dict]):
        super().__init__("openai-chat", self._respond, thinking=False)
        self.replies: list[bytes] = []
        self._turns = script
        self._plan = plan
        self._ids = count(1)
        self._asked: list[str] = []

    def _respond(self, seen: Seen):
        if seen.choice == "none":
            return json.dumps({"plan": self._plan}, separators=(",", ":"))
        results = {result.id: _FENCE.sub("", result.text) for result in seen.results}
        turn = self._turns.send([results[id] for id in self._asked] or None)
        if isinstance(turn, str):
            return turn
        self._asked = [f"call_{next(self._ids)}" for _ in turn]
        return [replace(use, id=id) for use, id in zip(turn, self._asked, strict=True)]

    async def _handle(self, request):
        response = await super()._handle(request)
        self.replies.append(response.body)
        return response


def measure(job: Job, script: Script, programs: bool, tokens_in: Callable[[str], int]) -> Tokens:
    """Raises RuntimeError unless the job was done right, with no question to a person."""
    with _Provider(script, job.plan()) as provider:
        limits = {"max_steps": len(job.orders) + 3, "context_tokens": _CONTEXT_TOKENS}
        run = Agent(provider.model(), job.tools(), programs=programs, **limits).run_sync(job.prompt)
    if run.text != answer(len(job.late)) or job.refunded != job.late or provider.refusals:
        raise RuntimeError(f"the job went wrong: {run.status}, {run.reason or run.text}, {provider.refusals}")
    pieces = [piece for request in provider.requests for piece in _in_request(request)]
    for reply in provider.replies:
        pieces.extend(_in_message(json.loads(reply)["choices"][0]["message"]))
    size, parts = cache(tokens_in), Counter()
    for kind, _, text in pieces:
        parts[kind] += size(text)
    bodies = sum(tokens_in(body.decode()) for body in (*provider.bodies, *provider.replies))
    return Tokens(len(provider.bodies), bodies, parts, sum(size(text) for *_, text in set(pieces)))


class _Piece(NamedTuple):
    kind: str
    call_id: str
    text: str


def _in_request(request: dict) -> Iterator[_Piece]:
    for each in request["tools"]:
        function = each["function"]
        schema = json.dumps(function["parameters"], separators=(",", ":"))
        kind = "run_code" if function["name"] == "run_code" else "definitions"
        yield _Piece(kind, "", f"{function['name']}\n{function['description']}\n{schema}")
    for number, message in enumerate(request["messages"]):
        is_planner = message["role"] == "user" and number > 1
        for piece in _in_message(message):
            yield piece._replace(kind="plan question") if is_planner else piece


def _in_message(message: dict) -> Iterator[_Piece]:
    if content := message["content"]:
        text = content if isinstance(content, str) else "".join(part["text"] for part in content)
        kind = "results" if message["role"] == "tool" else "words"
        yield _Piece(kind, message.get("tool_call_id", ""), text)
    for call in message.get("tool_calls", ()):
        yield _Piece("calls", call["id"], call["function"]["name"] + call["function"]["arguments"])
