"""One virtual environment for each contender, made on first use from the versions in `pins/`."""

import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

from benchmarks.figures import ROOT

PEERS = {
    "pydantic_ai": "Pydantic AI",
    "openai_agents": "OpenAI Agents",
    "langchain": "LangChain",
    "agno": "Agno",
}
TITLES = {"ferrule": "ferrule", **PEERS, "floor": "Floor"}
_NAMED_PACKAGES = {
    "ferrule": ["ferrule", "aiohttp", "pydantic"],
    "pydantic_ai": ["pydantic-ai-slim", "openai"],
    "openai_agents": ["openai-agents", "openai"],
    "langchain": ["langchain", "langchain-openai", "langgraph", "openai"],
    "agno": ["agno", "openai"],
}
_HOME = ROOT / ".tools" / "overhead"


def python_for(contender: str) -> Path:
    name = "ferrule" if contender == "floor" else contender
    folder, pins = _HOME / name, Path(__file__).parent / "pins" / f"{name}.txt"
    return pinned_python(TITLES[name], folder, pins, is_this_checkout=name == "ferrule")


def pinned_python(title: str, folder: Path, pins: Path, is_this_checkout: bool = False) -> Path:
    """The Python of the environment in `folder`, which is made anew whenever `pins` have changed."""
    python, stamp = folder / "bin" / "python", folder / "installed.txt"
    wanted, sources = sys.version + pins.read_text(), ["--requirement", pins]
    if is_this_checkout:  # with no extras
        wanted += (ROOT / "pyproject.toml").read_text()
        sources = ["--constraint", pins, "--editable", ROOT]
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing {title} into {folder.relative_to(ROOT)}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", "--without-pip", folder], check=True)
        install = ["install", "--quiet", "--disable-pip-version-check", *sources]
        subprocess.run([sys.executable, "-m", "pip", "--python", python, *install], check=True)
        stamp.write_text(wanted)
    return python


def versions(contender: str) -> tuple[str, int]:
    """The main packages that are installed for a contender, and the number of all."""
    path = [str(folder) for folder in (_HOME / contender).glob("lib/*/site-packages")]
    installed = {each.name: each.version for each in distributions(path=path)}
    return ", ".join(f"{name} {installed[name]}" for name in _NAMED_PACKAGES[contender]), len(installed)
