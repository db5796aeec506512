"""The data of the Berkeley Function Calling Leaderboard, v4 (Apache-2.0), from its `bfcl-eval` wheel."""

import json
import subprocess
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

VERSION = "2026.3.23"
_CACHE = Path(__file__).resolve().parent.parent / ".bfcl_cache"


def data_folder() -> Path:
    """The wheel's `data` folder, fetched on first use. The package is neither installed nor run."""
    target = _CACHE / VERSION
    if not target.is_dir():
        _CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_CACHE) as scratch:
            download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", scratch]
            subprocess.run([sys.executable, "-m", "pip", *download, f"bfcl-eval=={VERSION}"], check=True)
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                wheel.extractall(scratch, [n for n in wheel.namelist() if n.startswith("bfcl_eval/data/")])
            with suppress(OSError):  # another process got there first
                Path(scratch, "bfcl_eval", "data").rename(target)
    return target


def cases(category: str) -> list[dict[str, Any]]:
    """A category's cases (`id`, `question`, `function`), with `ground_truth` where it has answers."""
    name = f"BFCL_v4_{category}.json"
    found = _lines(data_folder() / name)
    answers = data_folder() / "possible_answer" / name
    if not answers.is_file():
        return found
    return [answer | case for case, answer in zip(found, _lines(answers), strict=True)]


def _lines(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in file if line.strip()]


if __name__ == "__main__":
    print(data_folder())
