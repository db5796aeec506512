"""Times ferrule's programs at several sizes, to show whether a call costs more in a longer one.

    python -m benchmarks.programs.cpu.growth [--calls 100 1000 5000] [--rounds 3] [--only WORD ...]

A program makes its calls and then one that is held. The first figure is the CPU up to that pause, and the
second that of going on from it: reading the journal afresh, if there is one, and replaying every call. Both
are divided by the number of calls, after the cost of a program with two calls is taken off.
"""

import argparse
import asyncio
import gc
import os
import tempfile
from itertools import product
from pathlib import Path
from statistics import median

from benchmarks.figures import duration, machine, table
from benchmarks.programs.cpu import clock, work
from ferrule import Agent, ProgramLimits, tool
from ferrule.testing import ScriptedModel, call

# What a program does with its orders, and how many calls each order takes.
_PROGRAMS = {
    "sequential reads": ("for n in ids:\n    await get_order(order_id=n)", 1),
    "gathered reads": ("await asyncio.gather(*[get_order(order_id=n) for n in ids])", 1),
    "sequential reads and writes": ("for n in ids:\n    await settle(n)", 2),
    "gathered reads and writes": ("await asyncio.gather(*[settle(n) for n in ids])", 2),
}
_FRAME = """\
import asyncio
async def settle(n: int):
    order = await get_order(order_id=n)
    await refund(order_id=order["id"])
ids = await list_orders()
{body}
await close_day()"""
_PLAN = [{"tool": "refund", "times": "each", "arguments": {"order_id": [{"from": "list_orders.any"}]}}]
_SMALLEST = 2


async def time_a_program(kind: str, calls: int, journal: Path | None, guard: bool) -> tuple[float, float]:
    """The CPU of the run up to its pause, and of the replay."""
    body, calls_for_each = _PROGRAMS[kind]
    ids, refunded = list(range(10_000, 10_000 + calls // calls_for_each)), []

    @tool.read(trusted=True)
    async def list_orders() -> list[int]:
        """List the orders."""
        return ids

    @tool.write(targets=["order_id"])
    async def refund(order_id: int) -> str:
        """Refund one order."""
        refunded.append(order_id)
        return "refunded"

    @tool.irreversible(allow=True)
    async def close_day() -> str:
        """Close the day's books."""
        return "closed"

    model = ScriptedModel([call("run_code", code=_FRAME.format(body=body)), "Done."], plan=_PLAN)
    tools = [list_orders, tool.read(work.function_for("async")), refund, close_day]
    agent = Agent(model, tools, programs=ProgramLimits(calls=calls + 2), guard=guard, journal=journal)
    gc.collect()
    start = clock.now()
    run = await agent.run("Refund each order.")
    live = sum(clock.now().since(start))
    if [each.name for each in run.pending] != ["close_day"]:
        raise RuntimeError(f"the run should pause at its last call: {str(run)[:2000]}")
    start = clock.now()
    conversation = agent.conversation(run.conversation.id) if journal else run.conversation
    run = await conversation.resume(approve=[run.pending[0].id])
    replay = sum(clock.now().since(start))
    writes = ids if "writes" in kind else []
    was_planned = bool(model.plan_requests)
    if run.calls[0].result != "closed" or refunded != writes or was_planned != bool(guard and writes):
        raise RuntimeError(f"the program went wrong: {str(run)[:2000]}")
    return live, replay


async def row(kind: str, on_disk: bool, guard: bool, sizes: list[int], rounds: int) -> list[str]:
    samples: dict[int, list[tuple[float, float]]] = {calls: [] for calls in (_SMALLEST, *sizes)}
    with tempfile.TemporaryDirectory() as folder:
        journal = Path(folder) / "runs.db" if on_disk else None
        await time_a_program(kind, _SMALLEST, journal, guard)  # for late imports, the file and a worker
        for _, calls in product(range(rounds), samples):
            samples[calls].append(await time_a_program(kind, calls, journal, guard))
    cells = []
    for phase in (0, 1):
        fixed, *wholes = (median(sample[phase] for sample in each) for each in samples.values())
        for calls, whole in zip(sizes, wholes, strict=True):
            cells.append(duration((whole - fixed) / (calls - _SMALLEST)))
    return cells


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--calls", type=int, nargs="+", default=[100, 1_000, 5_000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=[], help="the rows whose titles have all of these")
    options, load = parser.parse_args(), os.getloadavg()[0]
    sizes = sorted(set(options.calls))
    if options.rounds < 1 or sizes[0] <= _SMALLEST:
        parser.error(f"it takes at least 1 round, and more than {_SMALLEST} calls")
    rows = []
    for kind, on_disk, guard in product(_PROGRAMS, (False, True), (False, True)):
        title = f"{kind}, {'SQLite' if on_disk else 'memory'}, guard {'on' if guard else 'off'}"
        if (guard or "writes" in kind) and all(word in title for word in options.only):
            rows.append([title, *await row(kind, on_disk, guard, sizes, options.rounds)])
    head = ["CPU for each call", *(f"{phase} {calls:,}" for phase in ("Run", "Replay") for calls in sizes)]
    print(table(head, rows), f"Measured on: {machine(load)}", sep="\n")


if __name__ == "__main__":
    asyncio.run(main())
