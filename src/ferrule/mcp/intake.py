"""Takes calls from outside, and puts each through the one loop, as a conversation of a single call."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

from pydantic_core import to_jsonable_python

from ferrule.core import messages
from ferrule.core.events import CallEnd, CallProgress, ToolCall
from ferrule.core.paging import page
from ferrule.core.records import Call, Checked, JsonObject, Reply, Result
from ferrule.core.request import Request
from ferrule.core.turn import CallState, conflict
from ferrule.runtime.agent import Agent
from ferrule.runtime.stream import Stream
from ferrule.tools.tool import Tool
from ferrule.tools.toolbox import Toolbox
from ferrule.tools.validation import Invalid

Report = Callable[[str], Awaitable[None]]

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
    """One call. It is also the model of that call's conversation, with the call as its only reply."""

    call: Call
    fingerprints: set[bytes]  # as sent, and as it would run: spellings may differ, and so may defaults
    withdrawn: asyncio.Event = field(default_factory=asyncio.Event)
    name = "mcp-client"
    context_window = 1_000_000

    async def respond(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        return Reply(calls=(self.call,))

    async def approve(self, held: ToolCall) -> bool | None:
        """The client's person saw this call, but not those that an agent behind it goes on to make."""
        return held.id == self.call.id or None


class Intake:
    def __init__(
        self, tools: Iterable[Tool], deps: Any, client_approves: bool, max_result_chars: int
    ) -> None:
        self.toolbox = Toolbox(tools)
        self._deps = deps
        self._client_approves = client_approves
        self._most = max_result_chars
        self._line: dict[asyncio.Task[Result], CallState] = {}  # open calls, in their order of arrival
        self._cut: dict[str, str] = {}
        self._cut_chars = 0
        self._unknown: set[bytes] = set()

    async def call(self, tool: Tool, arguments: JsonObject, report: Report) -> Result:
        """A cancel stops a read, or a call that has not begun. A write that has begun goes on to its end."""
        # The id is the key to a cut result, so other clients must not be able to guess it.
        call = Call(f"call_{os.urandom(16).hex()}", tool.name, json.dumps(arguments))
        if tool.name in self.toolbox.builtins:
            return self._read_on(tool, call)
        state, values = _as_checked(tool, call)
        job = _Job(call, {_fingerprint(tool, arguments), _fingerprint(tool, values or arguments)})
        ahead = [task for task, other in self._line.items() if state.checked and conflict(state, other)]
        task = asyncio.create_task(self._take(tool, job, ahead, report))
        self._line[task] = state
        task.add_done_callback(self._line.pop)
        try:
            return await asyncio.shield(task)
        finally:
            job.withdrawn.set()

    async def finish(self) -> None:
        if self._line:
            await asyncio.wait(self._line)

    async def _take(self, tool: Tool, job: _Job, ahead: list[asyncio.Task[Result]], report: Report) -> Result:
        call = job.call
        try:
            async with asyncio.timeout(tool.timeout):
                for earlier in reversed(ahead):  # the last one has usually waited for the rest
                    if not earlier.done():
                        await asyncio.wait([earlier])
        except TimeoutError:
            return Result(call.id, messages.BUSY.format(seconds=tool.timeout), "not_run")
        if job.fingerprints & self._unknown:
            return Result(call.id, _NO_APPROVER.format(reason=_UNKNOWN_BEFORE), "denied")
        result = await self._run(tool, job, report)
        if result.outcome == "unknown" and not (tool.idempotent or self._client_approves):
            self._unknown |= job.fingerprints
        if result.whole:
            self._keep(call.id, result.whole)
        return result

    async def _run(self, tool: Tool, job: _Job, report: Report) -> Result:
        approve = job.approve if self._client_approves else None
        chat = Agent(job, [tool], approve=approve, max_result_chars=self._most).conversation()
        if not job.withdrawn.is_set():
            async with chat.stream("An MCP client calls.", deps=self._deps) as stream:
                following = asyncio.create_task(_follow(stream, report))
                following.add_done_callback(lambda _: job.withdrawn.set())
                await job.withdrawn.wait()
            await following
        if (held := chat.pending) and "/" in held[0].id:
            return Result(job.call.id, _STOPPED.format(call=held[0]), "error")
        if held:
            return Result(job.call.id, _NO_APPROVER.format(reason=held[0].reason), "denied")
        results = (record for record in chat.history if isinstance(record, Result))
        return next(results, Result(job.call.id, messages.CANCELLED, "not_run"))

    def _keep(self, call_id: str, whole: str) -> None:
        while self._cut and self._cut_chars + len(whole) > _MOST_KEPT_CHARS:
            self._cut_chars -= len(self._cut.pop(next(iter(self._cut))))
        self._cut[call_id] = whole
        self._cut_chars += len(whole)

    def _read_on(self, read_result: Tool, call: Call) -> Result:
        try:
            _, values = read_result.validate(call.arguments)
            source, offset = values["call_id"], values.get("offset", 0)
            if source not in self._cut:
                raise Invalid("no cut result has that call_id, or it is no longer kept")
            if offset >= len(whole := self._cut[source]):
                raise Invalid(f"that result ends at character {len(whole)}")
        except Invalid as problem:
            return Result(call.id, f"Not run: bad arguments for {call.name}: {problem}.", "error")
        return Result(call.id, page(whole, source, offset, self._most))


def _as_checked(tool: Tool, call: Call) -> tuple[CallState, Any]:
    """Enough to place the call in line. The loop judges it when its turn comes, so no rule is stale."""
    state, plain = CallState(call, call, 0), None
    with suppress(Exception):  # the loop says what is wrong with it
        arguments, values = tool.validate(call.arguments)
        state.checked = Checked(call.id, arguments, tool.effect, tool.lock_names(values))
        plain = to_jsonable_python(values, bytes_mode="hex", fallback=repr)
    return state, plain


def _fingerprint(tool: Tool, arguments: JsonObject) -> bytes:
    return blake2b(json.dumps([tool.name, arguments], sort_keys=True).encode()).digest()


async def _follow(stream: Stream[Any], report: Report) -> None:
    """The loop keeps its reader's pace, so stopping at the call's end spares a second request."""
    async for event in stream:
        if isinstance(event, CallProgress):
            await report(event.text)
        elif isinstance(event, CallEnd):
            return
