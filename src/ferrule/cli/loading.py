"""Finds the tools that `-t` names."""

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from ferrule.cli.options import wrong_use
from ferrule.secrets import mask
from ferrule.tools.tool import Tool
from ferrule.tools.toolbox import Toolbox


@dataclass
class Loaded:
    tools: list[Tool] = field(default_factory=list)
    deps: Any = None  # a module's `deps`, for its tools' Context


@contextmanager
def open_tools(
    sources: list[str] | None,
    mcp_config: Path | str | None = None,
    *,
    definitions: bool = False,
    require_all: bool = True,
) -> Iterator[Loaded]:
    """The tools of Python files and modules, and of MCP servers, which stay connected meanwhile.

    A command that runs no tool may also take JSON and YAML files of `definitions`.
    """
    loaded = Loaded()
    with wrong_use(option="--tools"):
        for source in sources or ():
            if not is_definitions_file(source):
                _load_python(source, loaded)
            elif definitions:
                from ferrule.quality.definitions import read_tools

                loaded.tools += read_tools(source)
            else:
                raise ValueError(
                    f"{source} holds definitions, with no code to run: only lint, eval and schema take "
                    "those. Give each a handler in a Python file, with Tool.from_json"
                )
    with ExitStack() as servers:
        with wrong_use(TypeError):
            if mcp_config:
                from ferrule.mcp import connect_sync

                loaded.tools += servers.enter_context(connect_sync(mcp_config, require_all=require_all))
            loaded.tools = list(Toolbox(loaded.tools).own.values())
        yield loaded


def is_definitions_file(source: str) -> bool:
    return source.lower().endswith((".json", ".jsonl", ".ndjson", ".yaml", ".yml"))


def load_named(source: str, option: str) -> Any:
    """What FILE.py:NAME or MODULE:NAME stands for."""
    place, _, name = source.rpartition(":")
    with wrong_use(option=option):
        if not (place and name.isidentifier()):
            raise ValueError(f"{source} is not FILE.py:NAME or MODULE:NAME")
        return _names_in(place, name)[name]


def _names_in(place: str, wanted: str) -> dict[str, Any]:
    names = vars(_import(place))
    if wanted and wanted not in names:
        raise ValueError(f"{place} has no {wanted!r}")
    return names


def _load_python(source: str, loaded: Loaded) -> None:
    place, colon, name = source.rpartition(":")
    if not (colon and name.isidentifier()):
        place, name = source, ""
    names = _names_in(place, name)
    values = [names[name]] if name else [value for key, value in names.items() if not key.startswith("_")]
    found = [tool for value in values for tool in _tools_in(value)]
    if not found:
        raise ValueError(f"{source} holds no tools; declare some with @tool.read, .write or .irreversible")
    loaded.tools += found
    if (deps := names.get("deps")) is not None:
        if loaded.deps is not None and loaded.deps is not deps:
            raise ValueError(
                f"{place} has a second `deps`, but all tools share one; import it from one place"
            )
        loaded.deps = deps


def _tools_in(value: Any) -> list[Tool]:
    return [
        item for item in (value if isinstance(value, list | tuple) else [value]) if isinstance(item, Tool)
    ]


def _import(place: str) -> ModuleType:
    is_file = place.endswith(".py") or os.sep in place
    path = Path(place).resolve()
    if is_file and not (path.is_file() and path.suffix == ".py"):
        raise ValueError(f"there is no Python file {place}")
    sys.path.insert(0, str(path.parent) if is_file else os.getcwd())  # as `python FILE` and `python -m` do
    try:
        with redirect_stdout(sys.stderr):  # stdout is for the answer
            return _import_file(path) if is_file else importlib.import_module(place)
    except (Exception, SystemExit) as error:
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        raise ValueError(
            f"cannot import {place}{where}: {type(error).__name__}: {mask(str(error))}"
        ) from None


def _import_file(path: Path) -> ModuleType:
    name = path.stem.replace(".", "_")
    while (taken := sys.modules.get(name)) and getattr(taken, "__file__", None) != str(path):
        name += "_"
    if taken:
        return taken
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
