"""Runs blocking functions on daemon threads.

The standard pool will not do: it is bounded, so calls that wait for each other deadlock, and it is
joined at exit, so one call that never returns keeps the process alive.
"""

import asyncio
import contextvars
import inspect
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_Job = tuple[Callable[[], Any], "asyncio.Future[Any]"]

_IDLE_SECONDS = 10
_idle: dict[SimpleQueue[_Job], bool] = {}  # the inboxes of waiting threads; pop() is atomic
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def in_thread(function: Callable[[], T]) -> "asyncio.Future[T]":
    """Start `function` at once, with the caller's context variables. Cancelling does not stop it."""
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    context = contextvars.copy_context()
    try:
        inbox, _ = _idle.popitem()
    except KeyError:
        inbox = SimpleQueue()
        threading.Thread(target=_work, args=(inbox,), name="ferrule-worker", daemon=True).start()
    inbox.put((lambda: context.run(function), future))
    return future


async def call_aside(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a user's function, sync or async, so that it cannot block the loop."""
    is_async = inspect.iscoroutinefunction(function)
    value = function(*arguments) if is_async else await in_thread(lambda: function(*arguments))
    return await value if inspect.isawaitable(value) else value


def _work(inbox: SimpleQueue[_Job]) -> None:
    while True:
        try:
            _run(inbox, *inbox.get(timeout=_IDLE_SECONDS))
        except Empty:
            if _idle.pop(inbox, False):  # otherwise a caller has just taken this thread
                return


def _run(inbox: SimpleQueue[_Job], function: Callable[[], Any], future: "asyncio.Future[Any]") -> None:
    value, error = None, None
    try:
        value = function()
    except StopIteration as stop:  # a future cannot carry it
        error = RuntimeError("function raised StopIteration").with_traceback(stop.__traceback__)
    except BaseException as raised:
        error = raised  # type: ignore[assignment]
    _idle[inbox] = True
    with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
        future.get_loop().call_soon_threadsafe(_settle, future, value, error)


def _settle(future: "asyncio.Future[Any]", value: Any, error: BaseException | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(value)
    else:
        future.set_exception(error)
