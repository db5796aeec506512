"""Reads every service's errors: what went wrong, and whether and when to try again."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

from ferrule.errors import ModelError

_MAX_READ = 20_000  # characters of an error that are looked at
_OVERFLOW = (
    r"prompt is too long|context_length_exceeded|exceeds the context window|maximum context length"
    r"|exceeds the maximum number of tokens allowed|exceed_context_size_error|exceeded max context length"
    r"|exceed context limit|request_too_large"
)
_QUOTA_SPENT = (
    r"insufficient_quota|credit_balance_exhausted|spend_limit_(exceeded|reached)"
    r'|organization_usage_limit_exceeded|"quotaId":\s*"[^"]*PerDay'
)
# An error inside an HTTP 200 has no status of its own, so its name stands in.
_TRANSIENT = r"overloaded|rate_limit|api_error|server_error|timeout|tool_use_failed"


class RequestError(ModelError):
    """One request failed. Its text is not masked yet, so HttpModel never lets it out as it is.

    `retry` says that the failure may pass, and `wait` is the seconds that the service asked for, if any.
    """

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
        self.wait = wait


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> RequestError:
    """The failure that an HTTP status other than 200 stands for."""
    if 300 <= status < 400:
        where = headers.get("location", "elsewhere")
        advice = "a key is never sent after a redirect, so set the base URL to the final address"
        return RequestError(f"HTTP {status}: redirected to {where}; {advice}", status=status)
    try:
        data = from_json(body)
    except ValueError:
        data = body[:_MAX_READ].decode(errors="replace")
    failure = from_body(data, status)
    should_retry = headers.get("x-should-retry")
    if should_retry in ("true", "false"):
        failure.retry = should_retry == "true"
    wait = _wait_in(headers)
    if wait is not None:
        failure.wait = wait
    return failure


def from_body(data: Any, status: int | None = None) -> RequestError:
    """The failure in an error body or an error event."""
    fields = _error_fields(data)
    text = to_json(fields)[:_MAX_READ].decode(errors="replace")
    if status is None:
        status = _status_in(fields)
    names = [fields[key] for key in ("type", "code", "status") if isinstance(fields.get(key), str)]

    labels = [f"HTTP {status}" if status else "error", *names]
    label = " ".join(dict.fromkeys(labels))
    message = str(fields.get("message", text))[:_MAX_READ] or "no reason given"
    upstream = fields.get("metadata")
    if isinstance(upstream, dict) and "raw" in upstream:  # OpenRouter passes on its provider's error
        message += f": {str(upstream['raw'])[:_MAX_READ]}"

    overflow = status == 413 or re.search(_OVERFLOW, text) is not None
    retry = _is_transient(status, names) and not overflow and not re.search(_QUOTA_SPENT, text)
    delay = re.search(r'"retryDelay":"(\d+(?:\.\d+)?)s"', text)
    wait = float(delay[1]) if delay else None
    return RequestError(f"{label}: {message}", status=status, overflow=overflow, retry=retry, wait=wait)


def _error_fields(data: Any) -> dict[str, Any]:
    """The error object, however the service has wrapped it."""
    error = data
    if isinstance(error, list) and error:
        error = error[0]
    if isinstance(error, dict) and error.get("error"):
        error = error["error"]
    return error if isinstance(error, dict) else {"message": error}


def _status_in(fields: dict[str, Any]) -> int | None:
    for key in ("code", "status_code"):
        number = fields.get(key)
        if isinstance(number, int) and 400 <= number < 600:
            return number
    return None


def _is_transient(status: int | None, names: list[str]) -> bool:
    if status is not None and (status in (408, 409, 429) or status >= 500):
        return True
    return re.search(_TRANSIENT, " ".join(names)) is not None


def _wait_in(headers: Mapping[str, str]) -> float | None:
    """The seconds that the headers ask for. A negative or NaN wait counts as 0, and a huge one may be inf."""
    from email.utils import parsedate_to_datetime

    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
