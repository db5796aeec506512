"""Reduces an English word to its stem, with the Snowball algorithm."""

from functools import lru_cache

from Stemmer import Stemmer  # type: ignore[import-not-found]


@lru_cache(maxsize=2**14)
def english_stem(word: str) -> str:
    """The stem of a lower-case word. It need not be a word: `copy`, `copies` and `copied` give `copi`."""
    stemmer = Stemmer("english", maxCacheSize=0)  # threads may not share one, and a new one costs little
    stem: str = stemmer.stemWord(word)
    return stem
