"""The peer's virtual environment, made on first use from the versions in `pins.txt`."""

from pathlib import Path

from benchmarks.figures import ROOT
from benchmarks.overhead.environments import pinned_python

_FOLDER = ROOT / ".tools" / "programs" / "pydantic_ai"
_PINS = Path(__file__).with_name("pins.txt")


def peer_python() -> Path:
    return pinned_python("Pydantic AI", _FOLDER, _PINS)
