"""The examples in the release's manual run unchanged. The blocks of one page share their names."""

import subprocess
import sys

import pytest

from tests.released.support import stored
from tests.test_docs import RUNNER, blocks

PAGES = {name: text for name, text in stored("manual").items() if "```python\n" in text}


def cases():
    for name in PAGES:
        yield pytest.param(name, marks=[pytest.mark.model] if name == "README.md" else [])


@pytest.mark.parametrize("name", list(cases()))
def test_the_examples_run(name, tmp_path):
    page = tmp_path / name
    page.write_text(PAGES[name])
    command = [sys.executable, "-c", RUNNER, str(page)]
    done = subprocess.run(
        command, input="\0".join(blocks(page)), cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
