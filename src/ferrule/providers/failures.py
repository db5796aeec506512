"""Reads every service's errors: what went wrong, and whether and when to try again."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

from ferrule.errors import ModelError

_READ = 20_000  # characters of an error that are looked at
_OVERFLOW = (
    r"prompt is too long|context_length_exceeded|exceeds the context window|maximum context length"
    r"|exceeds the maximum number of tokens allowed|exceed_context_size_error|exceeded max context length"
    r"|exceed context limit|request_too_large"
)
_SPENT = (
    r"insufficient_quota|credit_balance_exhausted|spend_limit_(exceeded|reached)"
    r'|organization_usage_limit_exceeded|"quotaId":\s*"[^"]*PerDay'
)
# An error inside an HTTP 200 has no status of its own, so its name stands in.
_PASSING = r"overloaded|rate_limit|api_error|server_error|timeout|tool_use_failed"


class RequestError(ModelError):
    """One request failed. Its text is not masked yet, so HttpModel never lets it out as it is."""

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        overflow: bool = False,
        retry: bool = False,
        wait: float | None = None,
    ) -> None:
        super().__init__(message, status=status, overflow=overflow)
        self.retry = retry
        self.wait = wait  # seconds, where the service said


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> RequestError:
    """The failure that an HTTP status other than 200 stands for."""
    if 300 <= status < 400:
        where = headers.get("location", "elsewhere")
        advice = "a key is never sent after a redirect, so set the base URL to the final address"
        return RequestError(f"HTTP {status}: redirected to {where}; {advice}", status=status)
    try:
        data = from_json(body)
    except ValueError:
        data = body[:_READ].decode(errors="replace")
    failure = from_body(data, status)
    failure.retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), failure.retry)
    if (wait := _wait_in(headers)) is not None:
        failure.wait = wait
    return failure


def from_body(data: Any, status: int | None = None) -> RequestError:
    """The failure in an error body or an error event."""
    error = data[0] if isinstance(data, list) and data else data
    if isinstance(error, dict):
        error = error.get("error") or error
    fields = error if isinstance(error, dict) else {"message": error}
    whole = to_json(fields)[:_READ].decode(errors="replace")
    if status is None:
        numbers = (fields.get("code"), fields.get("status_code"))
        status = next((n for n in numbers if isinstance(n, int) and 400 <= n < 600), None)
    names = [name for key in ("type", "code", "status") if isinstance(name := fields.get(key), str)]
    message = str(fields.get("message", whole))[:_READ] or "no reason given"
    if isinstance(upstream := fields.get("metadata"), dict) and "raw" in upstream:  # OpenRouter
        message += f": {str(upstream['raw'])[:_READ]}"
    overflow = status == 413 or re.search(_OVERFLOW, whole) is not None
    passing = status is not None and (status in (408, 409, 429) or status >= 500)
    passing = passing or re.search(_PASSING, " ".join(names)) is not None
    delay = re.search(r'"retryDelay":"(\d+(?:\.\d+)?)s"', whole)
    label = " ".join(dict.fromkeys([f"HTTP {status}" if status else "error", *names]))
    return RequestError(
        f"{label}: {message}",
        status=status,
        overflow=overflow,
        retry=passing and not overflow and not re.search(_SPENT, whole),
        wait=float(delay[1]) if delay else None,
    )


def _wait_in(headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
