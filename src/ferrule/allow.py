"""Ready rules for a tool's `allow=` option.

A rule says which calls are harmless whoever asked for them, and the guard lets those through. Each function
here makes one: it takes the rule's settings, and returns a function of a call's validated arguments and its
`Context`. A rule that finds nothing to judge says no, and one that raises holds the call.
"""

import os
from collections.abc import Callable, Iterable
from ipaddress import IPv6Address, ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic_core import to_jsonable_python

from ferrule.core.guard.spelling import singular_words
from ferrule.core.guard.targets import take_apart
from ferrule.json_values import leaves
from ferrule.tools.context import Context
from ferrule.tools.locks import values_at

ReadyRule = Callable[[dict[str, Any], Context], bool]

# Words in a parameter's name which say that its value is sent to the link's host.
_PAYLOAD_WORDS = frozenset(
    {"body", "cookie", "data", "form", "header", "json", "param", "parameter", "payload", "query"}
)
_PRIVATE_DOMAINS = frozenset(
    {"localhost", "local", "internal", "intranet", "lan", "home", "corp", "arpa", "localdomain"}
)
_AMBIGUOUS_IN_HOST = frozenset("@\\% ")  # URL parsers disagree about where a host with these ends


def paths_under(folder: str | Path, *parameters: str, relative: bool = False) -> ReadyRule:
    """Allow calls whose paths all lead into `folder`, and not into a `.git`. Symbolic links are followed.

    Args:
        folder: Where the tool may work.
        parameters: Each parameter whose value is a path or a list of paths, with dots for a nested one.
        relative: Pass True if the tool itself joins paths to the folder. Otherwise a relative path must
            also be inside when it is read from the working directory, as `open` would read it.
    """
    if not parameters:
        raise TypeError('name each parameter that takes a path, as in paths_under(folder, "path")')
    root = Path(folder).resolve()

    def is_allowed(path: Any) -> bool:
        text = os.fspath(path)
        starts = [root] if relative else [root, Path.cwd()]
        resolved = [(start / text).resolve() for start in starts]
        if text.startswith("~"):  # the tool may expand it to a home folder
            return False
        return all(_is_inside(each, root) for each in resolved)

    def rule(values: dict[str, Any], context: Context) -> bool:
        paths = _values_of(values, parameters)
        return bool(paths) and all(is_allowed(path) for path in paths)

    return _reading(rule, parameters)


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
        host = _web_host(link)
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
        host = _web_host(link)
        return host is not None and _is_public(host) and context.has_shown(link)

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


def _web_host(link: str) -> str | None:
    """The host of an http or https link. None for other links, and where two parsers could disagree."""
    try:
        url = urlsplit(link)
    except ValueError:
        return None
    if url.scheme not in ("http", "https") or not url.hostname:
        return None
    if not link.isprintable() or not url.netloc.isascii() or _AMBIGUOUS_IN_HOST.intersection(url.netloc):
        return None
    return url.hostname.rstrip(".")


def _is_public(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return _is_public_name(host)
    if isinstance(address, IPv6Address) and address.ipv4_mapped is not None:
        return address.ipv4_mapped.is_global
    return address.is_global


def _is_public_name(host: str) -> bool:
    if "." not in host:
        return False
    ending = host.rpartition(".")[2]
    # An ending that starts with a digit is an address in disguise, such as 0x7f.1.
    return ending[:1].isalpha() and ending not in _PRIVATE_DOMAINS
