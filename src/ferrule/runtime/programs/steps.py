"""`Steps` for one program, whose sandbox has the turn wherever an agent's model would."""

import asyncio
import re
import time
from collections import deque
from functools import partial
from typing import Any

from pydantic_core import from_json, to_json

from ferrule.core.calls import CallState
from ferrule.core.records import Call, Ended, Opened, Result
from ferrule.core.transcript import Transcript
from ferrule.runtime.calls.runner import LocalCallSteps
from ferrule.runtime.ports import TimeLimit
from ferrule.runtime.programs.sandbox import Answer, Finished, Sandbox, Wanted
from ferrule.runtime.state import RunState
from ferrule.threads import in_thread, start_thread
from ferrule.tools.run_code import ProgramLimits
from ferrule.tools.stubs import EARLIER_RESULT, IMPORTS, function_name

_IDLE_SECONDS = 5  # a turn that takes longer, as one with a question does, gives the worker back meanwhile
_UNSAVED_SECONDS = 1

_EARLIER_RESULT_STUB = f"async def {EARLIER_RESULT}(*, call_id: str) -> Any: ..."
_DIVERGED = "It was stopped, because after a pause it did not make the same calls as before."


class ProgramSteps(LocalCallSteps):
    """`run` is the program's own, and `outer` that of the agent which wrote it. Call `close` at the end."""

    def __init__(self, code: str, limits: ProgramLimits, run: RunState, outer: RunState) -> None:
        super().__init__(run)
        self._code = code
        self._limits = limits
        self._outer = outer
        self._transcript = run.recorder.transcript
        self._stubs = run.config.toolbox.stubs
        self._removed: dict[str, str] = {}  # by function, the tools that it called and that are now gone
        self._sandbox: Sandbox | None = None
        self._wanted: list[Wanted] = []  # what the sandbox waits for
        self._answered = 0  # how many of the recorded calls' results it has had
        self._idle_timer: asyncio.TimerHandle | None = None
        self._finished: Finished | None = None
        self._writes_flushed = self._transcript.writes_finished
        self._flushed_at = time.monotonic()

    async def ask(self, time_limit: TimeLimit) -> None:
        """See `Steps.ask`. This opens the program's next turn of calls, or records its end."""
        outcome = await self._catch_up()
        recorder = self.run.recorder
        if isinstance(outcome, Finished):
            self._finished = outcome
            recorder.record(Ended("done", answered=not outcome.failure))
            return
        for call in outcome:
            recorder.record(Opened(call))
        self._idle_timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self.close)

    async def outcome(self) -> Finished:
        """Of a program that has ended, be it in a process that then died."""
        outcome = self._finished or await self._catch_up()
        return outcome if isinstance(outcome, Finished) else Finished("", failure=_DIVERGED)

    def needs_flush(self) -> bool:
        """For `Loop`. A lost read is only made again, and on Temporal each flush adds to the history."""
        turn, writes, now = self._transcript.turn, self._transcript.writes_finished, time.monotonic()
        is_due = writes != self._writes_flushed or now > self._flushed_at + _UNSAVED_SECONDS
        if is_due or (turn and any(state.is_held for state in turn.ready.values())):
            self._writes_flushed, self._flushed_at = writes, now
            return True
        return False

    def close(self) -> None:
        """Give the worker back. If the program is to go on, it is then replayed."""
        if self._idle_timer:
            self._idle_timer.cancel()
        sandbox, self._sandbox = self._sandbox, None
        if sandbox:
            start_thread(sandbox.close)

    async def _catch_up(self) -> list[Call] | Finished:
        """Run the program until it has ended, or makes calls that are not yet on record."""
        if self._idle_timer:
            self._idle_timer.cancel()
        recorded = self._transcript.run.calls
        outcome = await self._start() if self._sandbox is None else self._wanted
        while not isinstance(outcome, Finished):
            self._wanted = outcome
            calls = self._as_calls(outcome)
            if calls and self._answered == len(recorded):
                return calls
            states = recorded[self._answered : self._answered + len(calls)]
            if [state.call for state in states] != calls[: len(states)]:
                return Finished("", failure=_DIVERGED)
            if len(states) < len(calls):  # a crash came while this turn was being recorded
                return calls[len(states) :]
            answers = await self._answers(outcome, deque(states))
            self._answered += len(calls)
            assert self._sandbox is not None
            outcome = await in_thread(partial(self._sandbox.resume, answers))
        if self._answered < len(recorded) and not outcome.failure:
            return Finished(outcome.printed, failure=_DIVERGED)
        return outcome

    async def _start(self) -> list[Wanted] | Finished:
        program, recorded = self._transcript.program, self._transcript.run.calls
        assert program is not None
        self._sandbox = Sandbox(self._code, program, self._limits)
        self._answered = 0
        # Of a thousand tools, only those that the program may name are worth declaring.
        words = dict.fromkeys(re.findall(r"\w+", self._code))
        stubs = [self._stubs.by_name[word] for word in words if word in self._stubs.by_name]
        functions = {EARLIER_RESULT, *(stub.name for stub in stubs)}
        removed = {state.call.name for state in recorded} - self._stubs.by_tool.keys()
        self._removed = {function_name(tool): tool for tool in sorted(removed)}
        functions.update(self._removed)
        classes = {name for stub in stubs for name in stub.classes if name in words}
        source = "\n".join([IMPORTS, _EARLIER_RESULT_STUB, self._stubs.source(stub.tool for stub in stubs)])
        start = partial(self._sandbox.start, sorted(functions), sorted(classes), None if recorded else source)
        return await in_thread(start)

    def _as_calls(self, wanted: list[Wanted]) -> list[Call]:
        """Those that are to tools. Their ids are unique in the conversation, and the same on a replay."""
        assert self._transcript.program is not None
        prefix = f"{self._transcript.program.seed:08x}"
        calls: list[Call] = []
        for each in wanted:
            if each.function != EARLIER_RESULT:
                calls.append(self._as_call(f"{prefix}-{self._answered + len(calls) + 1}", each))
        return calls

    def _as_call(self, call_id: str, wanted: Wanted) -> Call:
        stub = self._stubs.by_name.get(wanted.function)
        if stub is None:
            return Call(call_id, self._removed[wanted.function], wanted.arguments)
        if not stub.parameters:
            return Call(call_id, stub.tool, wanted.arguments)
        arguments = {
            stub.parameters.get(name, name): value for name, value in from_json(wanted.arguments).items()
        }
        return Call(call_id, stub.tool, to_json(arguments).decode())

    async def _answers(self, wanted: list[Wanted], states: deque[CallState]) -> list[Answer]:
        answers = []
        for each in wanted:
            if each.function == EARLIER_RESULT:
                answers.append(await self._earlier_result(from_json(each.arguments).get("call_id")))
            else:
                state = states.popleft()
                assert state.result is not None
                answers.append(_answer(state.call.name, state.result))
        return answers

    async def _earlier_result(self, call_id: Any) -> Answer:
        """Only of an earlier turn: that never changes, and any outside text in it has marked the program."""
        transcript: Transcript = self._outer.recorder.transcript
        turn = {state.call.id for state in transcript.turn.calls} if transcript.turn else set()
        if not isinstance(call_id, str) or call_id in turn or not transcript.has_call(call_id):
            return Answer(f"no call of an earlier turn has the id {str(call_id)[:80]!r}", "error")
        if call_id not in transcript.calls and self._outer.read_whole:
            transcript = await self._outer.read_whole()
        state = transcript.calls[call_id]
        assert state.result is not None
        return _answer(state.call.name, state.result)


def _answer(tool: str, result: Result) -> Answer:
    """From the record and not from the tool's own value, so that a replay gets exactly the same."""
    text = result.whole or result.text
    if result.outcome != "ok":
        return Answer(f"{tool}: {text}", "error")
    if result.is_incomplete:
        return Answer(f"{tool} ran, but its result is too large to be kept whole", "error")
    return Answer(text, "json" if result.is_json else "text")
