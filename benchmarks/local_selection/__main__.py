"""Runs `ferrule eval` on 200 BFCL cases that played no part in guiding the embedded model.

`set_aside.json` numbers the cases that did, and those with the same question. Arguments go to the command.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks import bfcl
from ferrule.cli import main


def write_unseen(folder: Path) -> list[str]:
    paths = []
    for category, numbers in json.loads(Path(__file__).with_name("set_aside.json").read_bytes()).items():
        aside = {f"{category}_{number}" for number in numbers.split()}
        path = folder / f"{category}.jsonl"
        path.write_text(
            "\n".join(json.dumps(case) for case in bfcl.cases(category) if case["id"] not in aside)
        )
        paths.append(str(path))
    return paths


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.argv[1:1] = ["eval", "-m", "local", "--sample", "50", "--seed", "7", *write_unseen(Path(scratch))]
        main()
