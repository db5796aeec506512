"""A conversation: its transcript, and the ways to go on with it. All of them end in one driver."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, Generic, Unpack

from ferrule.core import messages
from ferrule.core.closing import close_all
from ferrule.core.events import ToolCall
from ferrule.core.records import Ended, Prompt, Record, Setup
from ferrule.core.transcript import Transcript
from ferrule.errors import BusyError, JournalError, ModelError
from ferrule.runtime.blocking import wait_for
from ferrule.runtime.decisions import Decision, Decisions, Deny, by_call
from ferrule.runtime.driver import Driver
from ferrule.runtime.pending import held_calls, weigh
from ferrule.runtime.prompts import PromptLike, make_prompt
from ferrule.runtime.run import Run, T
from ferrule.runtime.session import Session
from ferrule.runtime.setups import set_up
from ferrule.runtime.stream import Outbox, Stream
from ferrule.tools.tool import Tool

_Opening = Callable[[Driver], Awaitable[None]]


class Conversation(Generic[T]):
    """Made by `Agent.conversation`. It runs one prompt at a time, and remembers them all."""

    def __init__(self, session: Session, setup: Setup, *, own_system: bool = False) -> None:
        self.id = session.conversation_id
        self._session = session
        self._setup = setup
        self._own_system = own_system
        self._running = threading.Lock()
        # Open calls that came from a dump. Nothing but a journal can tell that no copy has run them.
        self._copied = None if session.keeper else session.transcript.turn

    @property
    def history(self) -> list[Record]:
        return list(self._latest().records)

    @property
    def pending(self) -> list[ToolCall]:
        """The calls that wait for a person."""
        self._latest()
        return held_calls(self._session)

    def dump(self) -> str:
        """The conversation as JSON text, for `Agent.load`."""
        from ferrule.journal import codec

        return codec.dump(self.id, self.history)

    async def run(self, prompt: PromptLike, *, deps: Any = None, tool_choice: str | Tool = "auto") -> Run[T]:
        return await self._drive(self._prompted(prompt, tool_choice), deps)

    def run_sync(self, prompt: PromptLike, *, deps: Any = None, tool_choice: str | Tool = "auto") -> Run[T]:
        return wait_for(self.run(prompt, deps=deps, tool_choice=tool_choice))

    def stream(
        self, prompt: PromptLike, *, deps: Any = None, tool_choice: str | Tool = "auto"
    ) -> Stream[Run[T]]:
        return Stream(partial(self._drive, self._prompted(prompt, tool_choice), deps))

    async def resume(self, *, deps: Any = None, **decisions: Unpack[Decisions]) -> Run[T]:
        """Go on after a pause, or with no decisions after a crash, a cancel or a ModelError."""
        return await self._drive(partial(self._take, by_call(**decisions)), deps)

    def resume_sync(self, *, deps: Any = None, **decisions: Unpack[Decisions]) -> Run[T]:
        return wait_for(self.resume(deps=deps, **decisions))

    def resume_stream(self, *, deps: Any = None, **decisions: Unpack[Decisions]) -> Stream[Run[T]]:
        return Stream(partial(self._drive, partial(self._take, by_call(**decisions)), deps))

    def _prompted(self, prompt: PromptLike, tool_choice: str | Tool) -> _Opening:
        return partial(self._begin, make_prompt(prompt, tool_choice, self._session.toolbox.own))

    async def _begin(self, prompt: Prompt, _: Driver) -> None:
        self._close_open_calls(messages.SUPERSEDED)
        await set_up(self._session, self._setup, prompt, self._own_system)
        self._session.record(prompt)

    async def _take(self, decisions: dict[str, Decision], driver: Driver) -> None:
        """Apply all of the decisions, or none."""
        session, transcript = self._session, self._session.transcript
        if not transcript.run.prompt.parts:
            raise ValueError(f"conversation {self.id!r} has nothing to resume: it has had no prompt")
        records = await weigh(session, driver.gate, decisions)
        copied = transcript.turn is not None and transcript.turn is self._copied
        if copied and not all(isinstance(decisions.get(call.id), Deny) for call in held_calls(session)):
            raise ValueError(
                "the held calls of a loaded dump can be approved only through a journal, which makes sure "
                "that they run once: pass journal= to the Agent, or deny them all"
            )
        if not transcript.run.ended:
            await set_up(session, self._setup, transcript.run.prompt, self._own_system)
        for owner, record in records:
            owner.record(record)
        if copied:
            self._close_open_calls(messages.CANCELLED)
        driver.recover()  # after the decisions: a yes from before a crash must not also cover a second run

    def _close_open_calls(self, not_run: str) -> None:
        for record in close_all(self._session.transcript, messages.CRASH, not_run):
            self._session.record(record)

    def _latest(self) -> Transcript:
        if self._session.keeper and self._running.acquire(blocking=False):
            try:
                self._catch_up()
            finally:
                self._running.release()
        return self._session.transcript

    def _catch_up(self) -> None:
        if keeper := self._session.keeper:
            keeper.catch_up()
            self._session.transcript = keeper.transcript

    async def _drive(self, opening: _Opening, deps: Any, outbox: Outbox | None = None) -> Run[T]:
        session = self._session
        left = session.outbox
        if left and left.closed and left.task and left.task.get_loop() is asyncio.get_running_loop():
            await asyncio.wait([left.task])  # a stream that was dropped, and is finishing its writes
        if not self._running.acquire(blocking=False):
            raise BusyError(f"conversation {self.id!r} is already running; wait for it, or start another")
        try:
            session.deps, session.outbox = deps, outbox
            async with session.keeper.lease() if session.keeper else nullcontext():
                self._catch_up()
                driver = Driver(session)
                await opening(driver)
                if outbox:
                    outbox.opened.set()
                await driver.drive()
            return outcome(session, held_calls(session), self)
        except (ModelError, JournalError) as error:
            error.conversation = self
            raise
        finally:
            session.deps = session.outbox = session.telemetry = None
            self._running.release()


def outcome(session: Session, pending: list[ToolCall], conversation: Conversation[T]) -> Run[T]:
    run = session.transcript.run
    waiting = ", ".join(dict.fromkeys(call.name for call in pending))
    ended = run.ended or Ended("paused", answered=False, reason=f"approval is needed for {waiting}")
    # A call that has ended never changes, so its record can wait until someone wants it.
    calls, still_open = run.calls.copy(), {s: session.report(s) for s in session.transcript.open_calls}
    return Run(
        ended.status,
        run.reply.text if run.reply else "",
        ended.reason,
        pending,
        run.usage,
        conversation,
        ended.answered,
        session.settings.output,
        lambda: [still_open.get(state) or session.report(state) for state in calls],
    )


def require_id(id: str | None) -> None:
    if id is not None and not (isinstance(id, str) and 0 < len(id) <= 200 and id.isprintable()):
        raise ValueError(f"a conversation id is 1 to 200 printable characters, not {id!r}")
