"""Takes the calls of MCP clients, and gives each to a `CallRunner` of its own.

Clients share no conversation, so what a transcript would do across calls is done here: calls that conflict
run in their order of arrival, a write of unknown outcome is not repeated, and cut results can be read on.
"""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ferrule.core import messages
from ferrule.core.calls import CallState
from ferrule.core.events import CallProgress, Delta, ToolCall
from ferrule.core.paging import page
from ferrule.core.records import Call, Checked, JsonObject, Result
from ferrule.core.repeats import same_call
from ferrule.core.scheduler import conflict
from ferrule.runtime.calls.runner import CallRunner
from ferrule.runtime.calls.values import checked_record
from ferrule.runtime.shutdown import DeferredSignals
from ferrule.tools.tool import Tool
from ferrule.tools.toolbox import Toolbox
from ferrule.tools.validation import Invalid

ReportProgress = Callable[[str], Awaitable[None]]

_MOST_KEPT_CHARS = 50_000_000  # of cut results, the oldest of which go first
_NO_APPROVER = (
    "Not run: {reason} This server cannot ask a person, so it refuses such calls. "
    "Its owner can start it with --client-approves, if the client asks first."
)
_STOPPED = (
    "Stopped part-way, since its agent's call to {call.name} needs a person's yes, and this server cannot "
    "ask for one. Its earlier calls may have taken effect. {call.reason}"
)
_UNKNOWN_BEFORE = "The outcome of the same call, made earlier, is unknown."


@dataclass(eq=False)
class _Job:
    """One call. `state` is checked only enough to place it in line, so that no rule's verdict is stale."""

    tool: Tool
    arguments: JsonObject
    state: CallState
    report: ReportProgress
    held: ToolCall | None = None  # the first call, its own or its agent's, that nobody could approve


class Intake:
    """The options are those of `make_server`."""

    def __init__(
        self, tools: Iterable[Tool], deps: Any, client_approves: bool, max_result_chars: int
    ) -> None:
        self.toolbox = Toolbox(tools)
        self._deps = deps
        self._client_approves = client_approves
        self._max_result_chars = max_result_chars
        self._line: dict[asyncio.Task[Result], CallState] = {}  # open calls, in their order of arrival
        self._cut: dict[str, str] = {}
        self._cut_chars = 0
        self._unknown: dict[str, list[Checked]] = {}  # by tool

    async def call(self, tool: Tool, arguments: JsonObject, report: ReportProgress) -> Result:
        """A cancel stops a read, or a call that has not begun. A write that has begun goes on to its end."""
        # The id is the key to a cut result, so other clients must not be able to guess it.
        call = Call(f"call_{os.urandom(16).hex()}", tool.name, json.dumps(arguments))
        if tool.name in self.toolbox.builtins:
            return self._read_on(tool, call)
        job = _Job(tool, arguments, _placed(tool, call), report)
        ahead = [
            task for task, other in self._line.items() if job.state.checked and conflict(job.state, other)
        ]
        task = asyncio.create_task(self._take_in_turn(job, ahead))
        self._line[task] = job.state
        task.add_done_callback(self._line.pop)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            task.cancel()  # only once, since a second cancel would abandon a write
            raise

    async def finish(self) -> None:
        """Wait for the calls that are still open."""
        if self._line:
            await asyncio.wait(self._line)

    async def _take_in_turn(self, job: _Job, ahead: list[asyncio.Task[Result]]) -> Result:
        tool, call_id, checked = job.tool, job.state.call.id, job.state.checked
        try:
            async with asyncio.timeout(tool.timeout):
                for earlier in reversed(ahead):  # the last one has usually waited for the rest
                    if not earlier.done():
                        await asyncio.wait([earlier])
        except TimeoutError:
            return Result(call_id, f"Not run: {messages.BUSY.format(seconds=tool.timeout)}", "not_run")
        if checked and any(same_call(earlier, checked) for earlier in self._unknown.get(tool.name, ())):
            return Result(call_id, _NO_APPROVER.format(reason=_UNKNOWN_BEFORE), "denied")
        result = await self._run(job)
        if checked and result.outcome == "unknown" and not (tool.idempotent or self._client_approves):
            self._unknown.setdefault(tool.name, []).append(checked)
        if result.whole:
            self._keep(call_id, result.whole)
        return result

    async def _run(self, job: _Job) -> Result:
        call_id = job.state.call.id
        reports: list[asyncio.Future[None]] = []

        async def approve(held: ToolCall) -> bool | None:
            """The client's person saw this call, but not those that an agent behind it goes on to make."""
            if self._client_approves and held.id == call_id:
                return True
            job.held = job.held or held
            return None

        def emit(delta: Delta) -> None:
            if isinstance(delta, CallProgress):
                reports.append(asyncio.ensure_future(job.report(delta.text)))

        runner = CallRunner.for_tools(
            [job.tool], deps=self._deps, approve=approve, max_result_chars=self._max_result_chars, emit=emit
        )
        with DeferredSignals(), suppress(asyncio.CancelledError):  # the runner gives it a result even then
            await runner.call(job.tool.name, job.arguments, call_id=call_id)
            await asyncio.gather(*reports)
        result = runner.transcript.calls[call_id].result
        assert result is not None
        if job.held is None or result.outcome == "ok":
            return result
        if job.held.id == call_id:
            return Result(call_id, _NO_APPROVER.format(reason=job.held.reason), "denied")
        return Result(call_id, _STOPPED.format(call=job.held), result.outcome)

    def _keep(self, call_id: str, whole: str) -> None:
        while self._cut and self._cut_chars + len(whole) > _MOST_KEPT_CHARS:
            oldest = next(iter(self._cut))
            self._cut_chars -= len(self._cut.pop(oldest))
        self._cut[call_id] = whole
        self._cut_chars += len(whole)

    def _read_on(self, read_result: Tool, call: Call) -> Result:
        try:
            _, values = read_result.validate(call.arguments)
            source, offset = values["call_id"], values.get("offset", 0)
            if source not in self._cut:
                raise Invalid("no cut result has that call_id, or it is no longer kept")
            whole = self._cut[source]
            if offset >= len(whole):
                raise Invalid(f"that result ends at character {len(whole)}")
        except Invalid as problem:
            return Result(call.id, f"Not run: bad arguments for {call.name}: {problem}.", "error")
        return Result(call.id, page(whole, source, offset, self._max_result_chars))


def _placed(tool: Tool, call: Call) -> CallState:
    state = CallState(call, sent=None, position=0)
    with suppress(Exception):  # the runner says what is wrong with it
        arguments, values = tool.validate(call.arguments)
        state.apply(checked_record(call.id, tool, arguments, values, key=""))
    return state
