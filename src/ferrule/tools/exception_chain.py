"""Finds the exceptions behind an exception, however a library or a tool has wrapped them."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from traceback import walk_tb
from types import FrameType
from typing import Any

# Wrappers may offer these as properties, which do not show among an instance's own attributes.
_WRAPPER_PROPERTIES = ("exceptions", "reason", "orig", "original_error", "cause", "last_attempt")


def whole_chain(error: BaseException) -> list[BaseException]:
    """The error, all that it wraps, and all that was being handled when any of those was raised."""
    return _reachable(error, _linked)


def wrapped_chain(error: BaseException) -> list[BaseException]:
    """The error and all that it wraps: one failure, as each layer reported it, without earlier attempts."""
    return _reachable(error, _wrapped)


def frames_of(error: BaseException) -> list[FrameType]:
    """The frames that the error passed through, from where it was caught to where it was raised."""
    return [frame for frame, _ in walk_tb(error.__traceback__)]


def attribute(holder: object, name: str) -> Any:
    """An attribute of a foreign object, or None if it is missing or reading it fails."""
    try:
        return getattr(holder, name, None)
    except Exception:
        return None


def _reachable(
    error: BaseException, links_of: Callable[[BaseException], Iterator[BaseException]]
) -> list[BaseException]:
    found = [error]
    seen = {id(error)}
    for current in found:  # the list grows as it is read
        for link in links_of(current):
            if id(link) not in seen:
                seen.add(id(link))
                found.append(link)
    return found


def _linked(error: BaseException) -> Iterator[BaseException]:
    yield from _wrapped(error)
    if error.__context__ is not None:  # `from None` only hides it from tracebacks
        yield error.__context__


def _wrapped(error: BaseException) -> Iterator[BaseException]:
    if error.__cause__ is not None:
        yield error.__cause__
    if error.__context__ is not None and _was_raised_in_place_of(error, error.__context__):
        yield error.__context__
    properties = [attribute(error, name) for name in _WRAPPER_PROPERTIES]
    for value in (*error.args, *vars(error).values(), *properties):
        yield from _errors_in(value)


def _was_raised_in_place_of(error: BaseException, handled: BaseException) -> bool:
    """Whether the function that caught `handled` raised `error` itself, rather than trying something else."""
    error_frames = frames_of(error)
    handled_frames = frames_of(handled)
    if not error_frames or not handled_frames:
        return True
    return error_frames[-1] is handled_frames[0]


def _errors_in(value: Any, levels: int = 2) -> Iterator[BaseException]:
    """The value if it is an exception, or those that it holds, as a list of attempts does."""
    if isinstance(value, BaseException):
        yield value
    elif isinstance(value, Future):
        if value.done() and not value.cancelled():
            yield from _errors_in(value.exception())
    elif levels and type(value) is dict:
        yield from _errors_in(list(value.values()), levels)
    elif levels and type(value) in (list, tuple):
        for item in value:
            yield from _errors_in(item, levels - 1)
