"""Turns prose and identifiers into the terms that lexical search compares."""

import re
import unicodedata
from functools import lru_cache

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: spaces do not mark off their words, or not their endings.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"([{_UNSPACED}]+)|(\d{{1,40}}|[^\W\d_{_UNSPACED}]{{1,40}})")
_CODE = re.compile(r"\b[a-z]+\d[a-z\d]*")  # s3 and md5 count whole, as well as in parts
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_FUNCTION_WORDS = """
    a about also am an and any are as at be been being but by can could d did do does for from had has have
    he her here him his how i if in into is it its just ll m may me might must my of on or our please
    re s shall she should so some such t than that the their them then there these they this those to us ve
    very was we were what when where which while who whom whose why will with would you your
"""
_STOP = frozenset(_FUNCTION_WORDS.split())
# Applied in turn. A stem need not be a word: `copy`, `copies` and `copied` all become `copi`.
_ENDINGS = (
    (re.compile(r"(.[^s])s$"), r"\1"),
    (re.compile(r"^(?=.*[aeiouy].*(?:ed|ing)$)(.{3,})(?:(?<!e)ed|ing)$"), r"\1"),  # not string or speed
    (re.compile(r"(..)y$"), r"\1i"),
    (re.compile(r"(...)e$"), r"\1"),
    (re.compile(r"(.[aiu])s$"), r"\1"),  # `statuses` must lose what `status` lost
    (re.compile(r"(..([bdgmnprt]))\2$"), r"\1"),
)


def spaced(text: str) -> str:
    """`getHTTPStatus` and `get_HTTP_status` as three words."""
    return _HUMP.sub(" ", text).replace("_", " ")


def ends(text: str, length: int) -> str:
    """Both ends of a long text: what is asked stands before or after what was pasted."""
    return text if len(text) <= length else f"{text[: length // 2]} {text[-length // 2 :]}"


def terms(text: str) -> list[str]:
    """Stems, without function words. Scripts without spaces give pairs of characters."""
    text = spaced(_unaccented(text)).casefold()
    found: list[str] = _CODE.findall(text)
    for run, word in _WORD.findall(text):
        if run:
            found += [run[at : at + 2] for at in range(max(len(run) - 1, 1))]
        elif word not in _STOP:
            found.append(_stem(word))
    return found


@lru_cache(maxsize=1 << 14)
def _stem(word: str) -> str:
    for ending, replacement in _ENDINGS:
        word = ending.sub(replacement, word)
    return word


def _unaccented(text: str) -> str:
    """Marks go in every script, since `\\w` would otherwise break a word at each of them."""
    if text.isascii():
        return text
    bare = (each for each in unicodedata.normalize("NFKD", text) if unicodedata.category(each)[0] != "M")
    return unicodedata.normalize("NFC", "".join(bare))
