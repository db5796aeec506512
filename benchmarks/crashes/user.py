"""The user of the program, who sends messages, decides on held calls, cancels runs and deploys new code."""

import asyncio
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.crashes.ledger import Ledger
from benchmarks.crashes.model import OUTERMOST, job_in
from benchmarks.crashes.plan import ACCOUNTS, Plan
from benchmarks.crashes.program import Program
from ferrule import Approve, CallEnd, CallStart, Deny, ModelError, Run, ToolCall
from ferrule.core.records import Ended, Nested, Prompt, Pruned, Record, Reply, Result

_LAST_MESSAGE = "Thank you."
_MOST_MOVES = 200
_STOPS = ("cancel", "cancel twice", "close the stream", "outage")


@dataclass
class Move:
    """A new message, or else a resume with these decisions."""

    prompt: str | None = None
    decisions: dict = field(default_factory=dict)


class User:
    """Takes one conversation to its end, from wherever the journal has it. Without one there is no deploy.

    `reach` is told of each place at which a process may be stopped. `options` are for the outermost agent.
    """

    def __init__(
        self,
        plan: Plan,
        ledger: Ledger,
        journal: Path | None,
        reach: Callable[[str], None] = lambda place: None,
        **options,
    ):
        self._plan = plan
        self._ledger = ledger
        self._journal = journal
        self._reach_in_process = reach
        self._options = options
        self._chance = random.Random(f"user {plan.seed} {len(ledger.find('opened'))}")
        self._stops_left = self._chance.randint(0, 3)
        self._stop: Callable[[str], None] | None = None
        self._places_before_stop = 0
        self._open()

    async def converse(self, after_each_move: Callable[[], None] = lambda: None) -> None:
        """Go to the end through the async API."""
        for move in self._moves():
            with _refused_edits_ignored():
                await self._make_move(move)
            after_each_move()

    def converse_sync(self) -> None:
        """Go to the end through the sync API."""
        for move in self._moves():
            with _refused_edits_ignored():
                if move.prompt:
                    self.chat.run_sync(move.prompt)
                else:
                    self.chat.resume_sync(**move.decisions)

    def _open(self) -> None:
        """Open the conversation, half of the time under a new deploy."""
        earlier = self._ledger.find("opened")
        deploy = earlier[-1].deploy + self._chance.randint(0, 1) if earlier else 0
        self._ledger.add("opened", deploy=deploy)
        agent = Program(self._plan, self._ledger, deploy, self._reach).agent(
            journal=self._journal,
            approve=self._approve if self._plan.has_approve_function else None,
            max_seconds=None if earlier else self._plan.max_seconds,
            **self._options,
        )
        self.chat = agent.conversation("trial" if self._journal else None)

    def _moves(self) -> Iterator[Move]:
        for _ in range(_MOST_MOVES):
            move = self._next_move()
            if move is None:
                self._ledger.add("finished", **_summary_of(self.chat.history))
                return
            yield move
            if self._journal and self._chance.random() < 0.3:
                self._open()

    def _next_move(self) -> Move | None:
        history, pending = self.chat.history, self.chat.pending
        prompts = [record.parts[0] for record in history if isinstance(record, Prompt)]
        if not prompts:
            return Move("Do the jobs.")
        if isinstance(history[-1], Ended):
            if not self._ledger.find("answered", conversation=OUTERMOST):
                return Move("Go on.")
            return None if prompts[-1] == _LAST_MESSAGE else Move(_LAST_MESSAGE)
        if self._chance.random() < 0.12:
            self._ledger.add("interjected", held=len(pending))
            return Move("Are you still there?")
        decisions = {"approve": [], "deny": {}, "edit": {}}
        for held in self._chance.sample(pending, min(len(pending), self._chance.randint(1, 3))):
            match self._decide(held):
                case Deny(reason):
                    decisions["deny"][held.id] = reason
                case Approve(None):
                    decisions["approve"].append(held.id)
                case Approve(arguments):
                    decisions["edit"][held.id] = arguments
        return Move(decisions=decisions)

    def _approve(self, held: ToolCall) -> Approve | Deny | None:
        return None if self._chance.random() < 0.3 else self._decide(held)

    def _decide(self, held: ToolCall) -> Approve | Deny:
        call = held.id.rpartition("/")[2].partition("#")[0]
        job = self._plan.jobs[job_in(held.arguments)]
        values, decision = held.arguments, Approve()
        if self._chance.random() < 0.25:
            decision = Deny("I have seen to it.")
        elif self._chance.random() < 0.2 and "account" in values:
            values = values | {"account": (job.account + 1) % ACCOUNTS}
            decision = Approve(values)
        self._ledger.add(
            "decided",
            call=call,
            job=job.name,
            yes=isinstance(decision, Approve),
            edited=values is not held.arguments,
            values=values,
            holds=held.holds,
        )
        self._reach("after a person decided")
        return decision

    def _reach(self, place: str) -> None:
        self._reach_in_process(place)
        self._places_before_stop -= 1
        if self._stop and self._places_before_stop <= 0:
            self._stop(place)

    async def _make_move(self, move: Move) -> None:
        how = None
        if self._stops_left and self._chance.random() < 0.6:
            self._stops_left -= 1
            how = self._chance.choice(_STOPS)
        if how == "close the stream":
            await self._read_stream(move, most_events=self._chance.randint(1, 8))
            return
        is_streamed = self._chance.random() < 0.4
        task = asyncio.create_task(self._read_stream(move) if is_streamed else self._run(move))
        if how:
            self._stop_later(task, how)
        try:
            with suppress(ModelError):
                await task
        except asyncio.CancelledError:
            if how is None or asyncio.current_task().cancelling():  # the latter is Ctrl-C
                raise
        finally:
            self._stop = None

    def _stop_later(self, task: asyncio.Task, how: str) -> None:
        loop = asyncio.get_running_loop()
        delay = self._chance.choice([0, 0, 0.0005, 0.002])

        def stop(place: str) -> None:
            if how == "outage" and place != "in a model request":
                return
            self._stop = None
            self._ledger.add("stopped", how=how)
            if how == "outage":
                raise ModelError("the provider is down")
            loop.call_soon_threadsafe(loop.call_later, delay, task.cancel)
            if how == "cancel twice":
                loop.call_soon_threadsafe(loop.call_later, 2 * delay + 0.0001, task.cancel)

        self._places_before_stop = self._chance.randint(1, 12)
        self._stop = stop

    async def _run(self, move: Move) -> None:
        await (self.chat.run(move.prompt) if move.prompt else self.chat.resume(**move.decisions))

    async def _read_stream(self, move: Move, most_events: int | None = None) -> None:
        stream = self.chat.stream(move.prompt) if move.prompt else self.chat.resume_stream(**move.decisions)
        known = len(self.chat.history)
        events, status, count = [], None, 0
        async with stream:
            async for event in stream:
                count += 1
                if isinstance(event, CallStart | CallEnd):
                    events.append((type(event).__name__, event.call.id))
                elif isinstance(event, Run):
                    status = event.status
                if count == most_events:
                    self._ledger.add("stopped", how="close the stream")
                    break
        ended = [record.call_id for record in self.chat.history[known:] if isinstance(record, Result)]
        self._ledger.add("streamed", events=events, status=status, ended=ended)


@contextmanager
def _refused_edits_ignored() -> Iterator[None]:
    """A call to a tool that a deploy has removed cannot be edited. The user then decides again."""
    try:
        yield
    except ValueError as error:
        if "there is no tool named" not in str(error):
            raise


def _summary_of(history: list[Record]) -> dict:
    """The calls, results and prunings at every depth, which the oracle holds against the ledger."""
    calls, results, prunings = [], [], []
    for record in history:
        conversation = OUTERMOST
        while isinstance(record, Nested):
            conversation, record = record.call_id, record.record
        if isinstance(record, Reply):
            calls += [call.id for call in record.calls]
        elif isinstance(record, Result):
            results.append((record.call_id, record.outcome, record.text[:1000]))
        elif isinstance(record, Pruned):
            prunings.append(conversation)
    return {"calls": calls, "results": results, "prunings": prunings}
