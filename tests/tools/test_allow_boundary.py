"""A folder as a boundary: every path is either allowed or denied."""

import pytest

from ferrule import allow


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "out").symlink_to(tmp_path)
    return tmp_path / "notes"


def verdicts(boundary, path):
    return boundary["allow"]({"path": path}, None), boundary["deny"]({"path": path}, None)


@pytest.mark.parametrize("path", ["a.md", "b/../a.md", "out/notes/a.md", ["a", "b/c"]])
def test_a_path_inside_is_allowed_and_not_denied(folder, path):
    assert verdicts(allow.confined_to(folder, "path", relative=True), path) == (True, False)


@pytest.mark.parametrize("path", ["../a", "/a", "~/a", "out/a", "../notes2/a", ".git/config", ["a", "../b"]])
def test_a_path_outside_is_denied(folder, path):
    assert verdicts(allow.confined_to(folder, "path", relative=True), path) == (False, True)


@pytest.mark.parametrize("path", [None, []])
def test_a_call_with_no_path_is_left_to_the_guard(folder, path):
    assert verdicts(allow.confined_to(folder, "path"), path) == (False, False)


def test_a_relative_path_is_also_read_from_the_working_directory(folder, monkeypatch):
    rule = allow.paths_outside(folder, "path")
    monkeypatch.chdir(folder.parent)
    assert rule({"path": "a.md"}, None)
    monkeypatch.chdir(folder)
    assert not rule({"path": "a.md"}, None)
