"""Checks that no files import each other in a circle, and that no package uses another's private names.

    python scripts/check_imports.py src/ferrule

The source is parsed, never run. Every import counts, also one under TYPE_CHECKING or inside a function.

A package is a folder or file directly under the root, such as `ferrule.core` with all that is in it.
Other libraries are packages too. Without types, the owner of `thing._name` is unknown, so it passes if
the package that reads it defines a `_name` somewhere. A library's source is not read, so a subclass that
only overrides a private name of a library's class is not found.
"""

import argparse
import ast
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

# Python documents these as public: the methods of named tuples, and `os._exit`.
PUBLIC_DESPITE_UNDERSCORE = {"_asdict", "_field_defaults", "_fields", "_make", "_replace", "_exit"}
ATTRIBUTE_FUNCTIONS = {"getattr", "hasattr", "setattr", "delattr"}
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class Import:
    """One imported name. `from a.b import c as d` has the target "a.b.c" and the alias "d"."""

    target: str
    line: int
    alias: str = ""


class Module:
    """One parsed file."""

    def __init__(self, path: Path, root: Path) -> None:
        parts = [root.resolve().name, *path.relative_to(root).with_suffix("").parts]
        self.path = path
        self.name = ".".join(parts).removesuffix(".__init__")
        self.package = package_of(self.name)
        self.tree = ast.parse(path.read_bytes(), path)
        self._folder = ".".join(parts[:-1])

    @cached_property
    def imports(self) -> list[Import]:
        """All of its imports, wherever they stand, with relative names made absolute."""
        found = []
        for node in ast.walk(self.tree):
            match node:
                case ast.Import(names=names):
                    found += [Import(each.name, node.lineno, each.asname or "") for each in names]
                case ast.ImportFrom(module=module, names=names, level=level):
                    source = resolve_name("." * level + (module or ""), self._folder)
                    for each in names:
                        found.append(Import(f"{source}.{each.name}", node.lineno, each.asname or each.name))
                case ast.Call(
                    func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                    args=[ast.Constant(value=str(name)), *_],
                ):
                    found.append(Import(resolve_name(name, self._folder), node.lineno))
        return found

    @cached_property
    def classes(self) -> list[ast.ClassDef]:
        """All of its classes, nested ones included."""
        return [node for node in ast.walk(self.tree) if isinstance(node, ast.ClassDef)]

    def imported_name(self, node: ast.expr) -> str | None:
        """The full name of an expression such as `alias.Class[T]`, if it begins with an imported name."""
        match node:
            case ast.Subscript(value=generic):
                return self.imported_name(generic)
            case ast.Attribute(value=owner, attr=attribute):
                if owner_name := self.imported_name(owner):
                    return f"{owner_name}.{attribute}"
            case ast.Name(id=name):
                for each in self.imports:
                    if each.alias == name:
                        return each.target
                    if not each.alias and each.target.partition(".")[0] == name:
                        return name
        return None


class Project:
    """All the files under one root folder."""

    def __init__(self, root: Path) -> None:
        modules = [Module(path, root) for path in sorted(root.rglob("*.py"))]
        self.modules = {module.name: module for module in modules}
        self.names_by_package: dict[str, set[str]] = {}
        for module in modules:
            self.names_by_package.setdefault(module.package, set()).update(defined_names(module.tree))

    def module_of(self, full_name: str) -> Module | None:
        """The file that a full name is, or is directly taken from. None for another library's."""
        while full_name and full_name not in self.modules:
            full_name = full_name.rpartition(".")[0]
        return self.modules.get(full_name)

    def ancestors(self, module: Module, subclass: ast.ClassDef) -> list[tuple[Module, ast.ClassDef]]:
        """The classes of this project that a class inherits from, at any distance."""
        found: list[tuple[Module, ast.ClassDef]] = []
        unvisited = [(module, subclass)]
        while unvisited:
            home, current = unvisited.pop()
            for base in current.bases:
                local_name = ast.unparse(base).partition("[")[0]
                ancestor = self._find_class(home.imported_name(base) or f"{home.name}.{local_name}")
                if ancestor and ancestor not in found:
                    found.append(ancestor)
                    unvisited.append(ancestor)
        return found

    def _find_class(self, full_name: str) -> tuple[Module, ast.ClassDef] | None:
        """Follows the name through files that only import it."""
        tried = set()
        while full_name not in tried:
            tried.add(full_name)
            module = self.module_of(full_name)
            if module is None:
                return None
            name = full_name.rpartition(".")[2]
            for candidate in module.classes:
                if candidate.name == name:
                    return module, candidate
            full_name = module.imported_name(ast.Name(name)) or full_name
        return None


def package_of(full_name: str) -> str:
    """The first two parts of a name: "ferrule.core" for "ferrule.core.guard.verdict"."""
    return ".".join(full_name.split(".")[:2])


def is_private(name: str) -> bool:
    """Names such as `__init__` and an enum's `_missing_` are Python's own, and public."""
    return name.startswith("_") and not name.endswith("_") and name not in PUBLIC_DESPITE_UNDERSCORE


def is_self(node: ast.expr) -> bool:
    """Whether an expression is `self`, `cls` or `super()`."""
    match node:
        case ast.Name(id="self" | "cls") | ast.Call(func=ast.Name(id="super")):
            return True
    return False


def defined_names(tree: ast.AST) -> set[str]:
    """The functions, classes and variables in a tree, and the attributes that it sets on `self`."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, DEFINITIONS):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_self(node.value):
            names.add(node.attr)
    return names


def attribute_uses(tree: ast.AST) -> Iterator[tuple[ast.expr, str, int]]:
    """The owner, name and line of each `owner.name`, and of each `getattr(owner, "name")` or the like."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=owner, attr=name):
                yield owner, name, node.lineno
            case ast.Call(func=ast.Name(id=function), args=[owner, ast.Constant(value=str(name)), *_]):
                if function in ATTRIBUTE_FUNCTIONS:
                    yield owner, name, node.lineno


def private_members(definition: ast.ClassDef) -> dict[str, int]:
    """The private names that a class declares in its body or uses on `self`, each with a line."""
    lines = {name: line for owner, name, line in attribute_uses(definition) if is_self(owner)}
    for statement in definition.body:
        if isinstance(statement, DEFINITIONS):
            lines[statement.name] = statement.lineno
        else:
            lines |= dict.fromkeys(defined_names(statement), statement.lineno)
    # Python gives each class its own copy of a name with two underscores.
    return {name: line for name, line in lines.items() if is_private(name) and not name.startswith("__")}


def find_circles(project: Project) -> Iterator[str]:
    """A message for each circle. One import of it is then set aside, so that further circles show."""
    graph: dict[str, list[str]] = {}
    for module in project.modules.values():
        imported = {project.module_of(each.target) for each in module.imports}
        graph[module.name] = sorted(other.name for other in imported if other and other is not module)
    while True:
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            circle = error.args[1][::-1]  # graphlib puts each file before the one that imports it
            yield "circle of imports: " + " -> ".join(circle)
            graph[circle[-2]].remove(circle[-1])
        else:
            return


def find_private_uses(project: Project, module: Module) -> Iterator[tuple[int, str]]:
    """The line and a message for each use that a file makes of another package's private name."""

    def is_foreign(full_name: str) -> bool:
        home = project.module_of(full_name)
        return home is None or home.package != module.package

    for each in module.imports:
        if is_foreign(each.target) and any(is_private(part) for part in each.target.split(".")):
            yield each.line, f"imports {each.target}, which is private"

    for owner, name, line in attribute_uses(module.tree):
        if not is_private(name):
            continue
        owner_name = module.imported_name(owner)
        if (owner_name and is_foreign(owner_name)) or name not in project.names_by_package[module.package]:
            yield line, f"uses {ast.unparse(owner)}.{name}, which is private to another package"

    for subclass in module.classes:
        members = private_members(subclass)
        for home, ancestor in project.ancestors(module, subclass):
            if home.package != module.package:
                base = f"{home.name}.{ancestor.name}"
                for name in members.keys() & private_members(ancestor).keys():
                    yield members[name], f"{subclass.name} uses or overrides {name}, private to {base}"


def main() -> int:
    """Print each problem, and give the exit status."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("root", type=Path, help="the folder of the top-level package")
    root = parser.parse_args().root
    project = Project(root)
    if not project.modules:
        parser.error(f"there are no Python files in {root}")

    problems = list(find_circles(project))
    for module in project.modules.values():
        for line, message in sorted(set(find_private_uses(project, module))):
            problems.append(f"{module.path}:{line}: {message}")
    for problem in problems:
        print(problem)
    print(f"Files checked: {len(project.modules)}. Problems: {len(problems)}.")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
