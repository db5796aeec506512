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
from ferrule.core.events import CallProgress, TextDelta, ToolCall, held_in
from ferrule.core.records import Prompt, Record
from ferrule.core.transcript import Transcript
from ferrule.errors import FerruleError, ModelError
from ferrule.journal import codec
from ferrule.runtime.blocking import wait_for
from ferrule.runtime.conversation import outcome, require_id
from ferrule.runtime.decisions import Approve, Decisions, Deny, by_call
from ferrule.runtime.prompts import PromptLike, make_prompt
from ferrule.runtime.run import Run, T
from ferrule.runtime.stream import Outbox, Stream
from ferrule.temporal import sizes
from ferrule.temporal.connection import Store, connect, has_store, patiently
from ferrule.temporal.driver import bare_session
from ferrule.temporal.tracing import invocation
from ferrule.temporal.wire import CONVERSATION, QUEUE, Cursor, Failure, News, Order, Start, Stretch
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

    async def run(self, prompt: PromptLike, *, tool_choice: str | Tool = "auto") -> Run[T]:
        """One run, in a conversation that closes when the run ends."""
        return await self._one_off().run(prompt, tool_choice=tool_choice)

    def run_sync(self, prompt: PromptLike, *, tool_choice: str | Tool = "auto") -> Run[T]:
        return self._one_off().run_sync(prompt, tool_choice=tool_choice)

    def stream(self, prompt: PromptLike, *, tool_choice: str | Tool = "auto") -> Stream[Run[T]]:
        return self._one_off().stream(prompt, tool_choice=tool_choice)

    async def start(self, prompt: PromptLike, *, tool_choice: str | Tool = "auto") -> "RemoteConversation[T]":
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
            transcript = Transcript(codec.load(text)[1])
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
        self._workflow_id = f"ferrule/{self.id}"
        self._agent = agent
        self._start = start
        self._system = system and encodable(system)
        self._known: list[Record] = start.records

    async def run(self, prompt: PromptLike, *, tool_choice: str | Tool = "auto") -> Run[T]:
        return await self._follow(self._prompted(prompt, tool_choice))

    def run_sync(self, prompt: PromptLike, *, tool_choice: str | Tool = "auto") -> Run[T]:
        return wait_for(self.run(prompt, tool_choice=tool_choice))

    def stream(self, prompt: PromptLike, *, tool_choice: str | Tool = "auto") -> Stream[Run[T]]:
        return Stream(partial(self._follow, self._prompted(prompt, tool_choice)))

    async def start(self, prompt: PromptLike, *, tool_choice: str | Tool = "auto") -> None:
        """Return once a worker has taken the prompt, from when on the run cannot be lost."""
        with self._translated():
            await self._send(self._prompted(prompt, tool_choice))

    async def resume(self, **decisions: Unpack[Decisions]) -> Run[T]:
        return await self._follow(self._decided(decisions))

    def resume_sync(self, **decisions: Unpack[Decisions]) -> Run[T]:
        return wait_for(self.resume(**decisions))

    def resume_stream(self, **decisions: Unpack[Decisions]) -> Stream[Run[T]]:
        return Stream(partial(self._follow, self._decided(decisions)))

    async def result(self) -> Run[T]:
        """The latest run, once it has ended or paused."""
        return await self._follow(None)

    def follow(self) -> Stream[Run[T]]:
        """The events since the latest prompt or decisions, and last the Run."""
        return Stream(partial(self._follow, None))

    async def cancel(self) -> None:
        """Stop the run, or drop its held calls. Returns once started writes have finished."""
        with self._translated():
            handle = (await self._agent._connected()).get_workflow_handle(self._workflow_id)
            with _unless_closed():
                await handle.signal("cancel")
            await self._read(None, None, until_it_stops=True)

    async def history(self) -> list[Record]:
        with self._translated():
            return (await self._read(None, None, until_it_stops=False))[0].records

    async def pending(self) -> list[ToolCall]:
        """The calls that wait for a person."""
        return held_in(Transcript(await self.history()))

    async def dump(self) -> str:
        return codec.dump(self.id, await self.history())

    def _prompted(self, prompt: PromptLike, tool_choice: str | Tool) -> Order:
        choice = tool_choice.name if isinstance(tool_choice, Tool) else tool_choice
        return self._order(prompt=make_prompt(prompt, "auto", ()), tool_choice=str(choice))

    def _decided(self, decisions: Decisions) -> Order:
        each = by_call(**decisions).items()
        edits = [*(decisions.get("edit") or {}).values()]
        json.dumps(edits, allow_nan=False, default=str)  # on the way, a NaN would become null: the default
        return self._order(
            approvals={key: value for key, value in each if isinstance(value, Approve)},
            denials={key: Deny(encodable(value.reason)) for key, value in each if isinstance(value, Deny)},
        )

    def _order(self, **fields: Any) -> Order:
        return Order(os.urandom(8).hex(), self._agent.queue, False, system=self._system, **fields)

    async def _follow(self, order: Order | None, outbox: Outbox | None = None) -> Run[T]:
        with invocation(self._agent.queue, self.id) if order else nullcontext("") as span, self._translated():
            order = order and replace(order, streams=bool(outbox), waits=not outbox, traceparent=span)
            news = await self._send(order) if order else None
            if outbox:
                outbox.opened.set()
            transcript, stretch = await self._read(news, outbox, until_it_stops=True)
            if stretch.failure:
                raise stretch.failure.error()
        pending = held_in(transcript)
        if not transcript.run.prompt.parts or not (pending or transcript.run.ended):
            raise FerruleError(f"conversation {self.id!r} has no run, or a newer prompt has taken its place")
        session = bare_session(transcript, self.id, output=self._agent._output)
        return outcome(session, pending, cast(Any, self))

    async def _send(self, order: Order) -> News | None:
        """None if the conversation has closed, and the order is one that it has already carried out."""
        client, name = await self._agent._connected(), self._workflow_id
        order = replace(order, has_store=has_store(client), cursor=Cursor(len(self._known), 0))
        given = [*self._start.records, *filter(None, [order.prompt])]
        sizes.require_fit("what is to be sent", sum(map(sizes.size_of, given)), order.has_store)

        async def send() -> Any:
            if not (order.prompt or self._start.records):
                handle = client.get_workflow_handle(name)
                return await handle.execute_update("order", order, id=order.id, result_type=News)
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
                "order", order, start_workflow_operation=start, id=order.id, result_type=News
            )

        with _unless_closed():
            news: News = await patiently(send)
            if news.stretch.failure and not news.stretch.opened:
                raise news.stretch.failure.error()
            self._start = replace(self._start, records=[])
            return news
        if order.prompt and (await self._news(Cursor(len(self._known)))).stretch.order_id != order.id:
            raise ValueError(
                f"conversation {self.id!r} has closed. To go on from it, use agent.load(await chat.dump()); "
                "a conversation from agent.conversation() stays open"
            )
        return None

    async def _read(
        self, news: News | None, outbox: Outbox | None, until_it_stops: bool
    ) -> tuple[Transcript, Stretch]:
        """Read as far as the run that is the latest now goes, and tell `outbox` of it."""
        first = 0 if outbox and not news else len(self._known)
        session = bare_session(Transcript(self._known[:first]), self.id)
        records, wait = session.transcript.records, 0.0
        news = news or await self._news(Cursor(first, 0 if outbox else None))
        own = news.stretch
        while True:
            own = news.stretch if not own.opened or news.stretch.order_id == own.order_id else own
            notes = news.notes[::-1] if outbox else []
            for record in [*news.records, None]:
                session.outbox = outbox if len(records) >= own.began else None
                while outbox and notes and notes[-1].position <= len(records):
                    text, call_id = notes[-1].text, notes.pop().call_id
                    outbox.put(CallProgress(call_id, text) if call_id else TextDelta(text))
                if isinstance(record, Prompt) and until_it_stops and len(records) >= own.opened > 0:
                    return session.transcript, Stretch()
                if record:
                    session.record(record)
            self._known = records[:]
            if not news.more and not (until_it_stops and news.stretch.running):
                return session.transcript, news.stretch
            wait = 0 if news.more else 0.05 if news.records or news.notes else min(1.5 * wait + 0.02, 1)
            await asyncio.sleep(wait)
            news = await self._news(Cursor(len(records), news.next_note if outbox else None))

    async def _news(self, cursor: Cursor) -> News:
        handle = (await self._agent._connected()).get_workflow_handle(self._workflow_id)
        query = partial(handle.query, "news", cursor, result_type=News)
        try:
            unless_cut = partial(query, reject_condition=QueryRejectCondition.NOT_COMPLETED_CLEANLY)
            return cast(News, await patiently(unless_cut, _PATIENCE))
        except WorkflowQueryRejectedError as error:
            status = error.status.name if error.status else "closed"
        if status == "CONTINUED_AS_NEW":
            return await self._news(cursor)
        news: News = await patiently(query, _PATIENCE)
        failure = Failure(f"the workflow of conversation {self.id!r} was {status.lower()}, and cannot go on")
        return replace(news, stretch=replace(news.stretch, running=False, failure=failure))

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
