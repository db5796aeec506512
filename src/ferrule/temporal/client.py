"""Starts, follows, approves and cancels runs that workers carry out. It needs none of the agent's code.

A prompt or a set of decisions goes to the conversation's workflow as a `Command`, in an update. The answer is
the first page of the records that came of it, and a `Follower` reads the rest by query. The `Run` is made
here from those records, as it is in process. A command has an id, so it is safe to send again.
"""

import asyncio
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, Generic, Unpack

from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import (
    Client,
    WithStartWorkflowOperation,
    WorkflowHandle,
    WorkflowQueryRejectedError,
    WorkflowUpdateFailedError,
)
from temporalio.common import QueryRejectCondition, WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, TemporalError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from ferrule.core.content import encodable
from ferrule.core.events import ToolCall
from ferrule.core.records import Record
from ferrule.core.transcript import Transcript
from ferrule.errors import FerruleError, ModelError
from ferrule.journal import codec
from ferrule.runtime.blocking import wait_for
from ferrule.runtime.calls.checker import Checker
from ferrule.runtime.config import CallConfig
from ferrule.runtime.decisions import Approve, Decision, Decisions, Deny, by_call
from ferrule.runtime.held import pending_calls, record_decisions
from ferrule.runtime.logs import MemoryLog
from ferrule.runtime.prompts import PromptLike, make_prompt, require_id
from ferrule.runtime.recorder import Recorder
from ferrule.runtime.run import Run, T, latest_run
from ferrule.runtime.state import RunState
from ferrule.runtime.stream import EventQueue, Stream
from ferrule.temporal import sizes, wire
from ferrule.temporal.connection import Store, connect, has_store, patiently
from ferrule.temporal.following import Follower
from ferrule.temporal.tracing import invocation
from ferrule.temporal.wire import CONVERSATION, QUEUE, Command, Cursor, Failure, Start, TranscriptPage
from ferrule.tools.failures import describe
from ferrule.tools.output import OutputType
from ferrule.tools.tool import Tool
from ferrule.tools.toolbox import Toolbox

_PATIENCE = 120  # seconds without a server, or without a worker to answer a query


class RemoteAgent(Generic[T]):
    """The agent that the workers of `queue` serve. `server` and `store` are as for `Worker`.

    Args:
        output_type: The type of `Run.output`, as the workers' agent has it.
        keep: How long a conversation stays open for another prompt, once its run has ended.
    """

    def __init__(
        self,
        server: str | Client,
        *,
        queue: str = QUEUE,
        output_type: type[T] | Any = str,
        store: Store | None = None,
        keep: timedelta = timedelta(days=30),
    ) -> None:
        if keep < timedelta(0):
            raise ValueError(f"keep must not be negative, not {keep}")
        self.queue = queue
        self._server = server
        self._store = store
        self._keep = keep.total_seconds()
        self._output = None if output_type is str else OutputType(output_type)
        self._client: Client | None = None

    async def run(
        self, prompt: PromptLike, *, tool_choice: str | Tool = "auto"
    ) -> "Run[T, RemoteConversation[T]]":
        """One run, in a conversation that closes when the run ends."""
        return await self._one_off().run(prompt, tool_choice=tool_choice)

    def run_sync(
        self, prompt: PromptLike, *, tool_choice: str | Tool = "auto"
    ) -> "Run[T, RemoteConversation[T]]":
        """As `run`, from sync code."""
        return self._one_off().run_sync(prompt, tool_choice=tool_choice)

    def stream(
        self, prompt: PromptLike, *, tool_choice: str | Tool = "auto"
    ) -> "Stream[Run[T, RemoteConversation[T]]]":
        """As `run`, but yields events as they happen, and last the Run."""
        return self._one_off().stream(prompt, tool_choice=tool_choice)

    async def start(self, prompt: PromptLike, *, tool_choice: str | Tool = "auto") -> "RemoteConversation[T]":
        """Begin a run without waiting for it, and return its conversation."""
        chat = self._one_off()
        await chat.start(prompt, tool_choice=tool_choice)
        return chat

    def conversation(
        self, id: str | None = None, *, system: str | None = None, owner: None = None
    ) -> "RemoteConversation[T]":
        """The conversation of that name in the namespace, which its first prompt begins."""
        require_id(id)
        if owner is not None:
            raise ValueError(
                "a conversation on Temporal cannot have an owner; make the user a part of its id"
            )
        return RemoteConversation(self, Start(self._keep), id=id, system=system)

    def load(self, text: str | bytes) -> "RemoteConversation[T]":
        """A new conversation that goes on from a dump, which may be of an in-process conversation."""
        try:
            transcript = Transcript(codec.load(text).records)
            if transcript.turn:
                raise ValueError("it has open calls, which must run only once; decide on them where they are")
            if transcript.owner is not None:
                raise ValueError("it has an owner, which a conversation on Temporal cannot have")
        except ValueError as error:
            raise ValueError(f"cannot load this conversation: {error}") from None
        return RemoteConversation(self, Start(self._keep, transcript.records))

    async def has_workers(self) -> bool:
        """Whether one has polled the queue in the last few minutes. Until one does, a prompt waits."""
        client = await self._connected()
        request = DescribeTaskQueueRequest(namespace=client.namespace, task_queue=TaskQueue(name=self.queue))
        try:
            description = await client.workflow_service.describe_task_queue(request, retry=True)
        except RPCError as error:
            raise FerruleError(f"Temporal gave no answer on the queue {self.queue!r}: {error}") from error
        return bool(description.pollers)

    def _one_off(self) -> "RemoteConversation[T]":
        return RemoteConversation(self, Start(keep=0))

    async def _connected(self) -> Client:
        if self._client is None:
            self._client = await connect(self._server, self._store)
        return self._client


class RemoteConversation(Generic[T]):
    """Like a `Conversation`, but its run goes on when a caller stops waiting. Only `cancel` stops it."""

    def __init__(
        self, agent: RemoteAgent[T], start: Start, *, id: str | None = None, system: str | None = None
    ) -> None:
        self.id = id or os.urandom(16).hex()
        self._workflow_id = wire.workflow_id(self.id)
        self._agent = agent
        self._start = start
        self._system = None if system is None else encodable(system)
        self._known: list[Record] = start.records  # replaced after each read, and never changed in place

    async def run(
        self, prompt: PromptLike, *, tool_choice: str | Tool = "auto"
    ) -> "Run[T, RemoteConversation[T]]":
        """Send a message, and wait until the run ends or pauses."""
        return await self._follow(self._prompted(prompt, tool_choice))

    def run_sync(
        self, prompt: PromptLike, *, tool_choice: str | Tool = "auto"
    ) -> "Run[T, RemoteConversation[T]]":
        """As `run`, from sync code."""
        return wait_for(self.run(prompt, tool_choice=tool_choice))

    def stream(
        self, prompt: PromptLike, *, tool_choice: str | Tool = "auto"
    ) -> "Stream[Run[T, RemoteConversation[T]]]":
        """As `run`, but yields events as they happen, and last the Run."""
        return Stream(partial(self._follow, self._prompted(prompt, tool_choice)))

    async def start(self, prompt: PromptLike, *, tool_choice: str | Tool = "auto") -> None:
        """Return once a worker has taken the prompt. From then on, the run cannot be lost."""
        with self._translated():
            await self._send(self._prompted(prompt, tool_choice), self._known)

    async def resume(self, **decisions: Unpack[Decisions]) -> "Run[T, RemoteConversation[T]]":
        """Go on after a pause, or with no decisions after a cancel or a ModelError."""
        return await self._follow(self._decided(decisions))

    def resume_sync(self, **decisions: Unpack[Decisions]) -> "Run[T, RemoteConversation[T]]":
        """As `resume`, from sync code."""
        return wait_for(self.resume(**decisions))

    def resume_stream(self, **decisions: Unpack[Decisions]) -> "Stream[Run[T, RemoteConversation[T]]]":
        """As `resume`, but yields events as they happen, and last the Run."""
        return Stream(partial(self._follow, self._decided(decisions)))

    async def result(self) -> "Run[T, RemoteConversation[T]]":
        """The latest run, once it has ended or paused."""
        return await self._follow(None)

    def follow(self) -> "Stream[Run[T, RemoteConversation[T]]]":
        """The events since the latest prompt or decisions, and last the Run."""
        return Stream(partial(self._follow, None))

    async def cancel(self) -> None:
        """Stop the run, or drop its held calls. Returns once started writes have finished."""
        with self._translated():
            handle = await self._handle()
            with _unless_closed():
                await handle.signal(wire.CANCEL)
            await self._read(self._known, until_it_stops=True)

    async def history(self) -> list[Record]:
        """Every record so far."""
        with self._translated():
            follower = await self._read(self._known, until_it_stops=False)
        return follower.transcript.records

    async def pending(self) -> list[ToolCall]:
        """The calls that wait for a person."""
        return pending_calls(Transcript(await self.history()))

    async def dump(self) -> str:
        """The conversation as JSON text, for `load` here or on an `Agent`."""
        return codec.dump(self.id, await self.history(), has_journal=True)

    def _prompted(self, prompt: PromptLike, tool_choice: str | Tool) -> Command:
        choice = tool_choice.name if isinstance(tool_choice, Tool) else tool_choice
        return self._command(prompt=make_prompt(prompt, "auto", ()), tool_choice=str(choice))

    def _decided(self, decisions: Decisions) -> Command:
        approvals: dict[str, Approve] = {}
        denials: dict[str, Deny] = {}
        for call_id, decision in by_call(**decisions).items():
            if isinstance(decision, Deny):
                denials[call_id] = replace(decision, reason=encodable(decision.reason))
            elif isinstance(decision, Approve):
                # This refuses a NaN, which on the way would become null, and so the parameter's default.
                json.dumps(decision.arguments, allow_nan=False, default=str)
                approvals[call_id] = decision
        return self._command(approvals=approvals, denials=denials)

    def _command(self, **fields: Any) -> Command:
        return Command(os.urandom(8).hex(), self._agent.queue, has_store=False, system=self._system, **fields)

    async def _follow(
        self, command: Command | None, queue: EventQueue | None = None
    ) -> "Run[T, RemoteConversation[T]]":
        """Send the command, if there is one, and read until the run stops. `queue` gets the events."""
        known = self._known  # the first page goes on from these, whatever other tasks read meanwhile
        streams = queue is not None
        traced = invocation(self._agent.queue, self.id) if command else nullcontext("")
        with traced as traceparent, self._translated():
            page = None
            if command:
                command = replace(command, streams=streams, waits=not streams, traceparent=traceparent)
                page = await self._send(command, known)
            if queue:
                queue.opened.set()
            if streams and page is None:  # a follower who joins late hears the whole run
                known = []
            follower = await self._read(known, until_it_stops=True, first_page=page, queue=queue)
            if follower.failure:
                raise follower.failure.error()
        transcript = follower.transcript
        if command and page is None:
            await _require_agreement(self.id, transcript, command.decisions)
        pending = pending_calls(transcript)
        if not transcript.has_prompt or not (pending or transcript.run.ended):
            raise FerruleError(f"conversation {self.id!r} has no run, or a newer prompt has taken its place")
        return latest_run(transcript, self, pending, follower.describe, self._agent._output)

    async def _send(self, command: Command, known: list[Record]) -> TranscriptPage | None:
        """The page after `known`. None if the conversation has closed."""
        client = await self._agent._connected()
        command = replace(command, has_store=has_store(client), cursor=Cursor(len(known), notes=0))
        size = sum(map(sizes.size_of, self._start.records))
        if command.prompt:
            size += sizes.size_of(command.prompt)
        sizes.require_fit("what is to be sent", size, command.has_store)
        may_begin = command.prompt is not None or bool(self._start.records)
        update = self._start_and_update if may_begin else self._update
        with _unless_closed():
            page: TranscriptPage = await patiently(partial(update, command))
            if page.segment.failure and not page.segment.opened:  # the command was refused
                raise page.segment.failure.error()
            self._start = replace(self._start, records=[])
            return page
        if command.prompt:
            await self._require_carried_out(command)
        return None

    async def _update(self, command: Command) -> TranscriptPage:
        handle = await self._handle()
        page: TranscriptPage = await handle.execute_update(
            wire.COMMAND, command, id=command.id, result_type=TranscriptPage
        )
        return page

    async def _start_and_update(self, command: Command) -> TranscriptPage:
        client = await self._agent._connected()
        start: WithStartWorkflowOperation[Any, Any] = WithStartWorkflowOperation(
            CONVERSATION,
            self._start,
            id=self._workflow_id,
            task_queue=self._agent.queue,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,  # or it would forget what it has done
        )
        # The SDK gives any failure to the handle too, and asyncio would report it as unread.
        asyncio.gather(start.workflow_handle(), return_exceptions=True)
        page: TranscriptPage = await client.execute_update_with_start_workflow(
            wire.COMMAND, command, start_workflow_operation=start, id=command.id, result_type=TranscriptPage
        )
        return page

    async def _require_carried_out(self, command: Command) -> None:
        """A closed conversation may have taken this very prompt, and only its answer was lost."""
        page = await self._page(Cursor(len(self._known)))
        if page.segment.command_id != command.id:
            raise ValueError(
                f"conversation {self.id!r} has closed. To go on from it, use agent.load(await chat.dump()); "
                "a conversation from agent.conversation() stays open"
            )

    async def _read(
        self,
        known: list[Record],
        *,
        until_it_stops: bool,
        first_page: TranscriptPage | None = None,
        queue: EventQueue | None = None,
    ) -> Follower:
        """Read on from `known`, as far as the run that is the latest now goes."""
        follower = Follower(self.id, known, queue, until_it_stops)
        await follower.follow(first_page, self._page)
        self._known = follower.transcript.records.copy()
        return follower

    async def _page(self, cursor: Cursor) -> TranscriptPage:
        """If the workflow was terminated or the like, the page says that its run has failed."""
        handle = await self._handle()
        query = partial(handle.query, wire.PAGE, cursor, result_type=TranscriptPage)
        query_if_intact = partial(query, reject_condition=QueryRejectCondition.NOT_COMPLETED_CLEANLY)
        try:
            page: TranscriptPage = await patiently(query_if_intact, _PATIENCE)
            return page
        except WorkflowQueryRejectedError as error:
            status = error.status.name if error.status else "closed"
        if status == "CONTINUED_AS_NEW":
            return await self._page(cursor)
        last_page: TranscriptPage = await patiently(query, _PATIENCE)
        failure = Failure(f"the workflow of conversation {self.id!r} was {status.lower()}, and cannot go on")
        return replace(last_page, segment=replace(last_page.segment, running=False, failure=failure))

    async def _handle(self) -> WorkflowHandle[Any, Any]:
        client = await self._agent._connected()
        return client.get_workflow_handle(self._workflow_id)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        """Raise ferrule's errors in the place of Temporal's."""
        try:
            yield
        except ModelError as error:
            error.conversation = self
            raise
        except TemporalError as error:
            cause = error.cause if isinstance(error, WorkflowUpdateFailedError) else None
            if isinstance(cause, ApplicationError):
                raise Failure(cause.message, cause.type or "").error() from None
            if _is_not_found(error):
                raise ValueError(f"there is no conversation {self.id!r}: {error}") from None
            reason = describe(error.cause or error)
            raise FerruleError(f"Temporal gave no answer on conversation {self.id!r}: {reason}") from error


async def _require_agreement(conversation_id: str, ended: Transcript, decisions: dict[str, Decision]) -> None:
    """Raise ValueError for a decision that contradicts what happened, where no workflow is left to say so."""
    recorder = Recorder(MemoryLog(ended.records), conversation_id)
    run = RunState(CallConfig(Toolbox(())), recorder)
    await record_decisions(run, Checker(run), decisions)


@contextmanager
def _unless_closed() -> Iterator[None]:
    """Leave the block quietly if the workflow has closed."""
    try:
        yield
    except TemporalError as error:
        closed_meanwhile = getattr(error.cause, "type", None) == "AcceptedUpdateCompletedWorkflow"
        if not (closed_meanwhile or _is_not_found(error) or isinstance(error, WorkflowAlreadyStartedError)):
            raise


def _is_not_found(error: TemporalError) -> bool:
    return isinstance(error, RPCError) and error.status == RPCStatusCode.NOT_FOUND
