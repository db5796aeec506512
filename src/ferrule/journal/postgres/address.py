"""Reads the URL of a journal. No message quotes it, since a password may be anywhere in a malformed one."""

import math
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

_SCHEME = re.compile(r"\s*postgres(ql)?(\+\w+)?://", re.IGNORECASE)  # SQLAlchemy's URLs name a driver
_SCHEMA = re.compile(r"[A-Za-z_][\w-]{0,62}", re.ASCII)
_SECRETS = ("password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key")
_OWN = ("schema", "lease", "connections")

MALFORMED = (
    "the journal's URL is malformed. Its form is postgresql://user:password@host:port/database?schema=name, "
    "with any @ / ? # or % in a value percent-encoded"
)


@dataclass(frozen=True, slots=True)
class Address:
    """`shown` is the URL without its secrets, and `url` is that without ferrule's own parameters too."""

    shown: str
    url: str
    secrets: tuple[tuple[str, str], ...] = field(repr=False)
    schema: str
    lease: float  # seconds
    connections: int


def is_postgres_url(text: str) -> bool:
    """Whether the text is meant for `parse`."""
    return _SCHEME.match(text) is not None


def parse(text: str) -> Address:
    """Raises ValueError."""
    try:
        parts = urlsplit(_SCHEME.sub("postgresql://", text, count=1).strip())
    except ValueError:
        raise ValueError(MALFORMED) from None
    if "#" in text or "@" in parts.path + parts.query:  # a password may have been taken for a host
        raise ValueError(MALFORMED)
    credentials, _, hosts = parts.netloc.rpartition("@")
    user, _, password = credentials.partition(":")
    if not all(re.fullmatch(r"(\[.*\]|[^:]*)(:\d*)?", host) for host in hosts.split(",")):
        raise ValueError(MALFORMED)
    pairs = [pair.partition("=") for pair in parts.query.split("&") if pair]
    given = {unquote(name).lower(): unquote(value) for name, _, value in pairs}
    if password:
        given.setdefault("password", unquote(password))

    def without(*names: str) -> str:
        query = "&".join("".join(pair) for pair in pairs if unquote(pair[0]).lower() not in names)
        return f"postgresql://{user}{'@' if user else ''}{hosts}{parts.path}{'?' if query else ''}{query}"

    return Address(
        shown=without(*_SECRETS),
        url=without(*_SECRETS, *_OWN),
        secrets=tuple((name, given[name]) for name in _SECRETS if name in given),
        schema=_schema(given.get("schema", "ferrule")),
        lease=_number("lease", given.get("lease", "15"), least=1),
        connections=int(_number("connections", given.get("connections", "8"), least=2)),
    )


def _schema(name: str) -> str:
    if not _SCHEMA.fullmatch(name) or name.startswith("pg_"):
        raise ValueError(
            "the journal's schema= is up to 63 ASCII letters, digits, _ or -, and begins with no digit or pg_"
        )
    return name


def _number(name: str, text: str, least: int) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not least <= number <= 86_400:
        raise ValueError(f"the journal's {name}= is a number from {least} to 86400")
    return number
