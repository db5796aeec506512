"""Takes the passwords of PostgreSQL URLs off the command line before it is parsed.

A slip can put a URL anywhere: after `--id $UNSET --journal URL` it is the prompt, and a usage error quotes an
argument that is left over. So the parser sees a stand-in, and the original serves only to open a journal.
"""

import re

_URL = re.compile(r"([\w-]+=)?([\w+]+://\S*)")  # with blank space in it, it is prose
_MALFORMED = "postgresql://[malformed]"

_originals: dict[str, str] = {}  # by stand-in


def without_password(word: str) -> str:
    """A word of the command line, with a stand-in for a URL that has a password, or may have."""
    match = _URL.fullmatch(word)
    if match is None:
        return word
    from ferrule.journal.postgres.address import is_postgres_url, parse

    option, url = match.groups(default="")
    if not is_postgres_url(url):
        return word
    try:
        address = parse(url)
        stand_in = address.shown if address.secrets else url
    except ValueError:
        stand_in = _MALFORMED
    if stand_in != url:
        _originals[stand_in] = url
    return option + stand_in


def with_password(value: str) -> str:
    """The value as it was typed."""
    return _originals.get(value, value)
