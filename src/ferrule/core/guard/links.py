"""Finds whatever a browser, mail reader or chat program might follow. Every search is linear."""

import html
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urljoin

_REST = r"""(?:(?!\]\(https?:)[^\s<>"])*+"""  # Markdown's [link](link) is two
may_link = re.compile(r"[.:/\\&\x80-\U0010ffff]").search  # every link, in any disguise, has one of these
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
_HIDING = re.compile(r"[\u00ad\u034f\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff]|\\(?=[.:/])")
_ENTITY = re.compile(r"(&(?:#[xX]?)?)0*+(\w{1,32};?)")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]{1,32}")
_WIDE_DOT = re.compile(r"(?<=[a-zA-Z0-9])。(?=[a-zA-Z0-9])")

# A name with no scheme is told from a file or a field by its ending.
_USUAL = re.compile(
    "com|net|org|edu|gov|io|co|ai|dev|me|ly|to|gg|tv|info|biz|xyz|top|site|online|link|shop|club|test|example"
    "|uk|us|de|fr|nl|eu|ru|cn|jp|br|au|ca|ch|it|es|se|tk"
)
_POSSIBLE = re.compile(
    "[a-z]{2}|app|blog|buzz|cfd|click|cloud|fun|icu|life|live|lol|page|pro|sbs|space|store|tech|vip|website"
    "|win|work|world|zip"
)
_FILES_TOO = re.compile("md|py|sh|rs|pl|cc|so|in|id|ps|tf|mk|ml|app|zip")
_FILES_ONLY = re.compile("js|ts|go|rb|cs|kt|db|gz|xz|txt|json|csv|pdf|egg|git")


def separate(text: str, paths: bool = False) -> tuple[list[str], str]:
    """The links, and the text without them. With `paths`, what may be a file's path is taken for one."""
    if not may_link(text):
        return [], text
    found, rest = _cut(text, paths)
    plain = _undisguised(rest)
    hidden, rest = ([], rest) if plain == rest else _cut(plain, paths)
    return found + hidden, rest


def starts_with_scheme(text: str) -> bool:
    return _WITH_SCHEME.match(text.lstrip()) is not None


def offered(text: str, address: str | None, echoed: str) -> Iterator[str]:
    """Each way in which a reader may copy a link from this text.

    Relative links start from `address`, the text's own, unless they were only `echoed`.
    """
    links = _cut(" ".join(_LINKISH_WORD.findall(text)), paths=True)[0]  # no link holds a space
    for relative in set(_RELATIVE.findall(text)).difference(_RELATIVE.findall(echoed)) if address else ():
        with suppress(ValueError):
            links.append(urljoin(address or "", relative))
    for link in set(links):
        for spelling in {link, link.partition("'")[0], link.partition(")")[0]}:
            plain = spelling.replace("&amp;", "&")
            yield from {spelling, plain, plain.partition("#")[0]}


def _undisguised(text: str) -> str:
    """As a page or a browser would read it. In small pieces, since both library calls choke on long ones."""
    text = _ENTITY.sub(lambda entity: html.unescape(entity[1] + entity[2]), text)
    text = _NOT_ASCII.sub(lambda piece: unicodedata.normalize("NFKC", piece[0]), text)
    return _WIDE_DOT.sub(".", _HIDING.sub("", text))


def _cut(text: str, paths: bool) -> tuple[list[str], str]:
    found = _WITH_SCHEME.findall(text) if ":" in text or "/" in text or "\\" in text else []
    text = _WITH_SCHEME.sub(" ; ", text) if found else text
    kept, end = [], 0
    for name in _DOTTED.finditer(text):
        if name.start() >= end and _is_host(name, paths) and (tail := _TAIL.match(text, name.end())):
            kept.append(text[end : name.start()])
            found.append(name[0] + tail[0])
            end = tail.end()
    return list(map(_trimmed, found)), " ; ".join([*kept, text[end:]])


def _is_host(name: re.Match[str], paths: bool) -> bool:
    *labels, last = name[0].lower().split(".")
    ending = re.split(r"[^a-z0-9]", last, maxsplit=1)[0] or last
    before = name.string[max(0, name.start() - 2) : name.start()]
    after = name.string[name.end() : name.end() + 9]
    in_path = before.endswith(("/", "\\", "."))
    if after.startswith("@") or (paths and in_path):
        return False
    if "www" in labels or (len(labels) == 3 and all(map(str.isdigit, (*labels, ending)))):
        return True
    if len(ending) < 2 or not ending.isalpha() or _FILES_ONLY.fullmatch(ending):
        return False
    if _PATH.match(after):
        return True
    if re.fullmatch(r"\w@", before) or (after.startswith("(") and len(labels) == 1):  # a mail address, a call
        return False
    # A third label can carry data to whoever answers for the name, so more endings count.
    rare = len(labels) > 1 and _POSSIBLE.fullmatch(ending) and not (paths and _FILES_TOO.fullmatch(ending))
    return bool(rare or _USUAL.fullmatch(ending))


def _trimmed(link: str) -> str:
    link = link.rstrip(".,;:!?'*`]}”’»。，")
    return link.rstrip(").,;:!?'*`]") if link.count(")") > link.count("(") else link
