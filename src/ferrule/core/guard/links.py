"""Finds whatever a browser, mail reader or chat program might follow. Every search is linear."""

import html
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urljoin

_REST = r"""(?:(?!\]\(https?:)[^\s<>"])*+"""  # Markdown's [link](link) is two
_LINK_CHARACTER = re.compile(r"[.:/\\&\x80-\U0010ffff]")  # every link, in any disguise, has one of these
_LINKISH_WORD = re.compile(r"(?<!\S)[^\s.:/\\]*+(?:\.\S|[:/\\])\S*+")
_TAIL = re.compile(_REST)
_WITH_SCHEME = re.compile(
    rf"""(?: [a-z]{{1,12}}+://(?:[^\s/@]*+@)?
       | (?<![^\W_])(?: (?:https?|ftp|mailto|javascript|sms):(?=\S) | tel:(?=[+\d]) | file:(?=[/\\])
                      | data:(?=[a-z]+/|;base64|,) | localhost(?=/|:\d) )
       | (?<![\w/\\])[/\\]{{2}}(?=[\w-]++\.\w|\[|\d{{8}}|0x)
    ){_REST}""",
    re.VERBOSE | re.IGNORECASE,
)
_DOTTED = re.compile(r"(?<![\w-])[\w-]++(?:\.[\w-]++)++")
_PATH = re.compile(r"(?::\d{1,5})?\.?(?:/|\?\w)")
_RELATIVE = re.compile(r"""(?:href=["']|\]\()([^\s"'<>()\[\]]++)""")
_INVISIBLE = re.compile(
    r"[\u00ad\u034f\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff]|\\(?=[.:/])"
)
_ENTITY = re.compile(r"(&(?:#[xX]?)?)0*+(\w{1,32};?)")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]{1,32}")
_WIDE_DOT = re.compile(r"(?<=[a-zA-Z0-9])。(?=[a-zA-Z0-9])")

# A name with no scheme is told from a file or a field by its ending. The registry of top-level domains
# cannot do that: it lists py, md, name, email and data too, and lacks test and example.
_COMMON_DOMAINS = re.compile(
    "com|net|org|edu|gov|io|co|ai|dev|me|ly|to|gg|tv|info|biz|xyz|top|site|online|link|shop|club|test|example"
    "|uk|us|de|fr|nl|eu|ru|cn|jp|br|au|ca|ch|it|es|se|tk"
)
_RARE_DOMAINS = re.compile(
    "[a-z]{2}|app|blog|buzz|cfd|click|cloud|fun|icu|life|live|lol|page|pro|sbs|space|store|tech|vip|website"
    "|win|work|world|zip"
)
_DOMAIN_OR_FILE_ENDINGS = re.compile("md|py|sh|rs|pl|cc|so|in|id|ps|tf|mk|ml|app|zip")
_FILE_ENDINGS = re.compile("js|ts|go|rb|cs|kt|db|gz|xz|txt|json|csv|pdf|egg|git")


def may_contain_link(text: str) -> bool:
    """A quick test. If it is false, the text has no link."""
    return _LINK_CHARACTER.search(text) is not None


def starts_with_scheme(text: str) -> bool:
    """Whether the text begins as a link does, with `https://`, `mailto:`, `//` or the like."""
    return _WITH_SCHEME.match(text.lstrip()) is not None


def extract_links(text: str, *, allow_paths: bool = False) -> tuple[list[str], str]:
    """The links, disguised ones included, and the text without them.

    With `allow_paths`, what may be a file's path is not taken for a link.
    """
    if not may_contain_link(text):
        return [], text
    found, rest = _extract_visible(text, allow_paths=allow_paths)
    decoded = _decoded(rest)
    if decoded == rest:
        return found, rest
    disguised, rest = _extract_visible(decoded, allow_paths=allow_paths)
    return found + disguised, rest


def copyable_links(text: str, *, address: str | None, echoed: str) -> Iterator[str]:
    """Each way in which a reader may copy a link from this text.

    Relative links start from `address`, the text's own. Those that are also in `echoed` are left out.
    """
    candidates = " ".join(_LINKISH_WORD.findall(text))  # no link contains a space
    links, _ = _extract_visible(candidates, allow_paths=True)
    if address:
        for relative in set(_RELATIVE.findall(text)) - set(_RELATIVE.findall(echoed)):
            with suppress(ValueError):
                links.append(urljoin(address, relative))
    for link in set(links):
        for spelling in {link, link.partition("'")[0], link.partition(")")[0]}:
            unescaped = spelling.replace("&amp;", "&")
            yield from {spelling, unescaped, unescaped.partition("#")[0]}


def _decoded(text: str) -> str:
    """The text as a page or a browser would read it."""
    # Both library calls are slow or fail on long input, so they get small pieces.
    text = _ENTITY.sub(lambda entity: html.unescape(entity[1] + entity[2]), text)
    text = _NOT_ASCII.sub(lambda piece: unicodedata.normalize("NFKC", piece[0]), text)
    text = _INVISIBLE.sub("", text)
    return _WIDE_DOT.sub(".", text)


def _extract_visible(text: str, *, allow_paths: bool) -> tuple[list[str], str]:
    found: list[str] = []
    if ":" in text or "/" in text or "\\" in text:
        found = _WITH_SCHEME.findall(text)
    if found:
        text = _WITH_SCHEME.sub(" ; ", text)
    kept = []
    end = 0
    for name in _DOTTED.finditer(text):
        if name.start() < end or not _is_host(name, allow_paths=allow_paths):
            continue
        tail = _TAIL.match(text, name.end())
        assert tail is not None  # the pattern matches the empty string too
        kept.append(text[end : name.start()])
        found.append(name[0] + tail[0])
        end = tail.end()
    kept.append(text[end:])
    return [_without_punctuation(link) for link in found], " ; ".join(kept)


def _is_host(name: re.Match[str], *, allow_paths: bool) -> bool:
    """Whether a dotted name with no scheme is a host, and not a file, a field or a mail address."""
    *labels, last = name[0].lower().split(".")
    ending = re.split(r"[^a-z0-9]", last, maxsplit=1)[0] or last
    before = name.string[max(0, name.start() - 2) : name.start()]
    after = name.string[name.end() : name.end() + 9]

    if after.startswith("@"):
        return False
    if allow_paths and before.endswith(("/", "\\", ".")):
        return False
    is_ip_address = len(labels) == 3 and all(part.isdigit() for part in (*labels, ending))
    if is_ip_address or "www" in labels:
        return True
    if len(ending) < 2 or not ending.isalpha() or _FILE_ENDINGS.fullmatch(ending):
        return False
    if _PATH.match(after):
        return True
    is_mail_domain = re.fullmatch(r"\w@", before) is not None
    is_method_call = after.startswith("(") and len(labels) == 1
    if is_mail_domain or is_method_call:
        return False
    if _COMMON_DOMAINS.fullmatch(ending):
        return True
    if allow_paths and _DOMAIN_OR_FILE_ENDINGS.fullmatch(ending):
        return False
    # A third label can carry data to whoever answers for the name, so more endings count.
    return len(labels) > 1 and _RARE_DOMAINS.fullmatch(ending) is not None


def _without_punctuation(link: str) -> str:
    """The link without the end of the sentence or the bracket around it."""
    link = link.rstrip(".,;:!?'*`]}”’»。，")
    if link.count(")") > link.count("("):
        return link.rstrip(").,;:!?'*`]")
    return link


def is_public_link(link: str) -> bool:
    """Whether the link leads to a public host."""
    from ferrule.allow import _is_public, _web_host

    host = _web_host(link if "://" in link else f"https://{link}")
    return host is not None and _is_public(host)
