"""Times the journal at two sizes: a long run, reopening it, and many runs at once. Every step is a write."""

import asyncio
import tempfile
import time
from contextlib import contextmanager

from ferrule import Agent, tool
from ferrule.testing import Reply, call


@tool.write
async def store(number: int) -> int:
    return number


class Counting:
    """ScriptedModel copies each request, which would be most of a long run's time."""

    name, context_window = "counting", 200_000

    def __init__(self, steps):
        self.steps = steps

    async def respond(self, request, on_text=None):
        step = len(request.messages) // 2
        return Reply(calls=(call("store", number=step),)) if step < self.steps else Reply("done")


@contextmanager
def timed(label):
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    print(f"{label:32} {time.perf_counter() - wall:7.3f} s, CPU {time.process_time() - cpu:7.3f} s")


async def main(folder):
    for size in (100, 1000):
        long = Agent(Counting(size), [store], journal=f"{folder}/long-{size}.db", max_steps=size + 1)
        with timed(f"a run of {size} steps"):
            run = await long.run("go")
        assert len(run.calls) == size
        with timed("reopening it"):
            long.conversation(run.conversation.id)
        short = Agent(Counting(3), [store], journal=f"{folder}/many-{size}.db")
        with timed(f"{size} runs of 3 steps at once"):
            await asyncio.gather(*(short.run("go") for _ in range(size)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
