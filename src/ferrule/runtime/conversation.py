"""A conversation: its log, and the ways to go on with it.

Every way ends in `_drive`, which takes the log's lease, opens the run with a prompt or with decisions, and
runs the loop until the run ends or pauses.
"""

import asyncio
import threading
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Unpack

from ferrule.core.events import ToolCall
from ferrule.core.records import Owner, Prompt, Record
from ferrule.core.transcript import Transcript
from ferrule.errors import BusyError, JournalError, ModelError, OwnerError
from ferrule.runtime.blocking import wait_for
from ferrule.runtime.config import AgentConfig
from ferrule.runtime.decisions import Decision, Decisions, by_call
from ferrule.runtime.dumps import CopiedCalls, denies_all
from ferrule.runtime.held import pending_calls
from ferrule.runtime.logs import MemoryLog
from ferrule.runtime.loop import Loop
from ferrule.runtime.observers import observers_of
from ferrule.runtime.observers.streams import StreamObserver
from ferrule.runtime.opening import begin_run, resume_run
from ferrule.runtime.overrides import ConversationConfig
from ferrule.runtime.prompts import PromptLike, make_prompt, require_choice
from ferrule.runtime.recorder import Recorder
from ferrule.runtime.run import Run, T, latest_run
from ferrule.runtime.shutdown import DeferredSignals
from ferrule.runtime.state import RunState
from ferrule.runtime.steps import LocalSteps
from ferrule.runtime.stream import EventQueue, Stream
from ferrule.tools.tool import Tool

if TYPE_CHECKING:
    from ferrule.journal.log import JournalLog

_Opening = Prompt | dict[str, Decision]
_OPTIONS = {  # with what takes each
    "system": "agent.conversation()",
    "tools": "agent.conversation()",
    "owner": "agent.conversation()",
    "deps": "run() or resume()",
    "model": "a new Agent",
}


class Conversation(Generic[T]):
    """Made by `Agent.conversation` or `Agent.load`. It runs one prompt at a time, and remembers them all.

    It also keeps the latest `deps` that it was given, for later calls that give none.
    """

    def __init__(
        self,
        id: str,
        owner: str | None,
        config: ConversationConfig,
        log: "MemoryLog | JournalLog",
        copied: CopiedCalls | None = None,
    ) -> None:
        self.id = id
        self._config = config
        self._log = log
        self._owner = owner
        self._stored = None if isinstance(log, MemoryLog) else log
        self._copied = copied
        self._deps: Any = None
        self._exceptions: dict[str, BaseException] = {}
        self._running = threading.Lock()
        self._queue: EventQueue | None = None  # of the stream that is running

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _OPTIONS:  # it would be ignored
            raise AttributeError(f"a Conversation's {name} cannot be set: pass {name}= to {_OPTIONS[name]}")
        super().__setattr__(name, value)

    @property
    def owner(self) -> str | None:
        """Whose conversation this is, if it was opened with an owner."""
        return self._owner

    @property
    def history(self) -> list[Record]:
        """Every record so far. This waits for the journal, so async code should use `read_history`."""
        return wait_for(self.read_history()) if self._stored else list(self._log.transcript.records)

    @property
    def pending(self) -> list[ToolCall]:
        """The calls that wait for a person. As with `history`, async code should use `read_pending`."""
        return wait_for(self.read_pending()) if self._stored else self._pending_in(self._log.transcript)

    async def read_history(self) -> list[Record]:
        """Every record so far, with what other processes have added to the journal."""
        transcript = await self._latest()
        earlier = await self._stored.read_earlier() if self._stored else []
        return earlier + transcript.records

    async def read_pending(self) -> list[ToolCall]:
        """The calls that wait for a person, after what other processes have added to the journal."""
        return self._pending_in(await self._latest())

    def dump(self) -> str:
        """The conversation as JSON text, for `Agent.load`. This waits for the journal."""
        from ferrule.journal import codec

        records = self.history
        copied = self._copied_calls()
        has_journal = copied.had_journal if copied else self._stored is not None
        return codec.dump(self.id, records, has_journal=has_journal)

    async def run(
        self, prompt: PromptLike, *, deps: Any = None, tool_choice: str | Tool = "auto"
    ) -> "Run[T, Conversation[T]]":
        """Send a message, and go on until the run ends or pauses. Any held calls are closed as not run."""
        return await self._drive(self._prompt(prompt, tool_choice), deps)

    def run_sync(
        self, prompt: PromptLike, *, deps: Any = None, tool_choice: str | Tool = "auto"
    ) -> "Run[T, Conversation[T]]":
        """As `run`, from sync code."""
        return wait_for(self.run(prompt, deps=deps, tool_choice=tool_choice))

    def stream(
        self, prompt: PromptLike, *, deps: Any = None, tool_choice: str | Tool = "auto"
    ) -> "Stream[Run[T, Conversation[T]]]":
        """As `run`, but yields events as they happen, and last the Run."""
        return Stream(partial(self._drive, self._prompt(prompt, tool_choice), deps))

    async def resume(self, *, deps: Any = None, **decisions: Unpack[Decisions]) -> "Run[T, Conversation[T]]":
        """Go on after a pause, or with no decisions after a crash, a cancel or a ModelError.

        Raises ValueError, and changes nothing, if a decision cannot apply or the run's `deps` are missing.
        """
        return await self._drive(by_call(**decisions), deps)

    def resume_sync(self, *, deps: Any = None, **decisions: Unpack[Decisions]) -> "Run[T, Conversation[T]]":
        """As `resume`, from sync code."""
        return wait_for(self.resume(deps=deps, **decisions))

    def resume_stream(
        self, *, deps: Any = None, **decisions: Unpack[Decisions]
    ) -> "Stream[Run[T, Conversation[T]]]":
        """As `resume`, but yields events as they happen, and last the Run."""
        return Stream(partial(self._drive, by_call(**decisions), deps))

    def _prompt(self, prompt: PromptLike, tool_choice: str | Tool) -> Prompt:
        return make_prompt(prompt, tool_choice, self._config.resolve(self._log.transcript).toolbox.choices)

    async def _latest(self) -> Transcript:
        await self._log.refresh()
        require_owner(self.id, self._log.transcript, self._owner)
        return self._log.transcript

    def _pending_in(self, transcript: Transcript) -> list[ToolCall]:
        return pending_calls(transcript, self._config.resolve(transcript).toolbox, self._exceptions)

    def _copied_calls(self) -> CopiedCalls | None:
        if self._copied and self._copied.turn is self._log.transcript.turn:
            return self._copied
        return None

    async def _drive(
        self, opening: _Opening, deps: Any, queue: EventQueue | None = None
    ) -> "Run[T, Conversation[T]]":
        if self._queue and self._queue.closed:
            await _wait_for_dropped_stream(self._queue)
        if not self._running.acquire(blocking=False):
            raise BusyError(f"conversation {self.id!r} is already running; wait for it, or start another")
        self._queue = queue
        try:
            # A stranger must neither take the lease nor learn whether somebody has it.
            if self._stored and not self._stored.knows_owner:
                await self._log.refresh()
            require_owner(self.id, self._log.transcript, self._owner)
            async with self._log.lease():
                return await self._drive_with_lease(opening, self._deps if deps is None else deps, queue)
        except (ModelError, JournalError) as error:
            error.conversation = self
            raise
        finally:
            self._queue = None
            self._running.release()

    async def _drive_with_lease(
        self, opening: _Opening, deps: Any, queue: EventQueue | None
    ) -> "Run[T, Conversation[T]]":
        transcript = self._log.transcript
        require_owner(self.id, transcript, self._owner)
        agent = self._config.resolve(transcript)
        observers = observers_of(agent)
        if queue:
            observers.append(StreamObserver(queue.put))
        recorder = Recorder(self._log, self.id, observers, agent.toolbox, self._exceptions)
        run = RunState(
            agent.calls, recorder, deps=deps, emit=queue.put if queue else None, planner=agent.planner
        )
        if self._stored:
            run.locks = self._stored.journal.locks_for(self.id)
            run.read_whole = self._stored.read_whole
        steps = LocalSteps(agent, run)
        await self._open(opening, agent, steps)
        self._deps = deps
        loop = Loop(recorder, steps, agent.limits.seconds)
        if queue:
            loop.keep_pace = queue.wait_for_reader
            loop.drains_on_cancel = lambda: queue.closed
            queue.opened.set()
        with _signals_for(agent):
            await loop.run()
        pending = pending_calls(transcript, agent.toolbox, self._exceptions)
        return latest_run(transcript, self, pending, recorder.describe, agent.output)

    async def _open(self, opening: _Opening, agent: AgentConfig, steps: LocalSteps) -> None:
        run, transcript = steps.run, self._log.transcript
        overrides = self._config.overrides(transcript)
        if isinstance(opening, Prompt):
            require_choice(opening, agent.toolbox.choices)
            if self._owner is not None and not transcript.records:
                run.recorder.record(Owner(self._owner))
            await begin_run(agent, run, opening, overrides)
            return
        copied = self._copied_calls()
        journal = self._stored.journal if self._stored else None
        refusal = await copied.why_they_cannot_run(journal, self.id) if copied else None
        if refusal and not denies_all(transcript, opening):
            raise ValueError(refusal)
        await resume_run(agent, run, steps.checker, opening, overrides, may_run_open_calls=not refusal)


def require_owner(conversation_id: str, transcript: Transcript, owner: str | None) -> None:
    """Raises OwnerError unless the conversation is new, or has exactly this owner."""
    if transcript.owner == owner or not transcript.records:
        return
    if owner is None:
        raise OwnerError(f"conversation {conversation_id!r} has an owner: open it with owner=")
    raise OwnerError(f"conversation {conversation_id!r} does not belong to {owner!r}")


async def _wait_for_dropped_stream(queue: EventQueue) -> None:
    """Its run is finishing its writes, and the next should not fail as busy for that."""
    if queue.task and queue.task.get_loop() is asyncio.get_running_loop():
        await asyncio.wait([queue.task])


def _signals_for(agent: AgentConfig) -> AbstractContextManager[None]:
    return DeferredSignals() if agent.toolbox.has_writes else nullcontext()
