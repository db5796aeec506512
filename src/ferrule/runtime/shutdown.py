"""Lets writes that have started finish when the process is told to stop.

While a write is running, the first Ctrl-C or SIGTERM is put off: no other write starts, and once the running
ones have their results on record, the signal is sent again and does what it would have done. A second signal
goes through at once, and the writes that it cuts off are named. A program that has its own handler for a
signal, as a web server does, keeps it.

At exit, the process also waits for the thread of a write that is still within its timeout, since Python would
otherwise stop it where it stands, with no `finally`.
"""

import asyncio
import atexit
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any

from ferrule.errors import JournalError
from ferrule.runtime.ports import Log
from ferrule.tools.context import Context

_POLL_SECONDS = 0.01
_SETTLING_SECONDS = 0.5  # how long a signal that has gone through gets to cancel runs, before writes go on

_Handler = Callable[[int, FrameType | None], Any] | int | None


@dataclass(eq=False)
class RunningWrite:
    """A write from just before its start until its result is on record, and its thread has ended."""

    label: str
    context: Context
    deadline: float  # its timeout, on the monotonic clock
    loop: asyncio.AbstractEventLoop
    is_nested: bool  # it is made from within another write, as by an agent that a tool runs
    has_result: bool = False
    has_thread: bool = False

    @property
    def is_live(self) -> bool:
        """Whether waiting could still let it end."""
        is_working = self.has_thread or (not self.has_result and self.loop.is_running())
        return is_working and time.monotonic() < self.deadline

    async def finish(self, log: Log) -> None:
        """The call has ended. If the process waits for that, save its result, and keep the run back."""
        try:
            if _is_stopping():
                with suppress(JournalError, asyncio.CancelledError):
                    await log.flush()
        finally:
            self.has_result = True
            self._forget_if_over()
        if _process.deferred and not self.is_nested:
            with suppress(asyncio.CancelledError):
                await _wait_out_signal()

    def end_thread(self) -> None:
        """Its thread has ended, or never began."""
        self.has_thread = False
        self._forget_if_over()

    def _forget_if_over(self) -> None:
        if self.has_result and not self.has_thread:
            _process.writes.discard(self)


@dataclass
class _Process:
    """A signal handler can run between any two lines, so all changes here are single, atomic operations."""

    writes: set[RunningWrite] = field(default_factory=set)
    deferred: list[int] = field(default_factory=list)  # the signal that has been put off, if one has
    no_writes_until: float = 0.0
    replaced: dict[int, _Handler] = field(default_factory=dict)  # the handlers that ours stands in for
    depth: int = 0


_process = _Process()
_is_in_a_write: ContextVar[bool] = ContextVar("is_in_a_write", default=False)


async def begin_write(label: str, context: Context, deadline: float) -> RunningWrite:
    """Wait while the process is stopping, and note a write that the current task is about to start."""
    is_nested = _is_in_a_write.get()
    if not is_nested:
        await _wait_out_signal()
    _is_in_a_write.set(True)
    write = RunningWrite(label, context, deadline, asyncio.get_running_loop(), is_nested)
    _process.writes.add(write)
    return write


class DeferredSignals:
    """Within this context, signals wait for writes. It does nothing but on the main thread."""

    def __enter__(self) -> None:
        self._is_main = threading.current_thread() is threading.main_thread()
        if not self._is_main:
            return
        _process.depth += 1
        if _process.depth > 1:
            return
        for number in (signal.SIGINT, signal.SIGTERM):
            if _is_standard(signal.getsignal(number)):
                with suppress(ValueError):  # an embedded interpreter that may not handle signals
                    _process.replaced[number] = signal.getsignal(number)
                    signal.signal(number, _on_signal)

    def __exit__(self, *_: object) -> None:
        if not self._is_main or _process.depth == 0:
            return
        _process.depth -= 1
        if _process.depth == 0:
            _restore_handlers()
            if _process.deferred and not _live_writes():
                _send_again()


def _is_standard(handler: _Handler) -> bool:
    """Python's own handlers, and the one with which `asyncio.run` cancels its main task."""
    return handler in (signal.SIG_DFL, signal.default_int_handler) or _main_task_of(handler) is not None


def _main_task_of(handler: _Handler) -> "asyncio.Task[Any] | None":
    """The task that this handler cancels, if it is that of `asyncio.run`."""
    if isinstance(handler, partial) and isinstance(getattr(handler.func, "__self__", None), asyncio.Runner):
        return handler.keywords.get("main_task")
    return None


def _restore_handlers() -> None:
    for number, handler in _process.replaced.items():
        if signal.getsignal(number) is not _on_signal:
            continue
        main_task = _main_task_of(handler)
        if main_task and main_task.done():  # `asyncio.run` found ours in place of its own, and left it
            signal.signal(number, signal.default_int_handler)
        else:
            signal.signal(number, handler)


def _on_signal(number: int, frame: FrameType | None) -> None:
    writes = _live_writes()
    if writes and not _process.deferred:
        _process.deferred.append(number)
        _say_waiting(writes)
        with suppress(RuntimeError):  # if the system refuses a thread, the signal goes through
            threading.Thread(target=_send_after_writes, name="ferrule-shutdown", daemon=True).start()
            return
    _process.no_writes_until = time.monotonic() + _SETTLING_SECONDS
    _process.deferred.clear()
    _abandon(writes)
    handler = _process.replaced[number]
    if callable(handler):
        handler(number, frame)
    else:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)


def _send_after_writes() -> None:
    while _process.deferred and _live_writes():
        time.sleep(_POLL_SECONDS)
    _send_again()


def _send_again() -> None:
    _process.no_writes_until = time.monotonic() + _SETTLING_SECONDS
    with suppress(IndexError):  # it has been sent already
        number = _process.deferred.pop()
        main = threading.main_thread().ident
        if main and hasattr(signal, "pthread_kill"):  # only this wakes a main thread that is waiting
            signal.pthread_kill(main, number)
        else:
            signal.raise_signal(number)


def _is_stopping() -> bool:
    return bool(_process.deferred) or time.monotonic() < _process.no_writes_until


async def _wait_out_signal() -> None:
    while _is_stopping():
        await asyncio.sleep(_POLL_SECONDS)


def _live_writes() -> list[RunningWrite]:
    return [write for write in _process.writes.copy() if write.is_live]


def _abandon(writes: list[RunningWrite]) -> None:
    for write in writes:
        write.context.cancelled = True
        _process.writes.discard(write)
    if writes:
        _say(f"Quitting now. The outcome of these is unknown: {_labels(writes)}.")


def _say_waiting(writes: list[RunningWrite]) -> None:
    _say(f"Stopping once these have finished: {_labels(writes)}. Interrupt again to quit now.")


def _labels(writes: list[RunningWrite]) -> str:
    return ", ".join(sorted(write.label for write in writes))


def _say(text: str) -> None:
    with suppress(OSError):  # not through sys.stderr, which the interrupted code may be in the middle of
        os.write(2, f"\nferrule: {text}\n".encode(errors="replace"))


@atexit.register
def _wait_for_writes_at_exit() -> None:
    _process.no_writes_until = float("inf")
    try:
        time.sleep(_POLL_SECONDS if _live_writes() else 0)  # one that is just ending needs no message
        if writes := _live_writes():
            _say_waiting(writes)
        while _live_writes():
            time.sleep(_POLL_SECONDS)
    except KeyboardInterrupt:
        _abandon(_live_writes())
    finally:
        _process.no_writes_until = 0.0  # the program's own exit handlers may run agents


def _start_afresh() -> None:
    """A forked child has none of its parent's writes, and gets its usual handlers back."""
    global _process
    _restore_handlers()
    _process = _Process()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
