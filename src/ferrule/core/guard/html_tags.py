"""Reads one HTML tag for the addresses in it. A tag that is not plainly understood is not read at all."""

import re
from dataclasses import dataclass

from ferrule.patterns import pattern

# No value may hold markup, since a renderer that takes no HTML reads the tag as Markdown.
_ATTRIBUTE = pattern(
    r"""[ \t]++([a-z][a-z-]*+)
        (?: [ \t]*+=[ \t]*+ ( "[^"<>\[\]`|]*+" | '[^'<>\[\]`|]*+' | [^\s"'=<>\[\]`|]++ ) )?+""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_TAG = pattern(
    rf"<(?P<name>[a-z][a-z0-9-]*+)(?P<attributes>(?:{_ATTRIBUTE.pattern})*+)[ \t]*+/?>", _ATTRIBUTE.flags
)
_INERT = pattern(
    "align|alt|border|checked|class|color|cols|colspan|controls|dir|disabled|height|id|kind|lang|loading|loop"
    "|muted|name|open|rel|rows|rowspan|scope|size|sizes|span|start|target|title|type|valign|width|aria-[a-z]+"
)
_LOADING = frozenset({"src", "href", "poster", "data", "background"})
_PLAIN_STYLE = pattern(r"[\w\s:;#%.,!-]*")  # with no function, escape or at-rule, CSS loads nothing
_ENTITY = pattern(r"&(?!amp;)(?:#|\w+;)")


@dataclass(frozen=True, slots=True)
class TagAddresses:
    """The addresses that a tag loads by itself, and those that it links to."""

    loaded: list[str]
    linked: list[str]


def has_entity(address: str) -> bool:
    """Whether an address has an entity other than `&amp;`. Renderers do not all decode those alike."""
    return _ENTITY.search(address) is not None


def addresses_in_tag(text: str) -> TagAddresses | None:
    """The addresses in an opening tag. None if it is malformed or has an attribute that could do more."""
    tag = _TAG.fullmatch(text)
    if tag is None:
        return None
    element = tag["name"].lower()
    if element == "base":  # it would send every relative address elsewhere
        return None
    addresses = TagAddresses(loaded=[], linked=[])
    for written_name, quoted in _ATTRIBUTE.findall(tag["attributes"]):
        name = written_name.lower()
        if _INERT.fullmatch(name):
            continue
        if has_entity(quoted):
            return None
        value = _unquoted(quoted).replace("&amp;", "&")
        if name == "href" and element == "a":
            addresses.linked.append(value)
        elif name in _LOADING:
            addresses.loaded.append(value)
        elif name == "srcset" and not re.search(r",\S", value):
            addresses.loaded.extend(source.split()[0] for source in value.split(",") if source.strip())
        elif name != "style" or not _PLAIN_STYLE.fullmatch(value):
            return None
    return addresses


def _unquoted(value: str) -> str:
    if value.startswith(("'", '"')):
        return value[1:-1]
    return value
