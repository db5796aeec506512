"""A URL or a connection string of another kind is never taken for a file, and never repeated."""

import os
import random
import string
import subprocess
import sys
from pathlib import Path

import pytest

from ferrule import Journal
from ferrule.journal.sqlite.paths import journal_path
from ferrule.quality.reports import write_conversation_sync
from tests.helpers import scripted

ADDRESSES = [
    "mysql://app:hunter2@host/db",
    "mysql+pymysql://app:hunter2@host:3306/db?ssl=true",
    "postgresql:/app:hunter2@host/db",
    ' "redis://:hunter2@host" ',
    "sqlite:///runs.db",
    "sqlite::memory:",
    "file:runs.db?mode=rwc",
    "s3://bucket/runs.db",
    "/srv/data/mysql://app:hunter2@host/db",
    "jdbc:oracle:thin:app/hunter2@host:1521:db",
    "app/hunter2@host:1521/service",
    "app:hunter2@tcp(host:3306)/db",
    "app:hunter2/x@host/db",
    "host=/var/run/postgresql dbname=db",
    "dbname=db",
    "host=h user=app password=hunter2",
    "Driver={ODBC Driver 18};Server=h;Pwd=hunter2",
    "Data Source=runs.db",
    "localhost:5432/db",
]
PATHS = [
    "runs.db",
    r"C:\data\runs.db",
    "C:/data/runs.db",
    "c://data/runs.db",
    r"D:\users\ana@example.com\runs.db",
    "C:runs.db",
    r"\\?\C:\data\runs.db",
    "ana@example.com/runs.db",
    "user=ana/day=3/runs.db",
    "runs-2026-01-02T10:30:00.db",
    "/data/10:30@night/runs.db",
    "~/my runs.db",
    "passwords/runs.db",
]


@pytest.mark.parametrize("kind", [str, Path])
@pytest.mark.parametrize("address", ADDRESSES)
def test_an_address_is_refused(address, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for use in (
        Journal,
        lambda journal: scripted([], journal=journal),
        lambda journal: write_conversation_sync(journal, "t", "page.html"),
    ):
        with pytest.raises(ValueError, match="not another URL") as caught:
            use(kind(address))
        assert "hunter2" not in str(caught.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("path", PATHS)
def test_a_path_stays_a_path(path):
    assert journal_path(path) == os.path.realpath(os.path.expanduser(path))


def test_any_scheme_and_password_are_refused():
    chance = random.Random(19)
    for _ in range(500):
        scheme = "".join(chance.choices(string.ascii_letters, k=chance.randint(2, 9)))
        password = "".join(chance.choices(string.printable, k=chance.randint(0, 12)))
        with pytest.raises(ValueError, match="not another URL"):
            journal_path(chance.choice([str, Path])(f"{scheme}://app:{password}@host/db"))


@pytest.mark.parametrize(
    ("command", "variables"),
    [
        (["run", "hello", "--journal", ADDRESSES[0]], {}),
        (["runs"], {"FERRULE_JOURNAL": "host=h password=hunter2"}),
    ],
)
def test_the_command_line_refuses_an_address(command, variables, tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "ferrule", *command],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and "SQLite" in done.stderr
    assert "hunter2" not in done.stdout + done.stderr and not list(tmp_path.iterdir())
