"""Ready rules for a tool's `allow=` option. Each says which calls are harmless whoever asked for them."""

import os
from collections.abc import Callable, Iterable
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic_core import to_jsonable_python

from ferrule.core.guard.spotting import leaves, words_of
from ferrule.core.guard.verdict import Parts, take_apart
from ferrule.tools.context import Context
from ferrule.tools.locks import values_at

ReadyRule = Callable[[dict[str, Any], Context], bool]

_SENT_ALONG = {"body", "cookie", "data", "form", "header", "json", "param", "parameter", "payload", "query"}
_PRIVATE_ENDINGS = (
    "localhost",
    "local",
    "internal",
    "intranet",
    "lan",
    "home",
    "corp",
    "arpa",
    "localdomain",
)


def paths_under(folder: str | Path, *parameters: str, relative: bool = False) -> ReadyRule:
    """Calls whose path `parameters` all lead into `folder`, links followed, and not into a `.git`.

    A relative path must be inside when read from the working directory too, as `open` would read it.
    Pass `relative=True` if the tool itself joins paths to the folder.
    """
    if not parameters:
        raise TypeError('name each parameter that holds a path, as in paths_under(folder, "path")')
    root = Path(folder).resolve()

    def inside(path: Any) -> bool:
        text = os.fspath(path)
        places = [(start / text).resolve() for start in ([root] if relative else [root, Path.cwd()])]
        return not text.startswith("~") and all(
            place.is_relative_to(root) and ".git" not in map(str.lower, place.relative_to(root).parts)
            for place in places
        )

    def rule(values: dict[str, Any], context: Context) -> bool:
        paths = _named(values, parameters)
        return bool(paths) and all(map(inside, paths))

    return rule


def hosts(*names: str, parameters: Iterable[str] = ()) -> ReadyRule:
    """Calls whose links all go to these hosts. "*.example.com" covers its subdomains.

    Links are found by name and by value, unless `parameters` names them.
    """
    if not names or not all(isinstance(name, str) and "/" not in name for name in names):
        raise TypeError('give host names, as in hosts("docs.python.org", "*.example.com")')
    exact = {name.lower() for name in names}
    endings = tuple(name[1:] for name in exact if name.startswith("*."))

    def listed(link: str, context: Context) -> bool:
        host = _host(link)
        return host is not None and (host in exact or host.endswith(endings))

    return _each_link(listed, tuple(parameters))


def shown_links(*parameters: str) -> ReadyRule:
    """Calls whose links are public and stood, letter for letter, in an earlier result.

    Following such a link tells its owner nothing that the model knows, but that it was followed. So
    the call may send nothing along, such as headers, a query or a body.
    """
    shown = _each_link(lambda link, context: _is_public(_host(link)) and context.has_shown(link), parameters)
    named = {parameter.partition(".")[0] for parameter in parameters}

    def rule(values: dict[str, Any], context: Context) -> bool:
        sends = any(
            values[name] and _SENT_ALONG.intersection(words_of(name)) for name in values.keys() - named
        )
        return not sends and shown(values, context)

    return rule


def _each_link(passes: Callable[[str, Context], bool], parameters: tuple[str, ...]) -> ReadyRule:
    def rule(values: dict[str, Any], context: Context) -> bool:
        if parameters:
            links = [str(link) for link in _named(values, parameters)]
        else:
            links = [link for _, link in _parts(values).targets]
        return bool(links) and all(passes(link, context) for link in links)

    return rule


def _parts(values: dict[str, Any]) -> Parts:
    given = to_jsonable_python(values)
    # A rule does not see the schema. A key that could be a field's name cannot be a link.
    fields = {leaf for _, leaf in leaves(given) if isinstance(leaf, str) and leaf.isidentifier()}
    return take_apart(given, (), set(), fields, read=True)


def _named(values: dict[str, Any], parameters: Iterable[str]) -> list[Any]:
    paths = [parameter.split(".") for parameter in parameters]
    # A misspelt name raises, which holds the call, where `get` would leave the real parameter unchecked.
    found = (value for first, *rest in paths for value in values_at(values[first], rest))
    return [value for value in found if value is not None]


def _host(link: str) -> str | None:
    """The host of a web link, unless two URL parsers could disagree about it."""
    try:
        url = urlsplit(link)
    except ValueError:
        return None
    plain = link.isprintable() and url.netloc.isascii() and not set(url.netloc) & set("@\\% ")
    return url.hostname.rstrip(".") if plain and url.scheme in ("http", "https") and url.hostname else None


def _is_public(host: str | None) -> bool:
    if host is None:
        return False
    try:
        address = ip_address(host)
    except ValueError:
        _, dot, ending = host.rpartition(".")
        # An ending that starts with a digit is an address in disguise, such as 0x7f.1.
        return bool(dot) and ending[:1].isalpha() and ending not in _PRIVATE_ENDINGS
    return (getattr(address, "ipv4_mapped", None) or address).is_global
