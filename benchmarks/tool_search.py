"""How often ToolIndex finds the right tool in BFCL's pooled catalogue, and how fast.

python -m benchmarks.tool_search recall [--embeddings] [--variants] [--part tuning]
python -m benchmarks.tool_search speed [--embeddings]
"""

import argparse
import gc
import os
import random
import statistics
import tempfile
import time
from collections.abc import Collection
from typing import Any, NamedTuple

from benchmarks import bfcl
from ferrule import Tool, ToolIndex

CATEGORIES = ("simple_python", "multiple", "live_simple", "live_multiple")
_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


class Request(NamedTuple):
    category: str
    text: str
    right: Collection[Tool]


def catalogue(variants: bool = False) -> tuple[list[Tool], list[Request]]:
    """The tools and the requests. BFCL gives some names several descriptions.

    Only the first is kept, unless `variants` keeps them all; any tool of the right name is then right.
    """
    named: dict[str, dict[str, Tool]] = {}
    requests = []
    for category in CATEGORIES:
        for case in bfcl.cases(category):
            for function in case["function"]:
                known = named.setdefault(function["name"], {})
                if not known or (variants and function["description"] not in known):
                    definition = function | {"parameters": _json_schema(function["parameters"])}
                    known[function["description"]] = Tool.from_json(definition, dict, effect="read")
            text = "\n".join(turn["content"] for turn in case["question"][0] if turn["role"] == "user")
            [name] = case["ground_truth"][0]
            requests.append(Request(category, text, named[name].values()))
    return [each for known in named.values() for each in known.values()], requests


def _json_schema(node: dict[str, Any]) -> dict[str, Any]:
    """BFCL writes types as Python does."""
    schema = {key: value for key, value in node.items() if key != "type"}
    if node.get("type", "any") != "any":
        schema["type"] = _TYPES.get(node["type"], node["type"])
    if "items" in node:
        schema["items"] = _json_schema(node["items"])
    if "properties" in node:
        schema["properties"] = {name: _json_schema(each) for name, each in node["properties"].items()}
    return schema


def split(requests: list[Request]) -> dict[str, list[Request]]:
    shuffled = random.Random(0).sample(requests, len(requests))
    fifth = len(requests) // 5
    return {"tuning": shuffled[:fifth], "held-out": shuffled[fifth:]}


def recall(embeddings: bool, part: str, variants: bool) -> None:
    tools, requests = catalogue(variants)
    index = ToolIndex(tools, embeddings=embeddings)
    results = [(request, index.search(request.text, 20)) for request in split(requests)[part]]
    print(f"{len(tools)} tools, {part} requests")
    for category in (*CATEGORIES, "all"):
        chosen = [
            (request.right, found) for request, found in results if category in (request.category, "all")
        ]
        shares = (
            f"top {k}: {statistics.mean(any(t in right for t in found[:k]) for right, found in chosen):.1%}"
            for k in (1, 5, 10, 20)
        )
        print(f"{category:14}{len(chosen):5}", *shares, sep="   ")


def speed(embeddings: bool) -> None:
    tools, requests = catalogue()
    queries = [request.text for request in split(requests)["held-out"]]
    for size in [len(tools)] if embeddings else [len(tools), 10_000]:
        # Copies keep each word as common as it was, so the lists to be read grow with the catalogue.
        copies = (tools[at % len(tools)] for at in range(len(tools), size))
        many = tools + [each.replace(name=f"{each.name[:56]}_{at}") for at, each in enumerate(copies)]
        with tempfile.TemporaryDirectory() as os.environ["FERRULE_CACHE_DIR"]:
            for label in ("first search", "first search, vectors cached")[: 1 + embeddings]:
                index = ToolIndex(many, embeddings=embeddings)
                print(f"{size} tools, {label}: {_milliseconds(index, queries[0]):.0f} ms")
        gc.collect()  # or one search would pay for a sweep of all that was just built
        times = [_milliseconds(index, query) for query in queries]
        cuts = statistics.quantiles(times, n=100)
        print(f"  later: median {cuts[49]:.2f} ms, 99th percentile {cuts[98]:.2f}, worst {max(times):.2f}")
        print(f"  a query of 1 MB: {_milliseconds(index, (' '.join(queries) * 10)[:1_000_000]):.2f} ms")


def _milliseconds(index: ToolIndex, query: str) -> float:
    """Processor time, of all threads, which other work on the machine disturbs less than the clock's."""
    start = time.process_time()
    index.search(query)
    return (time.process_time() - start) * 1000


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=("recall", "speed"))
    parser.add_argument("--embeddings", action="store_true")
    parser.add_argument("--variants", action="store_true")
    parser.add_argument("--part", choices=("tuning", "held-out"), default="held-out")
    given = parser.parse_args()
    if given.measure == "recall":
        recall(given.embeddings, given.part, given.variants)
    else:
        speed(given.embeddings)
