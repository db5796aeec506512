"""Starts, follows, approves and cancels runs that workers carry out. It needs none of the agent's code."""

import asyncio
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, Generic, Unpack, cast

from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import (
    Client,
    WithStartWorkflowOperation,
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
from ferrule.runtime.decisions import Approve, Decisions, Deny, by_call
from ferrule.runtime.held import pending_calls
from ferrule.runtime.prompts import PromptLike, make_prompt, require_id
from ferrule.runtime.run import Run, T, latest_run
from ferrule.runtime.stream import EventQueue, Stream
from ferrule.temporal import sizes, wire
from ferrule.temporal.connection import Store, connect, has_store, patiently
from ferrule.temporal.following import Follower
from ferrule.temporal.tracing import invocation
from ferrule.temporal.wire import CONVERSATION, QUEUE, Command, Cursor, Failure, Start, TranscriptPage
from ferrule.tools.failures import describe
from ferrule.tools.output import OutputType
from ferrule.tools.tool import Tool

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

    def conversation(self, id: str | None = None, *, system: str | None = None) -> "RemoteConversation[T]":
        """The conversation of that name in the namespace, which its first prompt begins."""
        require_id(id)
        return RemoteConversation(self, id, Start(self._keep), system)

    def load(self, text: str | bytes) -> "RemoteConversation[T]":
        """A new conversation that goes on from a dump, be it of an in-process one."""
        try:
            transcript = Transcript(codec.load(text).records)
            if transcript.turn:
                raise ValueError("it has open calls, which must run only once; decide on them where they are")
        except ValueError as error:
            raise ValueError(f"cannot load this conversation: {error}") from None
        return RemoteConversation(self, None, Start(self._keep, transcript.records), None)

    async def has_workers(self) -> bool:
        """Whether one has polled the queue in the last few minutes. Until one does, a prompt waits."""
        client = await self._connected()
        request = DescribeTaskQueueRequest(namespace=client.namespace, task_queue=TaskQueue(name=self.queue))
        try:
            return bool((await client.workflow_service.describe_task_queue(request, retry=True)).pollers)
        except RPCError as error:
            raise FerruleError(f"Temporal gave no answer on the queue {self.queue!r}: {error}") from error

    def _one_off(self) -> "RemoteConversation[T]":
        return RemoteConversation(self, None, Start(0), None)

    async def _connected(self) -> Client:
        self._client = self._client or await connect(self._server, self._store)
        return self._client


class RemoteConversation(Generic[T]):
    """Like a `Conversation`, but its run goes on when a caller stops waiting. Only `cancel` stops it."""

    def __init__(self, agent: RemoteAgent[T], id: str | None, start: Start, system: str | None) -> None:
        self.id = id or os.urandom(16).hex()
        self._workflow_id = wire.workflow_id(self.id)
        self._agent = agent
        self._start = start
        self._system = system and encodable(system)
        self._known: list[Record] = start.records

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
        """Return once a worker has taken the prompt, from when on the run cannot be lost."""
        with self._translated():
            await self._send(self._prompted(prompt, tool_choice))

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
            handle = (await self._agent._connected()).get_workflow_handle(self._workflow_id)
            with _unless_closed():
                await handle.signal(wire.CANCEL)
            await self._read(None, None, until_it_stops=True)

    async def history(self) -> list[Record]:
        """Every record so far."""
        with self._translated():
            return (await self._read(None, None, until_it_stops=False)).transcript.records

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
        each = by_call(**decisions).items()
        edits = [*(decisions.get("edit") or {}).values()]
        json.dumps(edits, allow_nan=False, default=str)  # on the way, a NaN would become null: the default
        return self._command(
            approvals={key: value for key, value in each if isinstance(value, Approve)},
            denials={key: Deny(encodable(value.reason)) for key, value in each if isinstance(value, Deny)},
        )

    def _command(self, **fields: Any) -> Command:
        return Command(os.urandom(8).hex(), self._agent.queue, False, system=self._system, **fields)

    async def _follow(
        self, command: Command | None, queue: EventQueue | None = None
    ) -> "Run[T, RemoteConversation[T]]":
        traced = invocation(self._agent.queue, self.id) if command else nullcontext("")
        with traced as traceparent, self._translated():
            page = None
            if command:
                page = await self._send(
                    replace(command, streams=bool(queue), waits=not queue, traceparent=traceparent)
                )
            if queue:
                queue.opened.set()
            follower = await self._read(page, queue, until_it_stops=True)
            if follower.failure:
                raise follower.failure.error()
        transcript = follower.transcript
        pending = pending_calls(transcript)
        if not transcript.has_prompt or not (pending or transcript.run.ended):
            raise FerruleError(f"conversation {self.id!r} has no run, or a newer prompt has taken its place")
        return latest_run(transcript, self, pending, follower.describe, self._agent._output)

    async def _send(self, command: Command) -> TranscriptPage | None:
        """None if the conversation has closed, and the command is one that it has already carried out."""
        client, name = await self._agent._connected(), self._workflow_id
        command = replace(command, has_store=has_store(client), cursor=Cursor(len(self._known), 0))
        given = [*self._start.records, *filter(None, [command.prompt])]
        sizes.require_fit("what is to be sent", sum(map(sizes.size_of, given)), command.has_store)

        async def send() -> Any:
            if not (command.prompt or self._start.records):
                handle = client.get_workflow_handle(name)
                return await handle.execute_update(
                    wire.COMMAND, command, id=command.id, result_type=TranscriptPage
                )
            start: WithStartWorkflowOperation[Any, Any] = WithStartWorkflowOperation(
                CONVERSATION,
                self._start,
                id=name,
                task_queue=self._agent.queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,  # or it would forget what it has done
            )
            # The SDK gives any failure to the handle too, and asyncio would report it as unread.
            asyncio.gather(start.workflow_handle(), return_exceptions=True)
            return await client.execute_update_with_start_workflow(
                wire.COMMAND,
                command,
                start_workflow_operation=start,
                id=command.id,
                result_type=TranscriptPage,
            )

        with _unless_closed():
            page: TranscriptPage = await patiently(send)
            if page.segment.failure and not page.segment.opened:
                raise page.segment.failure.error()
            self._start = replace(self._start, records=[])
            return page
        if command.prompt and (await self._page(Cursor(len(self._known)))).segment.command_id != command.id:
            raise ValueError(
                f"conversation {self.id!r} has closed. To go on from it, use agent.load(await chat.dump()); "
                "a conversation from agent.conversation() stays open"
            )
        return None

    async def _read(
        self, page: TranscriptPage | None, queue: EventQueue | None, until_it_stops: bool
    ) -> Follower:
        """Read on from `page`, or from what is known, as far as the run that is the latest now goes."""
        known = [] if queue and not page else self._known  # a follower who joins late hears the whole run
        follower = Follower(self.id, known, queue, until_it_stops)
        await follower.follow(page, self._page)
        self._known = follower.transcript.records.copy()
        return follower

    async def _page(self, cursor: Cursor) -> TranscriptPage:
        handle = (await self._agent._connected()).get_workflow_handle(self._workflow_id)
        query = partial(handle.query, wire.PAGE, cursor, result_type=TranscriptPage)
        try:
            unless_cut = partial(query, reject_condition=QueryRejectCondition.NOT_COMPLETED_CLEANLY)
            return cast(TranscriptPage, await patiently(unless_cut, _PATIENCE))
        except WorkflowQueryRejectedError as error:
            status = error.status.name if error.status else "closed"
        if status == "CONTINUED_AS_NEW":
            return await self._page(cursor)
        page: TranscriptPage = await patiently(query, _PATIENCE)
        failure = Failure(f"the workflow of conversation {self.id!r} was {status.lower()}, and cannot go on")
        return replace(page, segment=replace(page.segment, running=False, failure=failure))

    @contextmanager
    def _translated(self) -> Iterator[None]:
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
