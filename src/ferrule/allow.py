"""Ready rules for a tool's `allow=` and `deny=` options.

An `allow=` rule says which calls are harmless whoever asked for them, and the guard lets those through. A
`deny=` rule says which never run. Each function here takes a rule's settings, and returns a function of a
call's validated arguments and its `Context`. A rule that finds nothing to judge says no. One that raises
holds the call under `allow=`, and refuses it under `deny=`.
"""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypedDict

from pydantic_core import to_jsonable_python

from ferrule.core.guard.links import is_public_link, web_host
from ferrule.core.guard.spelling import singular_words
from ferrule.core.guard.targets import take_apart
from ferrule.json_values import leaves
from ferrule.shell.options import has_risky_argument
from ferrule.shell.parameters import command_parameter, is_inert
from ferrule.shell.words import Word, command_words
from ferrule.tools.context import Context
from ferrule.tools.locks import values_at

ReadyRule = Callable[[dict[str, Any], Context], bool]

# Words in a parameter's name which say that its value is sent to the link's host.
_PAYLOAD_WORDS = frozenset(
    {"body", "cookie", "data", "form", "header", "json", "param", "parameter", "payload", "query"}
)


class Boundary(TypedDict):
    """The two options of a tool that `confined_to` sets."""

    allow: ReadyRule
    deny: ReadyRule


def paths_under(folder: str | Path, *parameters: str, relative: bool = False) -> ReadyRule:
    """Allow calls whose paths all lead into `folder`, and not into a `.git`. Symbolic links are followed.

    Args:
        folder: Where the tool may work.
        parameters: Each parameter whose value is a path or a list of paths, with dots for a nested one.
        relative: Pass True if the tool itself joins paths to the folder. Otherwise a relative path must
            also be inside when it is read from the working directory, as `open` would read it.
    """
    is_inside = _path_test(folder, parameters, relative=relative)

    def rule(values: dict[str, Any], context: Context) -> bool:
        paths = _values_of(values, parameters)
        return bool(paths) and all(map(is_inside, paths))

    return _reading(rule, parameters)


def paths_outside(folder: str | Path, *parameters: str, relative: bool = False) -> ReadyRule:
    """For `deny=`: say yes to calls with a path that leads out of `folder`, or into a `.git`.

    It takes the arguments of `paths_under`. Both say no to a call that gives no path.
    """
    is_inside = _path_test(folder, parameters, relative=relative)

    def rule(values: dict[str, Any], context: Context) -> bool:
        return not all(map(is_inside, _values_of(values, parameters)))

    return _reading(rule, parameters)


def confined_to(folder: str | Path, *parameters: str, relative: bool = False) -> Boundary:
    """Make `folder` a tool's boundary: calls inside it run unasked, and calls outside it never run.

    Write `@tool.write(**allow.confined_to("notes", "path"))`. It sets `allow=paths_under(...)` and
    `deny=paths_outside(...)`, and takes their arguments.
    """
    return Boundary(
        allow=paths_under(folder, *parameters, relative=relative),
        deny=paths_outside(folder, *parameters, relative=relative),
    )


def commands(*commands: str, parameter: str | None = None, ignore: Iterable[str] = ()) -> ReadyRule:
    """Allow a shell tool's calls that are one simple command and begin, word for word, with one of these.

    A line with an operator, a redirection, a variable, a substitution or a comment is not allowed, unless
    quotes make it inert. Nor is a well-known option that runs a program or writes a file, such as
    `find -exec` or `git diff --output`, unless it is part of the allowed command itself.

    The rule cannot know what an allowed program goes on to do: `pytest` and `make` run the project's code,
    `git` runs what its settings name, and `cat` reads any file. It does not know every program's options,
    nor your aliases or `PATH`. It assumes that a string goes to sh or bash, and that a list goes to the
    program as it is, never joined into a line.

    Args:
        commands: The allowed beginnings, such as "pytest" and "git status".
        parameter: The parameter that takes the command, as a string or a list. By default it is `command`,
            `cmd` or the like, or else the only one that holds text.
        ignore: Other parameters that may have any value. The rest must be empty, apart from a time limit,
            a description and the like, since `env`, `cwd` or `stdin` can change what a command does.
    """
    if not commands:
        raise TypeError('give the allowed commands, as in commands("pytest", "git status")')
    if isinstance(ignore, str):
        raise TypeError('ignore takes a list of parameters, as in ignore=["cwd"]')
    beginnings = [_beginning(command) for command in commands]
    ignored = tuple(ignore)

    def rule(values: dict[str, Any], context: Context) -> bool:
        judged = {name: value for name, value in values.items() if name not in ignored}
        name = parameter or command_parameter(judged)
        if name is None:
            return False
        words = command_words(judged.pop(name))
        if words is None or not all(is_inert(other, value) for other, value in judged.items()):
            return False
        return any(_continues(beginning, words) for beginning in beginnings)

    if parameter is None:
        return _reading(rule, ignored)
    return _reading(rule, (parameter, *ignored))


def hosts(*names: str, parameters: Iterable[str] = ()) -> ReadyRule:
    """Allow calls whose links are all web links to these hosts.

    Args:
        names: The hosts. "*.example.com" covers the subdomains of example.com.
        parameters: The parameters whose values are links. By default links are found by name and by value.
    """
    if not names or not all(isinstance(name, str) and "/" not in name for name in names):
        raise TypeError('give host names, as in hosts("docs.python.org", "*.example.com")')
    listed = {name.lower() for name in names}
    suffixes = tuple(name.removeprefix("*") for name in listed if name.startswith("*."))
    link_parameters = tuple(parameters)

    def is_allowed(link: str) -> bool:
        host = web_host(link)
        if host is None:
            return False
        return host in listed or host.endswith(suffixes)

    def rule(values: dict[str, Any], context: Context) -> bool:
        links = _links_in(values, link_parameters)
        return bool(links) and all(is_allowed(link) for link in links)

    return _reading(rule, link_parameters)


def shown_links(*parameters: str) -> ReadyRule:
    """Allow calls whose links are public and stood, letter for letter, in an earlier result.

    Following such a link tells its owner only that it was followed. To keep that true, the call may send
    nothing with it, such as headers, a query or a body.

    Args:
        parameters: The parameters whose values are links. By default links are found by name and by value.
    """
    top_level_names = {parameter.partition(".")[0] for parameter in parameters}

    def is_allowed(link: str, context: Context) -> bool:
        return web_host(link) is not None and is_public_link(link) and context.has_shown(link)

    def rule(values: dict[str, Any], context: Context) -> bool:
        for name in values.keys() - top_level_names:
            if values[name] and _PAYLOAD_WORDS.intersection(singular_words(name)):
                return False
        links = _links_in(values, parameters)
        return bool(links) and all(is_allowed(link, context) for link in links)

    return _reading(rule, parameters)


def _reading(rule: ReadyRule, parameters: tuple[str, ...]) -> ReadyRule:
    """Name the parameters that the rule reads, so that a tool which lacks one refuses the rule at once."""
    vars(rule)["parameter_paths"] = parameters
    return rule


def _beginning(command: str) -> list[Word]:
    words = command_words(command)
    if not isinstance(command, str) or words is None:
        raise TypeError(f'{command!r} is not one simple command, such as "git status"')
    return words


def _continues(beginning: list[Word], words: list[Word]) -> bool:
    """Whether the words are this allowed beginning, and then only harmless arguments."""
    if words[: len(beginning)] != beginning:
        return False
    return not has_risky_argument([word.text for word in beginning], words[len(beginning) :])


def _path_test(folder: str | Path, parameters: tuple[str, ...], *, relative: bool) -> Callable[[Any], bool]:
    """A function that says whether a path leads into the folder, however the tool may read it."""
    if not parameters:
        raise TypeError('name each parameter that takes a path, as in paths_under(folder, "path")')
    root = Path(folder).resolve()

    def is_inside(path: Any) -> bool:
        text = os.fspath(path)
        if text.startswith("~"):  # the tool may expand it to a home folder
            return False
        starts = [root] if relative else [root, Path.cwd()]
        return all(_is_inside((start / text).resolve(), root) for start in starts)

    return is_inside


def _is_inside(path: Path, root: Path) -> bool:
    if not path.is_relative_to(root):
        return False
    return all(part.lower() != ".git" for part in path.relative_to(root).parts)


def _values_of(values: dict[str, Any], parameters: Iterable[str]) -> list[Any]:
    """The values of these dotted parameters, with lists flattened and None left out."""
    found = []
    for parameter in parameters:
        first, *rest = parameter.split(".")
        # A misspelt name raises, which holds the call. `get` would leave the real parameter unchecked.
        found += values_at(values[first], rest)
    return [value for value in found if value is not None]


def _links_in(values: dict[str, Any], parameters: tuple[str, ...]) -> list[str]:
    """The values of these parameters or, if none are named, whatever the guard takes for a read's links."""
    if parameters:
        return [str(link) for link in _values_of(values, parameters)]
    arguments = to_jsonable_python(values)
    # A rule does not see the schema. A key that could be a field's name cannot be a link.
    fields = {leaf for _, leaf in leaves(arguments) if isinstance(leaf, str) and leaf.isidentifier()}
    parts = take_apart(arguments, targets=(), typed_links=set(), fields=fields, read=True)
    return [link for _, link in parts.targets]
