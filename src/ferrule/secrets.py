"""Masks credentials in error text before it reaches a model, a log or a file."""

import os
import re
from collections.abc import Iterable
from functools import cache
from urllib.parse import quote

MASK = "[secret]"
_SHORTEST = 6  # masking "1" or "true" everywhere would destroy the message
_NAME = r"(?:key|token|secret|passw(?:or)?d|passphrase|credentials?|(?<![a-z])(?:pass|pwd|auth|dsn|sig))"

# Group 1 of each shape is kept and the rest is masked. Repeats are bounded, so matching is linear.
_SHAPES = (
    r"(?s)()-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----.*?(?:-----END [A-Z ]{0,30}PRIVATE KEY-----|\Z)",
    r"(://[^\s/:@]{0,200}:)[^\s/]{1,500}(?=@)",
    r"(?i)(\bbearer\s{1,4})(?=[\w.~+/=-]{0,60}[\d_.-]\w|[\w.~+/=-]{16})[\w.~+/=-]+",
    r"(?i)(authorization['\"]?\s?[:=]\s?b?['\"]?(?:(?:basic|bearer|token|digest)\s)?+)[^\s'\",]+",
    r"(?i)((?:(?:api|access|secret|private|account)[_-]?key|token|secret|passw(?:or)?d|passphrase)"
    r"['\"]?\s?[:=]\s?b?)(?:'[^'\n]{1,500}'|\"[^\"\n]{1,500}\"|[^\s'\"&,;]{4,})",
    r"(?i)([?&](?:key|sig|signature|x-amz-signature|pwd|auth)=)[^\s'\"&]+",
    r"()\b(?:sk|rk|gsk|xai|hf|ghp|gho|ghs|ghu|github_pat|glpat|xox[abprs]|whsec|npm)[-_]"
    r"(?=[\w-]{0,80}[\dA-Z]|[\w-]{20})[\w-]{10,}",
    r"()\b(?:(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}|SG\.[\w-]{16,64}\.[\w-]{16,})",
    r"()(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
)


@cache
def _shapes() -> list[re.Pattern[str]]:
    return [re.compile(shape) for shape in _SHAPES]


def is_secret_name(name: str) -> bool:
    """Whether a variable or parameter of this name is likely to hold a credential."""
    return name not in ("PWD", "OLDPWD") and re.search(_NAME + r"(?![a-z])", name.lower()) is not None


def mask(text: str, known: Iterable[str] = ()) -> str:
    """Hide the `known` values, those of secret environment variables, and anything shaped like a key."""
    values = {*known, *(v for name, v in os.environ.items() if len(v) >= _SHORTEST and is_secret_name(name))}
    for value in sorted(filter(None, map(str.strip, values)), key=len, reverse=True):
        for spelling in (value, quote(value, safe="", errors="replace"), repr(value)[1:-1]):
            if len(value) >= _SHORTEST:
                text = text.replace(spelling, MASK)
            else:  # only as a word: `sort_key="id"` must leave "invalid" alone
                text = re.sub(rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])", MASK, text)
    for shape in _shapes():
        text = shape.sub(rf"\1{MASK}", text)
    return text
