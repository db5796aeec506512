"""`allow.commands`, checked against real shells that can reach only stub programs."""

import random
import shutil
import subprocess

import pytest

from ferrule import allow
from ferrule.shell.words import command_words

RULE = allow.commands(
    *["pytest", "python -m pytest", "git status", "git diff", "git log", "git grep", "git branch", "go test"],
    *["ls", "grep", "find", "rg", "sort", "sed", "awk", "uniq", "env", "printf", "make test"],
)


def allows(command, **others):
    return RULE({"command": command, **others}, None)


@pytest.mark.parametrize(
    "command",
    [
        "pytest",
        "  pytest -xq tests/test_a.py::test_b[1] -k 'a or b' -rp --co -p no:cacheprovider\n",
        "python -m pytest -m slow --tb=short",
        "git  status --short",
        "git diff HEAD~1 HEAD^ stash@{0} -- src/*.py",
        "git log --oneline --pretty=format:%h -n5",
        "git grep -c total",
        "go test -v ./...",
        "ls -la *.py résumé a\\ b",
        "grep 'a|b; $(c) `d` > e' x",
        'grep -o "a && \\$b != c$" x',
        "find . -name '*.py' -o -executable",
        "rg --pretty -n total",
        "sort -rn -to a",
        "sed -n '10,20p' a.py",
        "awk -F, '{print $1}' a.csv",
        "uniq -c a",
        "env",
        ["git", "status", "-s"],
        ("grep", "a|b", "x"),
    ],
)
def test_a_plain_command_is_allowed(command):
    assert allows(command)


@pytest.mark.parametrize(
    "command",
    [
        *[
            "",
            "git",
            "git push",
            "git statusx",
            "pytest-evil",
            "./pytest",
            "/tmp/ls",
            "PYTEST",
            "l?",
            "'git status'",
        ],
        *["ls; x", "ls && x", "ls || x", "ls | x", "ls & x", "ls\nx", "ls\rx", "ls \\\nx", "ls # x", "(ls)"],
        *[
            "ls $(x)",
            "ls `x`",
            'ls "$(x)"',
            'ls "`x`"',
            'ls "\\\\$(x)"',
            "ls <(x)",
            "ls > a",
            "ls < a",
            "ls 2>&1",
        ],
        *[
            "ls $A",
            'ls "${A}"',
            "ls $'\\x41'",
            "A=1 ls",
            "ls {a,b}",
            "ls ~",
            "ls 'a",
            'ls "a',
            "ls \\'; x \\'",
        ],
        *["ｌｓ", "ls\u00a0a", "ls ；x", "ls \u202ea", "ls a\0", "pytеst"],
        *[
            "find . -exec x {} +",
            "find . -delete",
            "find . -de'le'te",
            "find . -fprint a",
            "find *",
            "find . -delet?",
        ],
        *[
            "git diff --output=a",
            "git log --outp a",
            "git diff --ext-diff",
            "git -c a=b status",
            "git grep -nOx",
        ],
        *[
            "git branch -D main",
            "rg --pre x a",
            "rg --pre=x a",
            "sort -o a",
            "sort -roa",
            "sort --compress=x",
        ],
        *[
            "pytest -p x",
            "pytest -qpx",
            "pytest --basetemp=src",
            "pytest @a",
            "python -m pytest --junitxml a",
        ],
        *[
            "sed -i s/a/b/ c",
            "sed 'e x' a",
            "sed 's/a/b/w c' d",
            "sed -n 1p -e 'w b' a",
            "uniq a b",
            "uniq a*",
        ],
        *["awk 'BEGIN{system(1)}'", "env x", "printf -v 'a[$(x)]' 1", "make test SHELL=x", "go test -exec=x"],
        *[[], ["ls; x"], ["git status"], ["ls", "&&", "x"], ["find", "-delete"], ["ls", 1], None, 1],
    ],
)
def test_anything_more_is_not_allowed(command):
    assert not allows(command)


def test_a_risky_option_passes_where_the_developer_wrote_it():
    assert allow.commands("ruff check --fix")({"cmd": "ruff check --fix src"}, None)
    assert not allow.commands("ruff check")({"cmd": "ruff check --fix src"}, None)


def test_the_words_of_an_allowed_command_do_not_hide_its_program():
    rule = allow.commands("find .", "python -u", "uv run pytest")
    for command in ["find . -name a", "python -u a.py", "uv run pytest -x"]:
        assert rule({"cmd": command}, None)
    for command in ["find . -delete", "python -u -c x", "uv run pytest -p x"]:
        assert not rule({"cmd": command}, None)


def test_all_of_git_still_leaves_out_its_settings():
    rule = allow.commands("git")
    assert rule({"cmd": "git --no-pager log"}, None)
    for command in ["git -c core.pager=x log", "git -C /tmp status", "git config alias.a b"]:
        assert not rule({"cmd": command}, None)


@pytest.mark.parametrize(
    "other",
    [
        *[{"env": {"PATH": "."}}, {"cwd": "/tmp"}, {"shell": "python"}, {"stdin": "x"}, {"args": ["-o"]}],
        *[{"sudo": True}, {"sandbox": False}, {"user": 0}, {"cmd": "x"}, {"timeout": "1; x"}],
    ],
)
def test_other_parameters_smuggle_nothing(other):
    assert not allows("ls", **other)


def test_empty_harmless_and_ignored_parameters_pass():
    assert allows("ls", env={}, cwd=".", stdin=None, shell=False, timeout_ms=30, description="List; look")
    assert allow.commands("ls", ignore=["cwd"])({"command": "ls", "cwd": "src"}, None)


def test_the_command_is_found_or_named():
    assert RULE({"line": "ls", "timeout": 5, "cwd": None}, None)
    assert not RULE({"line": "ls", "then": "ls"}, None)
    assert not RULE({"line": None, "stdin": "ls"}, None)
    assert allow.commands("ls", parameter="line")({"line": "ls", "command": ""}, None)


@pytest.mark.parametrize("commands", [(), ("",), ("ls; x",), ("A=1 ls",), (["ls", "pytest"],)])
def test_a_mistaken_rule_is_refused_at_once(commands):
    with pytest.raises(TypeError):
        allow.commands(*commands)


PIECES = [
    *" ;&|\n\t<>()$`#!~{},=*?[]\\'\"^@",
    "evil",
    "$(evil)",
    "`evil`",
    "$A",
    "${A}",
    "a",
    "é",
    "-x",
    "@{0}",
]


def generated(rng):
    parts = []
    for _ in range(rng.randint(1, 4)):
        quote = rng.choice(["", "'", '"', '"'])
        parts.append(
            rng.choice(["", " "]) + quote + "".join(rng.choices(PIECES, k=rng.randint(0, 4))) + quote
        )
    return rng.choice(["good ", "good ", "good", "go'o'd ", ""]) + "".join(parts)


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_real_shell_runs_exactly_what_was_allowed(shell, tmp_path):
    program = shutil.which(shell)
    if program is None:
        pytest.skip(f"{shell} is not installed")
    stubs, work, log = tmp_path / "bin", tmp_path / "work", tmp_path / "log"
    stubs.mkdir()
    work.mkdir()
    for name in ("good", "evil"):
        (stubs / name).write_text(f"#!/bin/sh\nprintf '%s\\0' {name} \"$@\" >> '{log}'\n")
        (stubs / name).chmod(0o755)
    rule = allow.commands("good")
    rng = random.Random(shell)
    lines = sorted(line for line in {generated(rng) for _ in range(2500)} if rule({"command": line}, None))
    assert len(lines) > 300
    for line in lines:
        log.write_text("")
        environment = {"PATH": str(stubs), "A": "expanded", "HOME": str(tmp_path)}
        done = subprocess.run(
            [program, "-c", line], cwd=work, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
        assert (done.returncode, done.stdout, done.stderr) == (0, b"", b""), line
        assert log.read_text().split("\0")[:-1] == [word.text for word in command_words(line)], line
        assert not list(work.iterdir()), line
