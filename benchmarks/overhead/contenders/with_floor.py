"""The least that the work takes: no framework, and no retries, limits or handling of errors."""

import asyncio

import aiohttp
from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from benchmarks.overhead.work import MODEL, SYSTEM


class Contender:
    def __init__(self, url, functions):
        self.url = f"{url}/chat/completions"
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), headers={"content-type": "application/json"}
        )
        # The adapter of a function validates JSON arguments and calls it with them.
        self.adapters = {function.__name__: TypeAdapter(function) for function in functions}
        tools = [self._definition(function) for function in functions]
        opening = {"model": MODEL, "tools": tools, "messages": [{"role": "system", "content": SYSTEM}]}
        self.head = to_json(opening).removesuffix(b"]}")

    def _definition(self, function):
        name = function.__name__
        schema = self.adapters[name].json_schema()
        definition = {"name": name, "description": function.__doc__, "parameters": schema}
        return {"type": "function", "function": definition}

    async def run(self, prompt):
        parts = self._opening(prompt)
        while True:
            async with self.session.post(self.url, data=b"".join([*parts, b"]}"])) as response:
                response.raise_for_status()
                message = from_json(await response.read())["choices"][0]["message"]
            if not message.get("tool_calls"):
                return message["content"]
            results = await asyncio.gather(*map(self._call, message["tool_calls"]))
            parts += [b",", to_json([message, *results])[1:-1]]

    async def _call(self, call):
        function = call["function"]
        text = await self.adapters[function["name"]].validate_json(function["arguments"])
        return {"role": "tool", "tool_call_id": call["id"], "content": text}

    async def stream(self, prompt, show):
        body, rest = b"".join([*self._opening(prompt), b'],"stream":true}']), b""
        async with self.session.post(self.url, data=body) as response:
            async for chunk in response.content.iter_any():
                *events, rest = (rest + chunk).split(b"\n\n")
                for event in events:
                    if event != b"data: [DONE]":
                        for choice in from_json(event[6:])["choices"]:
                            show(choice["delta"].get("content"))

    def _opening(self, prompt):
        return [self.head, b",", to_json({"role": "user", "content": prompt})]

    async def close(self):
        await self.session.close()
