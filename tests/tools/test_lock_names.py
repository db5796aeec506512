import itertools
import os
import random
import time
import unicodedata
from pathlib import Path

import pytest

from ferrule import tool
from ferrule.testing import call
from tests.helpers import run_turn


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "work" / "sub").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path / "work"


def names(value, template="file:{path}", **others):
    made = tool.write(lambda path, name="": None, name="f", locks=[template])
    return set(made.lock_names({"path": value, **others}))


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize("name", ["notes.md", "Makefile", "café", "sub/a.txt"])
def test_all_spellings_of_a_path_conflict(folder, name, exists):
    if exists:
        Path(name).touch()
    os.symlink(name, "link")
    os.symlink(folder, folder.parent / "elsewhere")
    spellings = [
        *(name, f"./{name}", f"sub/../{name}", f".//{name}", f"{name}/", f"../work/{name}", f".\\{name}"),
        *(f"{folder}/{name}", f"/{folder}/{name}", f"~/work/{name}", "link", f"../elsewhere/{name}"),
        *(Path(name), folder / name, (folder / name).as_uri(), name.upper(), name.encode()),
        unicodedata.normalize("NFD", name),
    ]
    for one, other in itertools.combinations(spellings, 2):
        assert names(one) & names(other), (one, other)


def test_a_tool_may_resolve_paths_against_a_folder_of_its_own(folder):
    assert names("docs/a.md") & names("/srv/site/docs/a.md")


def test_processes_in_different_folders_agree(folder, monkeypatch):
    here = names("sub/a.md"), names("savings")
    monkeypatch.chdir("sub")
    assert names("a.md") & here[0]
    assert names("savings") == here[1] == {"file:savings"}


def test_a_path_may_be_put_together_by_the_template(folder):
    whole = names("sub/a.md")
    assert names("./sub/", "file:{path}/{name}", name="a.md") & whole
    assert names("a", "file:sub/{path}.md") & names(f"{folder}/sub/a.md")
    assert names("", "file:./sub/A.md") & whole
    assert names("./a.md", "file-{path}") & names("a.md", "file-{path}")


def test_different_values_do_not_conflict(folder):
    values = [
        *("savings", "main", 7, "8", "a@x.example", "b@x.example", "org/repo", "other/repo", "a.md", "b.md"),
        *("sub/a.md", "https://x.example/1", "https://y.example/1", f"{folder}/c.md", f"{folder}/d.md"),
    ]
    for one, other in itertools.combinations(values, 2):
        assert not names(one) & names(other), (one, other)


def test_any_string_gives_a_lock(folder):
    chance = random.Random(0)
    pieces = ["/", "..", ".", "~", "\0", "\\", "a", "é", ":", "file:///", "x" * 300, "a/" * 3000, " "]
    for _ in range(200):
        assert 1 <= len(names("".join(chance.choices(pieces, k=chance.randrange(6))))) < 40


def test_no_update_is_lost_between_two_spellings(folder):
    @tool.write(locks=["file:{path}"])
    def append(path: str, line: str):
        before = Path(path).read_text()
        time.sleep(0.05)
        Path(path).write_text(before + line)

    Path("notes.md").touch()
    run_turn([append], call("append", path="notes.md", line="1"), call("append", path="./notes.md", line="2"))
    assert Path("notes.md").read_text() == "12"
