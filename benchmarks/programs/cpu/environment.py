"""The peer's virtual environment, made on first use from the versions in `pins.txt`."""

import subprocess
import sys
from pathlib import Path

from benchmarks.figures import ROOT

_FOLDER = ROOT / ".tools" / "programs" / "pydantic_ai"
_PINS = Path(__file__).with_name("pins.txt")


def peer_python() -> Path:
    python, stamp = _FOLDER / "bin" / "python", _FOLDER / "installed.txt"
    wanted = sys.version + _PINS.read_text()
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing Pydantic AI into {_FOLDER.relative_to(ROOT)}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", "--without-pip", _FOLDER], check=True)
        install = ["install", "--quiet", "--disable-pip-version-check", "--requirement", _PINS]
        subprocess.run([sys.executable, "-m", "pip", "--python", python, *install], check=True)
        stamp.write_text(wanted)
    return python
