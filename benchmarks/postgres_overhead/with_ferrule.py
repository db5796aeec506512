"""An `Agent` with its defaults, and so with validation, the guard's mark and a lease."""

import asyncio
import json

from benchmarks.postgres_overhead.work import ANSWER, PROMPT, next_call, read_page_async
from ferrule import Agent, Journal, tool
from ferrule.extend import Call, Reply, Result


class _Model:
    name = "stand-in"
    context_window = 1_000_000

    def __init__(self, steps):
        self._steps = steps

    async def respond(self, request, on_text=None):
        messages = request.messages
        call = next_call(self._steps, len(messages), lambda: messages[-1].results[0].text)
        return (
            Reply(calls=(Call(call.id, "read_page", json.dumps(call.arguments)),)) if call else Reply(ANSWER)
        )


class Contender:
    def __init__(self, url, steps):
        self._journal = Journal(url)
        tools = [tool.read(read_page_async, name="read_page")]
        self._agent = Agent(_Model(steps), tools, journal=self._journal, max_steps=steps + 2)
        self._runner = asyncio.Runner()

    def run(self, name):
        return self._runner.run(self._agent.conversation(name).run(PROMPT)).output

    def stored_results(self, name):
        return [record.text for _, record in self._journal.read(name) if isinstance(record, Result)]
