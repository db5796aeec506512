"""Reads `[tool.ferrule.lint]` from pyproject.toml."""

import os
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ferrule.providers.services import SERVICES
from ferrule.quality.files import read_text
from ferrule.quality.linter.findings import CODES
from ferrule.tools.validation import nearest


@dataclass(frozen=True)
class LintSettings:
    """A project's settings. The keys of `per_tool` are patterns of tools' names, such as "github__*"."""

    ignore: list[str] = field(default_factory=list)
    per_tool: Mapping[str, list[str]] = field(default_factory=dict)
    providers: list[str] = field(default_factory=list)

    def ignored_for(self, name: str) -> set[str]:
        """The codes of the rules that are off for the tool of this name."""
        ignored = set(self.ignore)
        for pattern, codes in self.per_tool.items():
            if fnmatchcase(name, pattern):
                ignored.update(codes)
        return ignored


def nearest_pyproject() -> Path | None:
    """The first pyproject.toml in or above the current folder."""
    files = (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    return next((file for file in files if file.is_file()), None)


def read_settings(path: str | os.PathLike[str]) -> LintSettings:
    """Read a TOML file. Raises ValueError, with the file's name, for an unknown key, code or provider."""
    text = read_text(path)
    try:
        table: Any = tomllib.loads(text)
        for key in ("tool", "ferrule", "lint"):
            table = _table(table.get(key, {}), key)
        checked_names(list(table), ("ignore", "per-tool", "providers"), "[tool.ferrule.lint]")
        per_tool = _table(table.get("per-tool", {}), "per-tool")
        return LintSettings(
            ignore=checked_names(table.get("ignore", []), CODES, "ignore"),
            per_tool={
                name: checked_names(codes, CODES, f"per-tool.{name}") for name, codes in per_tool.items()
            },
            providers=checked_names(table.get("providers", []), SERVICES, "providers"),
        )
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None


def checked_names(names: Any, choices: Collection[str], where: str) -> list[str]:
    """The names as a list. Raises ValueError for one that is no choice, as it would quietly do nothing."""
    if not isinstance(names, list | tuple | set | frozenset) or not all(isinstance(n, str) for n in names):
        raise ValueError(f"{where} must be a list of names, not {names!r:.80}")
    for name in names:
        if name not in choices:
            near = nearest(name, choices, 1)
            hint = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(choices)}"
            raise ValueError(f"{where} has no {name!r}; {hint}")
    return list(names)


def _table(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{name} must be a table, not {value!r:.80}")
    return value
