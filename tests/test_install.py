"""The package as users get it: outside the checkout, in an environment of its own."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.mocks import MockProvider, Use

pytestmark = pytest.mark.install
ROOT = Path(__file__).parents[1]
QUESTION = "Is it going to rain in Austin, and is flight AA123 on time?"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(requirement, folder):
    run(sys.executable, "-m", "venv", folder / "env")
    run(folder / "env/bin/pip", "install", "--constraint", ROOT / "requirements-dev.txt", requirement)
    shutil.copy(ROOT / "examples/travel.py", folder)
    return [folder / "env/bin/ferrule", "run", "--journal", "runs.db", "--json", "-t", "travel.py", QUESTION]


def test_a_wheel_without_extras_is_small_and_works(tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    command = install(next(tmp_path.glob("*.whl")), tmp_path)
    packages = {each["name"] for each in json.loads(run(tmp_path / "env/bin/pip", "list", "--format=json"))}
    assert len(packages - {"pip", "setuptools"}) <= 30
    script = [Use("get_current_weather", {"location": "Austin"}), lambda seen: seen.results[0].text]
    with MockProvider("openai-chat", script) as mock:
        report = json.loads(
            run(*command, "-m", mock.name, cwd=tmp_path, env=os.environ | {"OPENAI_BASE_URL": mock.url})
        )
    assert "rain" in report["output"]
    run(command[0], "show", report["id"], "--journal", "runs.db", "--html", "run.html", cwd=tmp_path)
    assert "get_current_weather" in (tmp_path / "run.html").read_text()
    without_engine = subprocess.run([*command, "-m", "local"], cwd=tmp_path, capture_output=True, text=True)
    assert without_engine.returncode == 1 and "[local]" in without_engine.stderr


def test_a_git_url_with_the_local_extra_runs_the_demo(tmp_path):
    url = ROOT.as_uri().replace("file://", "file://localhost")  # older pips refuse a URL with no host
    command = install(f"ferrule[local] @ git+{url}", tmp_path)
    report = json.loads(run(*command, "-m", "local", cwd=tmp_path))
    assert {call["name"] for call in report["calls"]} == {"get_current_weather", "get_flight_status"}
    assert "rain" in report["output"].lower() and "on time" in report["output"].lower()
