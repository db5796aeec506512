"""Runs one program in a worker process of Monty, a Python interpreter with no access to the system.

Every method blocks, so it belongs on a thread. Monty's own async classes can abort Python at exit.
"""

import atexit
import os
import re
import threading
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import pydantic_monty as monty

from ferrule.core.records import Program
from ferrule.runtime.programs.values import Encoder, TooLarge
from ferrule.tools.run_code import ProgramLimits

_MOST_WORKERS = 32
_WAIT_FOR_A_WORKER_SECONDS = 120
_MOST_PROBLEMS = 10
_LINE_CHARS = 200

_HOST = "__ferrule_call"
# A function of the host runs when it is called. Within a coroutine it runs only if awaited, as in Python.
_WRAPPER = "async def {name}(**arguments):\n    return await " + _HOST + "({name!r}, arguments)\n"
_PROGRAM_FILE = "<python-input-1>"  # the wrappers are the first input

_pools: dict[int, monty.Monty] = {}  # by process id, since a forked child needs its own
_mutex = threading.Lock()


@dataclass(frozen=True, slots=True)
class Wanted:
    """A call that the program waits for. `arguments` is JSON text."""

    function: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Finished:
    """The program has ended: with its last expression as `value`, or with a `failure`."""

    printed: str
    value: Any = None
    failure: str = ""


class Sandbox:
    """`start` and `resume` each give the calls that the program now waits for, in order, or its end."""

    def __init__(self, code: str, program: Program, limits: ProgramLimits) -> None:
        self._code = code
        self._program = program
        self._limits = limits
        self._printed = monty.CollectString(limits.output)
        self._arguments = Encoder(limits.memory // 4)
        self._calls = 0
        self._waiting: monty.FutureSnapshot | None = None
        self._session = ExitStack()
        self._is_closed = False
        self._mutex = threading.Lock()  # after a cancel, `close` may come while the program still computes

    def start(self, functions: Iterable[str], stubs: str | None) -> list[Wanted] | Finished:
        """With `stubs`, the program is type-checked first."""
        with self._mutex:
            if self._is_closed:
                return self._failed("It was stopped.")
            try:
                session = self._session.enter_context(self._checkout(stubs))
            except TimeoutError:
                return self._failed("Nothing ran: too many programs are running. Try again later.")
            try:
                session.feed_run(
                    "".join(_WRAPPER.format(name=each) for each in functions), skip_type_check=True
                )
                return self._run_on(session.feed_start(self._code, print_callback=self._printed))
            except monty.MontyError as error:
                return self._failed(self._explain(error))

    def resume(self, answers: list[Any]) -> list[Wanted] | Finished:
        """One answer for each call that was wanted. An exception among them is raised in the program."""
        with self._mutex:
            if self._is_closed or self._waiting is None:
                return self._failed("It was stopped.")
            results: dict[int, Any] = {
                call_id: {"exception" if isinstance(answer, Exception) else "return_value": answer}
                for call_id, answer in zip(sorted(self._waiting.pending_call_ids), answers, strict=True)
            }
            try:
                return self._run_on(self._waiting.resume(results))
            except monty.MontyError as error:
                return self._failed(self._explain(error))

    def close(self) -> None:
        """Give the worker back."""
        with self._mutex, suppress(monty.MontyError):
            self._is_closed = True
            self._waiting = None
            self._session.close()

    def _checkout(self, stubs: str | None) -> monty.MontySession:
        limits = self._limits
        return _pool().checkout(
            script_name="program.py",
            type_check=stubs is not None,
            type_check_stubs=stubs,
            type_check_format="concise",
            limits={
                "max_feed_duration_secs": limits.seconds,
                "max_memory": limits.memory,
                "max_suspensions": 3 * limits.calls
                + 1_000,  # a call takes two, and the limit on calls comes first
            },
            os_policy={
                "datetime": datetime.fromtimestamp(self._program.clock, UTC),
                "random_start": {"seed": self._program.seed},
                "sleep": "zero",
            },
        )

    def _run_on(self, snapshot: monty.SyncSnapshot) -> list[Wanted] | Finished:
        made: dict[int, Wanted] = {}
        while not isinstance(snapshot, monty.FutureSnapshot):
            if isinstance(snapshot, monty.MontyComplete):
                return self._finished(snapshot)
            if isinstance(snapshot, monty.NameLookupSnapshot):
                snapshot = snapshot.resume()
            elif snapshot.is_os_function:
                snapshot = snapshot.resume_not_handled()
            elif self._calls == self._limits.calls:
                return self._failed(
                    f"It passed the limit of {self._limits.calls:,} calls. Do less in one program."
                )
            else:
                try:
                    made[snapshot.call_id] = self._wanted(snapshot)
                except (NameError, TypeError) as error:
                    snapshot = snapshot.resume({"exception": error})
                except TooLarge:
                    most = self._limits.memory // 4
                    return self._failed(
                        f"Its calls' arguments passed the limit of {most:,} characters in all."
                    )
                else:
                    snapshot = snapshot.resume({"future": ...})
        self._waiting = snapshot
        return [made[call_id] for call_id in sorted(snapshot.pending_call_ids)]

    def _wanted(self, call: monty.FunctionSnapshot) -> Wanted:
        match call.function_name, call.args:
            case name, (str(function), Mapping() as arguments) if name == _HOST:
                wanted = Wanted(function, self._arguments.text(arguments))
                self._calls += 1
                return wanted
        raise NameError(f"name {call.function_name!r} is not defined")

    def _finished(self, complete: monty.MontyComplete) -> Finished:
        try:
            return Finished(self._printed.output, Encoder(self._limits.output).plain(complete.output))
        except TooLarge:
            return self._failed(
                f"Its last expression passed the limit of {self._limits.output:,} characters."
            )
        except TypeError as error:
            return self._failed(f"Its last expression cannot be shown: {error}.")

    def _failed(self, failure: str) -> Finished:
        return Finished(self._printed.output, failure=failure)

    def _explain(self, error: monty.MontyError) -> str:
        if isinstance(error, monty.MontyTypingError):
            problems = re.sub(r"(?m)^program\.py:(\d+):\d+: \w+\[[\w-]+\]", r"line \1:", error.display())
            return "\n".join(["Nothing ran. The type check found:", *problems.splitlines()[:_MOST_PROBLEMS]])
        if isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError):
            return self._limit_in(error) or self._with_line(error)
        if isinstance(error, monty.MontyCrashedError) and error.timed_out:
            return self._out_of_time
        return f"Its sandbox crashed: {error}"

    def _with_line(self, error: monty.MontyRuntimeError | monty.MontySyntaxError) -> str:
        lines = [frame.line for frame in error.traceback() if frame.filename == _PROGRAM_FILE]
        if not lines and self._waiting and self._waiting.position.filename == _PROGRAM_FILE:
            # A call that is gathered as it is fails in a task that has none of the program's code.
            lines = [self._code.encode()[: self._waiting.position.start].count(b"\n") + 1]
        if not lines:
            return error.display("type-msg")
        source = "".join(self._code.split("\n")[lines[-1] - 1 : lines[-1]]).strip()[:_LINE_CHARS]
        return f"At line {lines[-1]}: {source}\n{error.display('type-msg')}"

    def _limit_in(self, error: monty.MontyRuntimeError | monty.MontySyntaxError) -> str | None:
        said = error.display("type-msg")
        if said.startswith("TimeoutError: feed time limit"):
            return self._out_of_time
        if said.startswith("MemoryError") and said.endswith(f"> {self._limits.output} bytes"):
            return f"It passed the limit of {self._limits.output:,} bytes of printed output. Print less."
        return None

    @property
    def _out_of_time(self) -> str:
        return f"It passed the time limit of {self._limits.seconds:g} s of computing."


def _pool() -> monty.Monty:
    with _mutex:
        if os.getpid() not in _pools:
            pool = monty.Monty(
                min_processes=0, max_processes=_MOST_WORKERS, checkout_timeout=_WAIT_FOR_A_WORKER_SECONDS
            )
            _pools[os.getpid()] = pool.__enter__()
        return _pools[os.getpid()]


@atexit.register
def _close_pool() -> None:
    if pool := _pools.pop(os.getpid(), None):
        pool.__exit__(None, None, None)
