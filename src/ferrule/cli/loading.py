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

from ferrule.cli.options import as_usage_error
from ferrule.secrets import mask
from ferrule.tools.tool import Tool
from ferrule.tools.toolbox import Toolbox


@dataclass
class LoadedTools:
    """The tools of all sources, and the `deps` that they share."""

    tools: list[Tool] = field(default_factory=list)
    deps: Any = None  # a module's `deps`, for its tools' Context


@contextmanager
def open_tools(
    sources: list[str] | None,
    mcp_config: Path | str | None = None,
    *,
    definitions: bool = False,
    require_all: bool = True,
) -> Iterator[LoadedTools]:
    """The tools of Python files and modules, and of MCP servers, which stay connected meanwhile.

    A command that runs no tool may also take JSON and YAML files of `definitions`.
    """
    loaded = LoadedTools()
    with as_usage_error(option="--tools"):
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
        with as_usage_error(TypeError):
            if mcp_config:
                from ferrule.mcp import connect_sync

                loaded.tools += servers.enter_context(connect_sync(mcp_config, require_all=require_all))
            loaded.tools = list(Toolbox(loaded.tools).own.values())
        yield loaded


def is_definitions_file(source: str) -> bool:
    """Whether a `-t` value names a JSON or YAML file, as opposed to Python code."""
    return source.lower().endswith((".json", ".jsonl", ".ndjson", ".yaml", ".yml"))


def load_named(source: str, option: str) -> Any:
    """The object that FILE.py:NAME or MODULE:NAME names. A failure is a usage error of `option`."""
    place, _, name = source.rpartition(":")
    with as_usage_error(option=option):
        if not (place and name.isidentifier()):
            raise ValueError(f"{source} is not FILE.py:NAME or MODULE:NAME")
        return _names_in(place, name)[name]


def _names_in(place: str, wanted: str) -> dict[str, Any]:
    """Import a file or module, and return its names. `wanted` must be among them, unless it is empty."""
    names = vars(_import(place))
    if wanted and wanted not in names:
        raise ValueError(f"{place} has no {wanted!r}")
    return names


def _load_python(source: str, loaded: LoadedTools) -> None:
    """Add the tools and the `deps` of FILE.py or MODULE, or only those of its `:NAME`."""
    place, colon, name = source.rpartition(":")
    if not (colon and name.isidentifier()):
        place, name = source, ""
    names = _names_in(place, name)
    public_values = [value for key, value in names.items() if not key.startswith("_")]
    values = [names[name]] if name else public_values
    found = [tool for value in values for tool in _tools_in(value)]
    if not found:
        raise ValueError(f"{source} holds no tools; declare some with @tool.read, .write or .irreversible")
    loaded.tools += found
    deps = names.get("deps")
    if deps is not None:
        if loaded.deps is not None and loaded.deps is not deps:
            raise ValueError(
                f"{place} has a second `deps`, but all tools share one; import it from one place"
            )
        loaded.deps = deps


def _tools_in(value: Any) -> list[Tool]:
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if isinstance(item, Tool)]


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
        frames = traceback.extract_tb(error.__traceback__)
        top_level = [frame for frame in frames if frame.name == "<module>"]
        where = f" ({top_level[-1].filename}, line {top_level[-1].lineno})" if top_level else ""
        raise ValueError(
            f"cannot import {place}{where}: {type(error).__name__}: {mask(str(error))}"
        ) from None


def _import_file(path: Path) -> ModuleType:
    """Import a file once, under its own name. Underscores are added if another module has that name."""
    name = path.stem.replace(".", "_")
    while existing := sys.modules.get(name):
        if getattr(existing, "__file__", None) == str(path):
            return existing
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    spec.loader.exec_module(module)
    return module
