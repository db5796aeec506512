"""The import check of `make check`, on small made-up trees."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts" / "check_imports.py"
BASE = """
_LIMIT = 3
class Base:
    _size: int = 0
    def __init__(self):
        self._state = self.__own = 1
    def _step(self): ...
"""


@pytest.fixture
def check(tmp_path):
    def check(files):
        for name, text in files.items():
            path = tmp_path / "app" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return subprocess.run([sys.executable, SCRIPT, "app"], cwd=tmp_path, capture_output=True, text=True)

    return check


@pytest.mark.parametrize(
    "closing",
    [
        "import app.p.a",
        "from app.p import a",
        "from app.p.a import thing",
        "from . import a",
        "from ..p.a import thing",
        "if TYPE_CHECKING:\n    from app.p.a import thing",
        "def later():\n    from app.p.a import thing",
        "importlib.import_module('app.p.a')",
    ],
)
def test_a_circle_is_printed_in_the_order_of_its_imports(check, closing):
    done = check({"p/a.py": "import app.p.b", "p/b.py": "import app.p.c", "p/c.py": closing})
    assert done.returncode == 1 and "app.p.a -> app.p.b -> app.p.c -> app.p.a" in done.stdout


def test_each_circle_is_printed_and_an_init_file_can_be_in_one(check):
    files = {"a.py": "import app.b", "b.py": "import app.a"}
    done = check(files | {"p/__init__.py": "from app.p.c import x", "p/c.py": "from app.p import y"})
    assert "app.a -> app.b -> app.a" in done.stdout and "app.p -> app.p.c -> app.p" in done.stdout


def test_a_sibling_taken_from_the_package_makes_no_circle(check):
    done = check({"p/__init__.py": "from app.p import a, b", "p/a.py": "from app.p import b", "p/b.py": ""})
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("from app.low.base import _LIMIT", "_LIMIT"),
        ("from ..low.base import _LIMIT as LIMIT", "_LIMIT"),
        ("from app.low._hidden import thing", "_hidden"),
        ("from json import _default_encoder", "_default_encoder"),
        ("from app.low import base\n_LIMIT = base._LIMIT", "_LIMIT"),
        ("import app.low.base\n_LIMIT = app.low.base._LIMIT", "_LIMIT"),
        ("def f(thing): return thing._state", "_state"),
        ("def f(thing): thing._state = 2", "_state"),
        ("def f(thing): return getattr(thing, '_state')", "_state"),
        ("class A:\n    def f(self): return self.inner._state", "_state"),
        ("from threading import Thread\nclass A(Thread):\n    def f(self): self._target()", "_target"),
        ("from app.low.base import Base\nclass A(Base):\n    def _step(self): ...", "_step"),
        ("from app.low import base\nclass A(base.Base[int]):\n    _size = 1", "_size"),
        ("from app.low import Base\nclass A(Base):\n    def f(self): self._state = 2", "_state"),
        ("from app.low import Base\nclass A(Base): ...\nclass B(A):\n    def _step(self): ...", "_step"),
        ("from app.low import Base\n_step = 1\nclass A(Base):\n    def f(self): super()._step()", "_step"),
    ],
)
def test_another_packages_private_name_is_refused(check, code, name):
    done = check({"low/__init__.py": "from .base import Base", "low/base.py": BASE, "high/user.py": code})
    assert done.returncode == 1 and done.stdout.startswith("app/high/user.py:") and name in done.stdout


def test_a_packages_own_private_names_and_pythons_public_ones_pass(check):
    inside = """
from app.low.base import _LIMIT, Base
class A(Base):
    def _step(self, other): return self._state + other._size
"""
    outside = """
from __future__ import annotations
from app.low.base import Base
class B(Base):
    def __init__(self, row):
        self._mine = self.__own = row._asdict(), row.__class__
"""
    done = check({"low/base.py": BASE, "low/deep/user.py": inside, "high/user.py": outside})
    assert done.returncode == 0, done.stdout


def test_a_wrong_folder_does_not_pass(check):
    assert check({}).returncode == 2
