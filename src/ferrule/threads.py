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
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_Job = tuple[Callable[[], Any], Callable[[Any, BaseException | None], None]]  # and what hears its outcome

_IDLE_SECONDS = 10
_idle: dict[SimpleQueue[_Job], bool] = {}  # the inboxes of waiting threads; pop() is atomic
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def in_thread(function: Callable[[], T], afterwards: Callable[[], None] | None = None) -> "asyncio.Future[T]":
    """Start `function` at once, with the caller's context variables. Cancelling does not stop it.

    `afterwards` is called exactly once: when the function has ended, or when the system refuses a thread.
    """
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    context = contextvars.copy_context()

    def job() -> T:
        try:
            return context.run(function)
        finally:
            if afterwards:
                afterwards()

    try:
        inbox = _idle_inbox()
    except BaseException:
        if afterwards:
            afterwards()
        raise
    inbox.put((job, partial(_settle_on_its_loop, future)))
    return future


def start_thread(function: Callable[[], T]) -> Future[T]:
    """Start `function` at once. This needs no event loop, and the future cannot be cancelled."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    _idle_inbox().put((function, partial(_settle, future)))
    return future


def running_loop() -> asyncio.AbstractEventLoop | None:
    """The event loop that this thread is running, if any."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def is_on_an_event_loop() -> bool:
    """Whether to block here would hold up other tasks."""
    return running_loop() is not None


async def call_aside(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a user's function, sync or async, so that it cannot block the loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments)
    value = await in_thread(lambda: function(*arguments))
    return await value if inspect.isawaitable(value) else value


def _idle_inbox() -> SimpleQueue[_Job]:
    """The inbox of a thread that has no job, which is started if there is none."""
    try:
        inbox, _ = _idle.popitem()
    except KeyError:
        inbox = SimpleQueue()
        threading.Thread(target=_work, args=(inbox,), name="ferrule-worker", daemon=True).start()
    return inbox


def _work(inbox: SimpleQueue[_Job]) -> None:
    while True:
        try:
            _run(inbox, *inbox.get(timeout=_IDLE_SECONDS))
        except Empty:
            if _idle.pop(inbox, False):  # otherwise a caller has just taken this thread
                return


def _run(inbox: SimpleQueue[_Job], function: Callable[[], Any], report: Callable[..., None]) -> None:
    value = None
    error: BaseException | None = None
    try:
        value = function()
    except (StopIteration, GeneratorExit) as raised:  # a coroutine would take these for its own end
        error = RuntimeError(f"function raised {type(raised).__name__}").with_traceback(raised.__traceback__)
    except BaseException as raised:
        error = raised
    _idle[inbox] = True
    report(value, error)


def _settle_on_its_loop(future: "asyncio.Future[Any]", value: Any, error: BaseException | None) -> None:
    with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
        future.get_loop().call_soon_threadsafe(_settle, future, value, error)


def wake(future: "asyncio.Future[None]") -> None:
    """From any thread: end the wait for this future, unless that has ended."""
    _settle_on_its_loop(future, None, None)


def _settle(future: "asyncio.Future[Any] | Future[Any]", value: Any, error: BaseException | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(value)
    else:
        future.set_exception(error)
