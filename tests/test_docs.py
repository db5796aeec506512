"""Every Python block in the docs runs. The blocks of one page share their names."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUNNER = """
import ast, asyncio, inspect, sys

async def main():
    for block in sys.stdin.read().split("\\0"):
        result = eval(compile(block, sys.argv[1], "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), globals())
        if inspect.isawaitable(result):
            await result

asyncio.run(main())
"""


def blocks(page):
    """Padded, so that a traceback gives the page's own line numbers."""
    text = page.read_text()
    found = re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return ["\n" * text.count("\n", 0, match.start(1)) + match[1] for match in found]


def cases():
    for page in filter(blocks, PAGES):
        asks_the_model = page.name == "README.md"
        yield pytest.param(page, id=page.name, marks=[pytest.mark.model] * asks_the_model)


@pytest.mark.parametrize("page", list(cases()))
def test_the_examples_run(page, tmp_path):
    command = [sys.executable, "-c", RUNNER, str(page)]
    done = subprocess.run(
        command, input="\0".join(blocks(page)), cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
