"""Turns prose and identifiers into the terms that lexical search compares."""

import re
import unicodedata

from ferrule.identifiers import with_spaces
from ferrule.stemming import english_stem

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: spaces do not mark off their words, or not their endings.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7af"
_UNSPACED_RUN_OR_WORD = re.compile(rf"([{_UNSPACED}]+)|(\d{{1,40}}|[^\W\d_{_UNSPACED}]{{1,40}})")
_CODE = re.compile(r"\b[a-z]+\d[a-z\d]*")  # s3 and md5 count whole, as well as in parts
_FUNCTION_WORDS = """
    a about also am an and any are as at be been being but by can could d did do does for from had has have
    he her here him his how i if in into is it its just ll m may me might must my of on or our please
    re s shall she should so some such t than that the their them then there these they this those to us ve
    very was we were what when where which while who whom whose why will with would you your
"""
_STOP_WORDS = frozenset(_FUNCTION_WORDS.split())


def terms(text: str) -> list[str]:
    """The stems of a text's words, without case, accents or function words.

    A script without spaces gives overlapping pairs of characters instead.
    """
    text = with_spaces(_without_accents(text)).casefold()
    found: list[str] = _CODE.findall(text)
    for unspaced_run, word in _UNSPACED_RUN_OR_WORD.findall(text):
        if unspaced_run:
            found += _character_pairs(unspaced_run)
        elif word not in _STOP_WORDS:
            found.append(english_stem(word))
    return found


def without_middle(text: str, length: int) -> str:
    """Cut a long text to its two ends, since what is asked stands before or after what was pasted."""
    if len(text) <= length:
        return text
    half = length // 2
    return f"{text[:half]} {text[-half:]}"


def _character_pairs(run: str) -> list[str]:
    if len(run) == 1:
        return [run]
    return [run[start : start + 2] for start in range(len(run) - 1)]


def _without_accents(text: str) -> str:
    """Drop the combining marks of every script, since `\\w` would break a word at each of them."""
    if text.isascii():
        return text
    decomposed = unicodedata.normalize("NFKD", text)
    kept = [each for each in decomposed if not unicodedata.category(each).startswith("M")]
    return unicodedata.normalize("NFC", "".join(kept))
