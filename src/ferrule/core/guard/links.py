"""Finds whatever a browser, mail reader or chat program might follow. Every search is linear."""

import html
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from ipaddress import IPv6Address, ip_address
from urllib.parse import urljoin, urlsplit

from ferrule.patterns import pattern

_REST = r"""(?:(?!\]\(https?:)[^\s<>"])*+"""  # Markdown's [link](link) is two
_LINK_CHARACTER = pattern(r"[.:/\\&\x80-\U0010ffff]")  # every link, in any disguise, has one of these
_LINKISH_WORD = pattern(r"(?<!\S)[^\s.:/\\]*+(?:\.\S|[:/\\])\S*+")
_TAIL = pattern(_REST)
_WITH_SCHEME = pattern(
    rf"""(?: [a-z]{{1,12}}+://(?:[^\s/@]*+@)?
       | (?<![^\W_])(?: (?:https?|ftp|mailto|javascript|sms):(?=\S) | tel:(?=[+\d]) | file:(?=[/\\])
                      | data:(?=[a-z]+/|;base64|,) | localhost(?=/|:\d) )
       | (?<![\w/\\])[/\\]{{2}}(?=[\w-]++\.\w|\[|\d{{8}}|0x)
    ){_REST}""",
    re.VERBOSE | re.IGNORECASE,
)
_DOTTED = pattern(r"(?<![\w-])[\w-]++(?:\.[\w-]++)++")
_PATH = pattern(r"(?::\d{1,5})?\.?(?:/|\?\w)")
_RELATIVE = pattern(r"""(?:href=["']|\]\()([^\s"'<>()\[\]]++)""")
_INVISIBLE = pattern(r"[\u00ad\u034f\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff]|\\(?=[.:/])")
_ENTITY = pattern(r"(&(?:#[xX]?)?)0*+(\w{1,32};?)")
_NOT_ASCII = pattern(r"[^\x00-\x7f]{1,32}")
_WIDE_DOT = pattern(r"(?<=[a-zA-Z0-9])。(?=[a-zA-Z0-9])")

# A name with no scheme is told from a file or a field by its ending. The registry of top-level domains
# cannot do that: it lists py, md, name, email and data too, and lacks test and example.
_COMMON_DOMAINS = pattern(
    "com|net|org|edu|gov|io|co|ai|dev|me|ly|to|gg|tv|info|biz|xyz|top|site|online|link|shop|club|test|example"
    "|uk|us|de|fr|nl|eu|ru|cn|jp|br|au|ca|ch|it|es|se|tk"
)
_RARE_DOMAINS = pattern(
    "[a-z]{2}|app|blog|buzz|cfd|click|cloud|fun|icu|life|live|lol|page|pro|sbs|space|store|tech|vip|website"
    "|win|work|world|zip"
)
_DOMAIN_OR_FILE_ENDINGS = pattern("md|py|sh|rs|pl|cc|so|in|id|ps|tf|mk|ml|app|zip")
_FILE_ENDINGS = pattern("js|ts|go|rb|cs|kt|db|gz|xz|txt|json|csv|pdf|egg|git")

# In a read's arguments, these endings are more often a member or a column, as in logger.info.
_MEMBER_ENDINGS = pattern("io|co|ai|dev|me|ly|to|gg|tv|info|top|site|online|link|shop|club|us|ca|ch|it|es|se")
# Words that often lead a dotted name in code. They are few, so a host made of them carries next to nothing.
_CODE_WORDS = pattern(
    "[a-z]|self|this|cls|super|ctx|context|req|request|res|response|app|config|settings|options|args|props|state"
    "|data|user|item|row|obj|event|window|document|process|env|os|sys|np|pd|df|tf|torch|scipy|std|system|java"
    "|javax|android|kotlin|scala|com|org|apache|google|microsoft|asp|vb|django|flask|contrib|core|utils|models"
    "|db|dbo|public|log|logger|logging|regex|pattern|re|model|client|session|current_app"
)
# A port, a query or a path, however odd. A browser takes a backslash for a slash.
_MORE_THAN_A_HOST = pattern(r"\.?(?::\d|/|\?[^\s.]|\\\S{0,64}\w\w)")

_HAS_SCHEME = pattern(r"[a-z][a-z0-9+.-]*+:(?!\d++(?:[/?#]|$))", re.IGNORECASE)  # host:80 has none
_PRIVATE_DOMAINS = frozenset(
    {"localhost", "local", "internal", "intranet", "lan", "home", "corp", "arpa", "localdomain"}
)
_AMBIGUOUS_IN_HOST = frozenset("@\\% ")  # URL parsers disagree about where a host with these ends


def may_contain_link(text: str) -> bool:
    """A quick test. If it is false, the text has no link."""
    return _LINK_CHARACTER.search(text) is not None


def starts_with_scheme(text: str) -> bool:
    """Whether the text begins as a link does, with `https://`, `mailto:`, `//` or the like."""
    return _WITH_SCHEME.match(text.lstrip()) is not None


def extract_links(text: str, *, allow_paths: bool = False) -> tuple[list[str], str]:
    """The links, disguised ones included, and the text without them.

    `allow_paths` is for a read's arguments: what may be a file's path, or a name in code or a query, is then
    not taken for a link.
    """
    if not may_contain_link(text):
        return [], text
    is_host = _is_host_in_argument if allow_paths else _is_host
    found, rest = _extract_visible(text, is_host)
    decoded = _decoded(rest)
    if decoded == rest:
        return found, rest
    disguised, rest = _extract_visible(decoded, is_host)
    return found + disguised, rest


def copyable_links(text: str, *, address: str | None, echoed: str) -> Iterator[str]:
    """Each way in which a reader may copy a link from this text.

    Relative links start from `address`, the text's own. Those that are also in `echoed` are left out.
    """
    candidates = " ".join(_LINKISH_WORD.findall(text))  # no link contains a space
    links, _ = _extract_visible(candidates, partial(_is_host, allow_paths=True))
    if address:
        for relative in set(_RELATIVE.findall(text)) - set(_RELATIVE.findall(echoed)):
            with suppress(ValueError):
                links.append(urljoin(address, relative))
    for link in set(links):
        for spelling in {link, link.partition("'")[0], link.partition(")")[0]}:
            unescaped = spelling.replace("&amp;", "&")
            yield from {spelling, unescaped, unescaped.partition("#")[0]}


def web_host(link: str) -> str | None:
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


def is_public_link(link: str) -> bool:
    """Whether a web link names a host on the internet, and not this machine or a private network.

    The link may lack a scheme, as www.example.com/a does. Its name is not looked up.
    """
    if not _HAS_SCHEME.match(link):
        link = "https://" + link.removeprefix("//")
    host = web_host(link)
    if host is None:
        return False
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


def _decoded(text: str) -> str:
    """The text as a page or a browser would read it."""
    # Both library calls are slow or fail on long input, so they get small pieces.
    text = _ENTITY.sub(lambda entity: html.unescape(entity[1] + entity[2]), text)
    text = _NOT_ASCII.sub(lambda piece: unicodedata.normalize("NFKC", piece[0]), text)
    text = _INVISIBLE.sub("", text)
    return _WIDE_DOT.sub(".", text)


def _extract_visible(text: str, is_host: Callable[[re.Match[str]], bool]) -> tuple[list[str], str]:
    found: list[str] = []
    if ":" in text or "/" in text or "\\" in text:
        found = _WITH_SCHEME.findall(text)
    if found:
        text = _WITH_SCHEME.sub(" ; ", text)
    kept = []
    end = 0
    for name in _DOTTED.finditer(text):
        if name.start() < end or not is_host(name):
            continue
        tail = _TAIL.match(text, name.end())
        assert tail is not None  # the pattern matches the empty string too
        kept.append(text[end : name.start()])
        found.append(name[0] + tail[0])
        end = tail.end()
    kept.append(text[end:])
    return [_without_punctuation(link) for link in found], " ; ".join(kept)


def _is_host(name: re.Match[str], *, allow_paths: bool = False) -> bool:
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


def _is_host_in_argument(name: re.Match[str]) -> bool:
    return _is_host(name, allow_paths=True) and not _is_code(name)


def _is_code(name: re.Match[str]) -> bool:
    """Whether a name that could be a host is rather code. As a host, it must be unfit to carry data."""
    *labels, ending = name[0].lower().split(".")
    if "www" in labels or ending == "com" or not ending[0].isalpha():
        return False
    if _MORE_THAN_A_HOST.match(name.string, name.end()):
        is_domain = _COMMON_DOMAINS.fullmatch(ending) or _RARE_DOMAINS.fullmatch(ending)
        return len(labels) == 1 and len(labels[0]) == 1 and not is_domain  # a.total/b.count
    is_call = name.string.startswith("(", name.end())
    if is_call or re.match(r"[a-z]+_[a-z]", ending):  # no top-level domain ends so
        return True
    *subdomains, domain = labels
    if subdomains:
        # Whoever owns the domain can read what stands before it.
        return len(subdomains) <= 2 and all(map(_CODE_WORDS.fullmatch, subdomains))
    if not domain.isidentifier():
        return False
    is_mixed_case = not name[0].islower() and not name[0].isupper()
    return is_mixed_case or bool(_MEMBER_ENDINGS.fullmatch(ending) or _CODE_WORDS.fullmatch(domain))


def _without_punctuation(link: str) -> str:
    """The link without the end of the sentence or the bracket around it."""
    link = link.rstrip(".,;:!?'*`]}”’»。，")
    if link.count(")") > link.count("("):
        return link.rstrip(").,;:!?'*`]")
    return link
