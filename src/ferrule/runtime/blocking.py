"""Lets sync code wait for a coroutine, which runs on a long-lived event loop in a daemon thread.

So it works inside a running loop, and connections stay open from one call to the next.
"""

import asyncio
import atexit
import contextvars
import os
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from ferrule.runtime import shutdown

T = TypeVar("T")

_mutex = threading.Lock()
_loops: list[asyncio.AbstractEventLoop] = []
_inherited: list[asyncio.AbstractEventLoop] = []
_here = threading.local()


def wait_for(coroutine: Coroutine[Any, Any, T]) -> T:
    """The coroutine's value. On KeyboardInterrupt it is cancelled, and has unwound before that goes on."""
    # A coroutine that itself blocks on one of our loops is served by the next.
    loop = _loop(getattr(_here, "depth", -1) + 1)
    done = threading.Event()
    tasks: list[asyncio.Task[None]] = []
    values: list[T] = []
    errors: list[BaseException] = []

    async def run() -> None:
        try:
            values.append(await coroutine)
        except BaseException as error:  # even SystemExit belongs to the caller, not to the shared loop
            errors.append(error)

    def start() -> None:
        tasks.append(loop.create_task(run()))
        tasks[0].add_done_callback(lambda _: done.set())

    with shutdown.DeferredSignals():  # here, because only the main thread can take signals
        loop.call_soon_threadsafe(start, context=contextvars.copy_context())
        try:
            done.wait()
        except BaseException:
            loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            done.wait()
            raise
    if errors:
        raise errors.pop()
    return values[0]


def _loop(depth: int) -> asyncio.AbstractEventLoop:
    with _mutex:
        if depth >= len(_loops):
            loop = asyncio.new_event_loop()
            threading.Thread(target=_serve, args=(loop, depth), name="ferrule-loop", daemon=True).start()
            _loops.append(loop)  # only now, since the system may refuse the thread
        return _loops[depth]


def _serve(loop: asyncio.AbstractEventLoop, depth: int) -> None:
    _here.depth = depth
    while True:
        with suppress(KeyboardInterrupt, SystemExit):  # from some task's own code; others rely on the loop
            loop.run_forever()


@atexit.register
def _close_connections() -> None:
    for loop in _loops:
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result(timeout=2)


def _after_fork() -> None:
    global _mutex
    _mutex = threading.Lock()
    _inherited.extend(_loops)  # kept alive: closing them would unregister the parent's sockets
    _loops.clear()
    _here.depth = -1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
