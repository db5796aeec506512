import json
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from enum import Enum
from pathlib import Path
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typing_extensions import TypedDict

from ferrule import tool
from ferrule.quality import lint
from ferrule.testing import call
from tests.helpers import scripted

EXAMPLES = sorted(
    path for path in (Path(__file__).parents[2] / "examples").glob("*.py") if "\n@tool." in path.read_text()
)
BARE = {"name": "get_room"}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ferrule(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "ferrule", *map(str, arguments)], capture_output=True, text=True
    )


def codes(tools, **options):
    return [finding.code for finding in lint(tools, **options).findings]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_are_clean_also_as_json(example):
    done = ferrule("lint", "-t", example)
    assert done.returncode == 0, done.stdout + done.stderr
    Path("tools.json").write_text(printed := ferrule("schema", "-t", example).stdout)
    assert ferrule("schema", "-t", "tools.json").stdout == printed


def test_a_broken_definition_does_not_hide_the_rest():
    Path("tools.yaml").write_text("- name: get_a\n  parameters: {type: text}\n- name: get_room\n- 7\n")
    done = ferrule("lint", "-t", "tools.yaml", "--json", "--ignore", "vague-name,no-when")
    report = json.loads(done.stdout)
    assert done.returncode == 1
    assert [(each["place"], each["code"]) for each in report["findings"]] == [
        ("tools.yaml:1", "invalid-definition"),
        ("tools.yaml:1", "no-description"),
        ("tools.yaml:3", "no-description"),
        ("tools.yaml:1", "invalid-definition"),
    ]
    assert report["costs"] == [{"tool": "get_room", "tokens": report["tokens"]}]


def test_a_definition_cannot_act_on_the_terminal():
    Path("tools.json").write_text(json.dumps({"name": "a\x1b[2J\nNo findings\u202e\ud800"}))
    done = ferrule("lint", "-t", "tools.json")
    assert r"a\x1b[2J\nNo findings\u202e\ud800" in done.stdout
    assert all(line.isprintable() for line in done.stdout.split("\n"))


def test_definitions_cannot_be_run_and_a_wrong_file_is_a_usage_error():
    Path("tools.json").write_text('{"name": "a",}')
    for arguments, cause in (
        (["run", "hello", "--journal", "runs.db"], "no code to run"),
        (["lint"], "line 1"),
    ):
        done = ferrule(*arguments, "-t", "tools.json")
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_lists_on_separate_lines_are_not_offered_together():
    rows = [{"function": [BARE | {"description": text}]} for text in ("One.", "Two.", "One.")]
    Path("cases.json").write_text("\n".join(map(json.dumps, rows)))
    assert len(lint("cases.json").costs) == 2
    assert "duplicate-name" not in codes("cases.json")


def test_rules_are_switched_off_by_settings_above_the_current_folder(monkeypatch):
    Path("pyproject.toml").write_text(
        '[tool.ferrule.lint]\nignore = ["vague-name"]\nper-tool = {"get_*" = ["no-description"]}', "utf-8-sig"
    )
    Path("inner").mkdir()
    monkeypatch.chdir("inner")
    assert [(each.tool, each.code) for each in lint([BARE, {"name": "helper"}]).findings] == [
        ("helper", "no-description")
    ]
    assert codes(BARE, config=False) == ["no-description"]


def test_rules_are_switched_off_on_the_tool():
    @tool.read  # ferrule: ignore[no-description]
    def get_room(
        number: int,
    ):  # ferrule: ignore[untyped-result, no-when]
        pass  # ferrule: ignore[undescribed-parameter]

    assert codes(get_room) == ["undescribed-parameter"]
    assert codes(BARE | {"x-ferrule-ignore": ["no-description"]}) == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('ignore = ["no_when"]', "did you mean 'no-when'"),
        ('ignore = "no-when"', "must be a list"),
        ("ignores = []", "did you mean 'ignore'"),
        ("per-tool = []", "must be a table"),
        ('providers = ["gemeni"]', "did you mean 'gemini'"),
        ("ignore = [", "document"),
    ],
)
def test_a_wrong_setting_is_refused(text, cause):
    Path("pyproject.toml").write_text(f"[tool.ferrule.lint]\n{text}")
    with pytest.raises(ValueError, match=rf"pyproject\.toml: .*{cause}"):
        lint(BARE)


KEYS = [
    "type",
    "properties",
    "items",
    "required",
    "default",
    "enum",
    "anyOf",
    "allOf",
    "$ref",
    "description",
    "additionalProperties",
    "a",
]
LEAVES = st.sampled_from(
    [None, True, False, 1, "object", "array", "string", "#", "#/properties/a", "a", "1 to 5"]
)
SCHEMAS = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(SCHEMAS, SCHEMAS)
def test_any_schema_gives_a_report(parameter, result):
    definition = BARE | {
        "parameters": {"properties": {"a": parameter}},
        "outputSchema": result,
        "strict": True,
    }
    assert "no-description" in codes(definition, config=False, providers=["openai", "ollama"])


class Sky(Enum):
    CLEAR = "clear"


@dataclass
class Reading:
    sky: Sky
    day: date
    note: str


class Count(TypedDict):
    rooms: int


READING = Reading(Sky.CLEAR, date(2027, 1, 2), "calm")


@pytest.mark.parametrize(
    ("hint", "value", "options"),
    [
        (str, "words", {}),
        (str, "words", {"trusted": True}),
        (list[float] | None, [1.5], {}),
        (Literal["up"], "up", {}),
        (Count, {"rooms": 1}, {}),
        (dict[str, int], {"rooms": 1}, {}),
        (Reading, READING, {}),
        (list[Reading], [READING], {"fields": ["sky", "day"]}),
    ],
)
@pytest.mark.parametrize(
    ("declare", "parameter", "own"),
    [
        (tool.write, "note", {}),
        (tool.write, "note", {"allow": True}),
        (tool.write, "note", {"targets": ["note"]}),
        (tool.irreversible, "note", {}),
        (tool.irreversible, "note", {"approval": False}),
        (tool.read, "note", {}),
        (tool.read, "url", {}),
        (tool.read, "note", {"targets": ["note"]}),
    ],
)
def test_the_forecast_of_approvals_agrees_with_a_run(hint, value, options, declare, parameter, own):
    def first() -> hint:
        return value

    second = {"note": lambda note: None, "url": lambda url: None}[parameter]
    tools = [tool.read(first, **options), declare(second, name="second", **own)]
    report = lint(tools)
    asks = {approval.tool: approval.asks for approval in report.approvals}.get("second")
    run = scripted(tools, call("first"), call("second", **{parameter: "elsewhere"})).run_sync("go")
    assert bool(run.pending) == (asks == "always" or (asks == "outside" and "first" in report.outside))
