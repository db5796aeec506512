"""How often lint's findings on real definitions are right.

    python -m benchmarks.lint_precision          # counts, and the share that the labels call right
    python -m benchmarks.lint_precision --show   # new samples, with each finding's definition, to label

The definitions are BFCL's live sets and three MCP reference servers (filesystem, everything and time).
The labels in lint_labels.jsonl are model-labelled. Each names the sample that it was drawn for, since a
new draw changes with any change to the findings.
"""

import json
import os
import random
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.bfcl import data_folder
from ferrule.mcp import connect_sync
from ferrule.quality import lint
from ferrule.quality.definitions import read_definitions

SEED = 4127
PER_RULE = 5
LABELS = Path(__file__).with_name("lint_labels.jsonl")
_BINS = [Path(__file__).parent.parent / ".tools/mcp/node_modules/.bin", Path(sys.executable).parent]

Row = dict[str, Any]


def findings() -> list[Row]:
    """Each distinct finding once, with the definition that it is about."""
    files = sorted(data_folder().glob("BFCL_v4_live_*.json"))
    given = {(each.place, each.body["name"]): each.given for file in files for each in read_definitions(file)}
    with tempfile.TemporaryDirectory() as folder, connect_sync(_servers(folder)) as tools:
        given |= {("MCP", tool.name): asdict(tool.definition) | {"effect": tool.effect} for tool in tools}
        found = [*lint(files, config=False).findings, *lint(tools, config=False).findings]
    rows: dict[tuple[Any, ...], Row] = {}
    for each in found:
        row = asdict(each) | {"place": Path(each.place).name, "definition": given[each.place, each.tool]}
        rows.setdefault((each.tool, each.code, each.parameter), row)
    return list(rows.values())


def _servers(folder: str) -> Row:
    servers = {}
    for name, arguments in (("filesystem", [folder]), ("everything", []), ("time", [])):
        command = shutil.which(
            f"mcp-server-{name}", path=os.pathsep.join([*map(str, _BINS), *os.get_exec_path()])
        )
        if command is None:
            sys.exit(f"mcp-server-{name} is not installed")
        servers[name] = {"command": command, "args": arguments}
    return {"mcpServers": servers}


def draw_samples(rows: list[Row]) -> dict[str, list[Row]]:
    """A random 100, and some of each rule, since a few common rules would hide a rare one that is wrong."""
    chance = random.Random(SEED)
    samples: dict[str, list[Row]] = {"random": chance.sample(rows, 100), "per rule": []}
    for code in sorted({row["code"] for row in rows}):
        of_this_rule = [row for row in rows if row["code"] == code]
        samples["per rule"] += chance.sample(of_this_rule, min(PER_RULE, len(of_this_rule)))
    return samples


def key(row: Row) -> tuple[Any, ...]:
    """What identifies a finding, and its label."""
    return row["place"], row["tool"], row["code"], row["parameter"]


def count_verdicts(rows: list[Row], labels: list[Row]) -> dict[str, Counter[str]]:
    """The labels of each sample, as "right", "wrong", or "gone" where lint no longer has that finding."""
    found = set(map(key, rows))
    verdicts: dict[str, Counter[str]] = defaultdict(Counter)
    for label in labels:
        if key(label) not in found:
            verdict = "gone"
        elif label["right"]:
            verdict = "right"
        else:
            verdict = "wrong"
        verdicts[label["sample"]][verdict] += 1
    return verdicts


def main() -> None:
    """Print the figures, or with --show new samples."""
    rows = findings()
    if "--show" in sys.argv:
        for name, sample in draw_samples(rows).items():
            for row in sample:
                print(json.dumps({"sample": name} | row))
        return
    print(f"{len(rows)} findings:", dict(Counter(row["code"] for row in rows).most_common()))
    labels = [json.loads(line) for line in LABELS.read_text().splitlines()]
    for name, count in count_verdicts(rows, labels).items():
        print(f"{name}: {count['right']} right, {count['wrong']} wrong, {count['gone']} no longer found")


if __name__ == "__main__":
    main()
