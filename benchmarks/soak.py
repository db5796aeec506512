"""Serves many runs from one process with the journal on, and watches its memory, threads and sockets.

    python -m benchmarks.soak [RUNS] [AT_ONCE]

Linux only. Each run is two requests to a mock in another process, with a sync read and a locked write.
"""

import asyncio
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from aiohttp import web

from ferrule import Agent, Context, tool
from ferrule.providers import HttpModel


@tool.read
def get_price(item: int) -> int:
    return item % 7


@tool.write(locks=["till:{till}"])
async def ring_up(ctx: Context[list[int]], till: int) -> None:
    before = ctx.deps[till]
    await asyncio.sleep(0)
    ctx.deps[till] = before + 1


def serve(ports, latency):
    async def answer(request):
        last = (await request.json())["messages"][-1]
        await asyncio.sleep(latency.value)
        message = {"content": "done"}
        if last["role"] == "user":
            item = int(last["content"])
            wanted = {"get_price": f'{{"item": {item}}}', "ring_up": f'{{"till": {item % 50}}}'}
            message = {
                "tool_calls": [{"id": n, "function": {"name": n, "arguments": a}} for n, a in wanted.items()]
            }
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})

    async def main():
        app = web.Application()
        app.router.add_post("/v1/chat/completions", answer)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
        ports.put(runner.addresses[0][1])
        await asyncio.Event().wait()

    asyncio.run(main())


@contextmanager
def mock_model():
    spawn = multiprocessing.get_context("spawn")
    ports, latency = spawn.Queue(), spawn.Value("d", 0)
    server = spawn.Process(target=serve, args=(ports, latency), daemon=True)
    server.start()
    try:
        yield HttpModel("openai-chat:mock", base_url=f"http://127.0.0.1:{ports.get(timeout=60)}/v1"), latency
    finally:
        server.kill()


def footprint():
    megabytes = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6
    return (
        f"{megabytes:.1f} MB, {threading.active_count()} threads, {len(os.listdir('/proc/self/fd'))} handles"
    )


async def soak(agent, latency, runs, at_once):
    tills = [0] * 50

    async def one(number):
        run = await agent.run(str(number), deps=tills)
        assert run.output == "done" and not any(call.is_error for call in run.calls), run

    began = time.monotonic()
    for number in range(1, runs + 1):
        await one(number)
        if number % max(1, runs // 10) == 0:
            print(f"{number} in a row: {footprint()}")
    print(f"{runs / (time.monotonic() - began):.0f} runs a second, one at a time")
    latency.value, began = 0.05, time.monotonic()
    await asyncio.gather(*map(one, range(at_once)))
    print(f"{at_once} at once, 50 ms a request: {time.monotonic() - began:.1f} s, {footprint()}")
    assert sum(tills) == runs + at_once, "an update was lost"
    assert [each.status for each in agent.journal.conversations()] == ["done"] * (runs + at_once)


def main(runs=10_000, at_once=1_000):
    with mock_model() as (model, latency), tempfile.TemporaryDirectory() as folder:
        agent = Agent(model, [get_price, ring_up], journal=Path(folder, "runs.db"))
        asyncio.run(soak(agent, latency, runs, at_once))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
