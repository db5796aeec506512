"""Sums up all that decides how one of ferrule's own models answers, as a key for a cache of replies.

This walks the model's attributes, private ones included, which is why it is in this package. An attribute
counts unless it is known to be harmless, so a new setting can never bring back a stale reply.
"""

import json
import os
from dataclasses import fields, is_dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from ferrule.core.request import Model
from ferrule.providers.services import SERVICES

_PACKAGE = __name__.rpartition(".")[0]
# These change no reply, or are only filled in by the first request.
_IGNORED_ATTRIBUTES = {
    "_api_key",
    "_codec",
    "_endpoint",
    "_engine",
    "_retries",
    "_timeout",
    "context_window",
}


def identity(model: Model) -> str:
    """A hash that differs between models that may answer differently, and is the same in every process.

    A model of the user's own class must name its settings in a `cache_key` string, or this raises TypeError.
    """
    cache_key = getattr(model, "cache_key", None)
    if isinstance(cache_key, str):
        return _hash([model.name, cache_key])
    if not _is_ours(model):
        raise TypeError(f"to cache a {type(model).__name__}, give it a `cache_key` that names its settings")
    settings = {name: value for name, value in vars(model).items() if name not in _IGNORED_ATTRIBUTES}
    return _hash([settings, _url_from_environment(model), _weights_changed_at(model), _code_hash()])


def _hash(parts: list[Any]) -> str:
    return sha256(json.dumps(parts, default=_stable_form).encode()).hexdigest()


def _stable_form(value: Any) -> Any:
    """A setting in a form that is the same in every process, as the order of a set is not."""
    if isinstance(value, Model):  # one model may wrap another
        return identity(value)
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if _is_ours(value) and hasattr(value, "__dict__"):
        return {"": type(value), **vars(value)}
    if isinstance(value, set | frozenset):
        return sorted(repr(item) for item in value)
    return getattr(value, "__qualname__", None) or repr(value)


def _is_ours(value: object) -> bool:
    return type(value).__module__.startswith(_PACKAGE)


def _url_from_environment(model: Model) -> str | None:
    provider = model.name.partition(":")[0]
    if provider not in SERVICES:
        return None
    return os.environ.get(SERVICES[provider].url_variable)


def _weights_changed_at(model: Model) -> int | None:
    """When the file was last written, for a local model that is given by its path."""
    provider, _, name = model.name.partition(":")
    path = os.path.expanduser(name)
    if provider == "local" and os.path.isfile(path):
        return os.stat(path).st_mtime_ns
    return None


@cache
def _code_hash() -> str:
    """This package words the requests, so a new version of it may get other replies."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
