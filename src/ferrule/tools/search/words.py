"""Turns prose and identifiers into the terms that lexical search compares."""

import re
import unicodedata
from functools import lru_cache

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: spaces do not mark off their words, or not their endings.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"([{_UNSPACED}]+)|(\d+|[^\W\d_{_UNSPACED}]+)")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_FUNCTION_WORDS = """
    a about also am an and any are as at be been being but by can could d did do does for from had has have
    he her here him his how i if in into is it its just kindly ll m may me might must my of on or our please
    re s shall she should so some such t than that the their them then there these they this those to us ve
    very was we were what when where which while who whom whose why will with would you your
"""
_STOP = frozenset(_FUNCTION_WORDS.split())
_INFLECTION = re.compile(r"(?:(?<![sui])s|(?<!e)ed|ing|ings)$")
_VOWEL = re.compile("[aeiouy]")


def spaced(text: str) -> str:
    """`getHTTPStatus` and `get_HTTP_status` as three words."""
    return _HUMP.sub(" ", text).replace("_", " ")


def words(text: str) -> list[str]:
    """Stems in order, without function words. Scripts without spaces give pairs of characters."""
    found = []
    for run, word in _WORD.findall(spaced(_unaccented(text)).casefold()):
        if run:
            found += [run[at : at + 2] for at in range(max(len(run) - 1, 1))]
        elif word not in _STOP:
            found.append(stem(word))
    return found


@lru_cache(maxsize=1 << 15)
def stem(word: str) -> str:
    root = _INFLECTION.sub("", word)
    if len(root) < 3 or not _VOWEL.search(root):
        root = word
    return re.sub(r"(?<=...)e$|(?<=..(.))\1$", "", re.sub("(?<=..)y$", "i", root))


def _unaccented(text: str) -> str:
    if text.isascii():
        return text
    bare = (each for each in unicodedata.normalize("NFKD", text) if unicodedata.category(each)[0] != "M")
    return unicodedata.normalize("NFC", "".join(bare))
