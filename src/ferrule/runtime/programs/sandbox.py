"""Runs one program in a worker process of Monty, a Python interpreter with no access to the system.

Every method blocks, so it belongs on a thread. Monty's own async classes can abort Python at exit.
"""

import atexit
import os
import re
import signal
import threading
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

import pydantic_monty as monty
from pydantic_core import from_json

from ferrule.core.records import Program
from ferrule.runtime.programs.values import Encoder, TooLarge
from ferrule.tools.run_code import ProgramLimits

_MOST_WORKERS = 32
_WAIT_FOR_A_WORKER_SECONDS = 120
_MOST_PROBLEMS = 10
_LINE_CHARS = 200

# A function of the host runs when it is called. Within a coroutine it runs only if awaited, as in Python.
_PRELUDE = """\
__unawaited = {{}}
async def __call(name, arguments):
    __unawaited[name] -= 1
    return await {host}(name, arguments)
"""
_WRAPPER = """\
def {name}(**arguments):
    __unawaited[{name!r}] = __unawaited.get({name!r}, 0) + 1
    return __call({name!r}, arguments)
"""
_PROGRAM_FILE = "<python-input-1>"  # the prelude is the first input
_HARMLESS_WARNING = re.compile(r"program\.py:\d+:\d+: warning\[(?!unused-awaitable)")

_pools: dict[int, monty.Monty] = {}  # by the id of the process that made it
_with_a_worker: "set[Sandbox]" = set()
_mutex = threading.Lock()
_FORKED = "Programs cannot run in a process that was forked from one which had run any. Use 'spawn'."


@dataclass(frozen=True, slots=True)
class Wanted:
    """A call that the program waits for. `arguments` is JSON text."""

    function: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Answer:
    """What such a call gives. An "error" is raised in the program."""

    text: str
    kind: Literal["text", "json", "error"]


@dataclass(frozen=True, slots=True)
class Finished:
    """The program has ended: with its last expression as `value`, or with a `failure`."""

    printed: str
    value: Any = None
    failure: str = ""
    never_ran: tuple[str, ...] = ()  # the functions of calls that it began, and did not wait for


class Sandbox:
    """`start` and `resume` each give the calls that the program now waits for, in order, or its end."""

    def __init__(self, code: str, program: Program, limits: ProgramLimits) -> None:
        self._code = re.sub(r"\r\n?", "\n", code)  # as Python reads it
        self._host = f"__host_{os.urandom(8).hex()}"  # so that only the wrappers can call it
        self._functions: Collection[str] = ()
        self._program = program
        self._limits = limits
        self._printed = monty.CollectString(limits.output)
        self._arguments = Encoder(limits.memory // 4)
        self._calls = 0
        self._waiting: monty.FutureSnapshot | None = None
        self._session: monty.MontySession | None = None
        self._worker_pid: int | None = None
        self._cleanup = ExitStack()
        self._is_closed = False
        self._mutex = threading.Lock()  # after a cancel, `close` may come while the program still computes

    def start(
        self, functions: Collection[str], classes: Iterable[str], stubs: str | None
    ) -> list[Wanted] | Finished:
        """`classes` are the stubs' TypedDicts. With `stubs`, the program is type-checked first."""
        self._functions = functions
        prelude = [_PRELUDE.format(host=self._host), *(_WRAPPER.format(name=each) for each in functions)]
        prelude += (f"{name} = dict\n" for name in classes)
        if _pools and os.getpid() not in _pools:  # Monty's threads are gone, and it would wait for ever
            return self._failed(_FORKED)
        with self._mutex:
            if self._is_closed:
                return self._failed("It was stopped.")
            try:
                session = self._session = self._cleanup.enter_context(self._checkout(stubs))
            except TimeoutError:
                return self._failed("Too many programs are running. Try again later.")
            self._worker_pid = session.worker_pid
            _with_a_worker.add(self)
            if self._is_closed:  # while it waited for the worker
                return self._failed("It was stopped.")
            try:
                session.feed_run("".join(prelude), skip_type_check=True)
                return self._run_on(self._feed(session))
            except monty.MontyError as error:
                return self._failed(self._explain(error))

    def resume(self, answers: list[Answer]) -> list[Wanted] | Finished:
        """One answer for each call that was wanted."""
        with self._mutex:
            if self._is_closed or self._waiting is None:
                return self._failed("It was stopped.")
            most = self._limits.memory // 4  # they are decoded outside the sandbox and its limit
            if sum(len(answer.text) for answer in answers) > most:
                return self._failed(f"The results that it waited for at once passed {most:,} characters.")
            call_ids = sorted(self._waiting.pending_call_ids)
            results = dict(zip(call_ids, map(_as_result, answers), strict=True))
            try:
                return self._run_on(self._waiting.resume(results))
            except monty.MontyError as error:
                return self._failed(self._explain(error))

    @property
    def is_computing(self) -> bool:
        """Whether another thread is in `start` or `resume`."""
        return self._mutex.locked()

    def close(self) -> None:
        """Give the worker back, or kill it if the program still computes."""
        self._is_closed = True
        if self.is_computing and self._worker_pid:
            with suppress(OSError):
                os.kill(self._worker_pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        with self._mutex, suppress(monty.MontyError):
            _with_a_worker.discard(self)
            self._waiting = self._worker_pid = None
            self._cleanup.close()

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
                # A call takes two, and the limit on calls is to come first.
                "max_suspensions": 3 * limits.calls + 1_000,
            },
            os_policy={
                "datetime": datetime.fromtimestamp(self._program.clock, UTC),
                "random_start": {"seed": self._program.seed},
                "sleep": "zero",
            },
        )

    def _feed(self, session: monty.MontySession) -> monty.SyncSnapshot:
        """Monty refuses a program for a mere warning, such as that a function is deprecated."""
        try:
            return session.feed_start(self._code, print_callback=self._printed)
        except monty.MontyTypingError as error:
            if not all(map(_HARMLESS_WARNING.match, error.display().splitlines())):
                raise
        return session.feed_start(self._code, print_callback=self._printed, skip_type_check=True)

    def _run_on(self, snapshot: monty.SyncSnapshot) -> list[Wanted] | Finished:
        made: dict[int, Wanted] = {}
        while not isinstance(snapshot, monty.FutureSnapshot):
            if isinstance(snapshot, monty.MontyComplete):
                return self._finished(snapshot, made.values())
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
            case self._host, (str(function), Mapping() as arguments) if function in self._functions:
                wanted = Wanted(function, self._arguments.text(arguments))
                self._calls += 1
                return wanted
        raise NameError(f"name {call.function_name!r} is not defined")

    def _finished(self, complete: monty.MontyComplete, abandoned: Iterable[Wanted]) -> Finished:
        try:
            value = Encoder(self._limits.output).plain(complete.output)
        except TooLarge:
            return self._failed(
                f"Its last expression passed the limit of {self._limits.output:,} characters."
            )
        except TypeError as error:
            return self._failed(f"Its last expression cannot be shown: {error}.")
        never_ran = sorted({*self._unawaited(), *(each.function for each in abandoned)})
        return Finished(self._printed.output, value, never_ran=tuple(never_ran))

    def _unawaited(self) -> list[str]:
        assert self._session is not None
        with suppress(monty.MontyError):  # the program has had its end, whatever becomes of the worker
            counts = self._session.feed_run("__unawaited", skip_type_check=True)
            if isinstance(counts, dict):
                return [name for name in self._functions if counts.get(name)]
        return []

    def _failed(self, failure: str) -> Finished:
        return Finished(self._printed.output, failure=failure)

    def _explain(self, error: monty.MontyError) -> str:
        if isinstance(error, monty.MontyTypingError):
            return self._type_problems(error)
        if isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError):
            return self._limit_in(error) or self._with_line(error)
        if isinstance(error, monty.MontyCrashedError) and error.timed_out:
            return self._out_of_time
        return f"Its sandbox crashed: {error}"

    def _type_problems(self, error: monty.MontyTypingError) -> str:
        if self._code.lstrip().startswith("```"):
            return "Nothing ran. Send the code alone, without Markdown fences."
        found = (line for line in error.display().splitlines() if not _HARMLESS_WARNING.match(line))
        problems = dict.fromkeys(
            re.sub(r"^program\.py:(\d+):\d+: \w+\[[\w-]+\]", r"line \1:", line) for line in found
        )
        return "\n".join(["Nothing ran. The type check found:", *list(problems)[:_MOST_PROBLEMS]])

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


def _as_result(answer: Answer) -> Any:
    if answer.kind == "error":
        return {"exception": RuntimeError(answer.text)}
    try:
        return {"return_value": from_json(answer.text) if answer.kind == "json" else answer.text}
    except ValueError as error:  # as for a number with thousands of digits
        return {"exception": RuntimeError(f"the call ran, but its result cannot be read: {error}")}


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
        for sandbox in list(_with_a_worker):
            if sandbox.is_computing:  # its worker would outlive this process
                sandbox.close()
        pool.__exit__(None, None, None)
