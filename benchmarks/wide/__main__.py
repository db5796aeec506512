"""Times each part of ferrule at a usual size and at ten times that. The method is in docs/performance.md.

python -m benchmarks.wide --write
python -m benchmarks.wide --only guard journal --rounds 1
"""

import argparse
import json
import os
import subprocess
import sys
from statistics import median
from typing import NamedTuple

from benchmarks.figures import (
    ROOT,
    clean_environment,
    duration,
    machine,
    megabytes,
    table,
    verdict,
    write_section,
)

MOST_GROWTH = 13  # ten, with room for noise
LEAST_BYTES = 2e6  # less than this is the allocator's rounding
HELP_SECONDS = 0.15
PROTOCOLS = {
    "anthropic": "Messages",
    "openai": "Responses",
    "openai-chat": "Chat Completions",
    "gemini": "Gemini",
}
HEAD = [
    "Work",
    "Size",
    "CPU",
    "Clock",
    "Memory",
    "10x: CPU",
    "10x: clock",
    "10x: memory",
    "CPU grew",
    "Result",
]


class Item(NamedTuple):
    title: str
    size: int
    unit: str
    case: str  # a function of this package, which takes the size and then `arguments`
    arguments: tuple = ()


GROUPS = {
    "protocols": [
        Item(
            f"{title}, {'streamed' if stream else 'plain'}", 200, "steps", "protocols.steps", (prefix, stream)
        )
        for prefix, title in PROTOCOLS.items()
        for stream in (False, True)
    ],
    "sync": [
        Item("`run_sync`, async tools", 200, "steps", "protocols.steps_from_sync_code", (False,)),
        Item("`run_sync`, sync tools", 200, "steps", "protocols.steps_from_sync_code", (True,)),
    ],
    "argument": [
        Item(f"A streamed argument, {title}", 1, "MB", "protocols.large_argument", (prefix,))
        for prefix, title in PROTOCOLS.items()
    ],
    "calls": [
        Item("One turn of reads", 500, "calls", "protocols.calls_in_one_turn", ("read", [])),
        Item("One turn of writes", 500, "calls", "protocols.calls_in_one_turn", ("write", [])),
        Item(
            "One turn of writes, each with a lock",
            500,
            "calls",
            "protocols.calls_in_one_turn",
            ("write", ["{text}"]),
        ),
    ],
    "guard": [
        Item("The guard: a link and a mail after one text", 2, "MB", "parts.guard", (True,)),
        Item("The guard: the same after each 20 KB page", 2, "MB", "parts.guard", (False,)),
    ],
    "journal": [
        Item("The journal: writes with 2 KB results", 1000, "steps", "parts.journal"),
        Item("Reopening that conversation", 1000, "steps", "parts.reopen"),
    ],
    "tools": [
        Item("Building an agent from functions", 1000, "tools", "parts.build_tools", (False,)),
        Item("Building an agent from JSON", 1000, "tools", "parts.build_tools", (True,)),
    ],
    "mcp": [Item("MCP, one call a step", 200, "calls", "parts.mcp_calls")],
    "lint": [Item("`ferrule lint` on a Python file", 1000, "tools", "commands.lint")],
    "help": [Item(f"`ferrule --help`, in under {duration(HELP_SECONDS)}", 0, "", "commands.show_help")],
}


def measure(item: Item, size: int, rounds: int) -> dict[str, float]:
    command = [
        sys.executable,
        "-m",
        "benchmarks.wide.clock",
        json.dumps([item.case, [size, *item.arguments]]),
    ]
    samples = [
        json.loads(subprocess.check_output(command, cwd=ROOT, env=clean_environment())) for _ in range(rounds)
    ]
    return {figure: median(sample[figure] for sample in samples) for figure in samples[0]}


def line(item: Item, rounds: int) -> list[str]:
    print(item.title, file=sys.stderr)
    usual = measure(item, item.size, rounds)
    if not item.size:
        return [item.title, "", *_cells(usual), "", "", "", "", verdict(usual["wall"] < HELP_SECONDS)]
    large = measure(item, 10 * item.size, rounds)
    growth = large["cpu"] / usual["cpu"]
    met = max(growth, large["added"] / max(usual["added"], LEAST_BYTES)) <= MOST_GROWTH
    size = f"{item.size:,} {item.unit}"
    return [item.title, size, *_cells(usual), *_cells(large), f"{growth:.1f}x", verdict(met)]


def _cells(cost: dict[str, float]) -> list[str]:
    added = f" (+{cost['added'] / 1e6:.0f})" if cost["added"] < cost["peak"] else ""
    return [duration(cost["cpu"]), duration(cost["wall"]), megabytes(cost["peak"]) + added]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.wide", description=__doc__.partition("\n")[0])
    parser.add_argument("--only", nargs="+", choices=GROUPS, metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--write", action="store_true", help="put the results in docs/performance.md")
    given, load = parser.parse_args(), os.getloadavg()[0]
    if given.write and given.only:
        parser.error("--write needs every figure, so it cannot go with --only")
    if given.rounds < 1:
        parser.error("--rounds must be at least 1")
    text = table(HEAD, [line(item, given.rounds) for group in given.only or GROUPS for item in GROUPS[group]])
    print(text)
    if given.write:
        from importlib.metadata import version  # late, as it would add to every measured peak

        used = ", ".join(f"{name} {version(name)}" for name in ("ferrule", "aiohttp", "pydantic", "mcp"))
        write_section("wide", f"{text}\n\nRounds: {given.rounds}. With {used}.\nMeasured on: {machine(load)}")


if __name__ == "__main__":
    main()
