"""A conversation's side of named locks. The workflow holds them, so that they outlive a lost worker."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from temporalio import workflow

from ferrule.core.transcript import Transcript
from ferrule.core.turn import CallState
from ferrule.temporal import desks
from ferrule.temporal.wire import Path


@dataclass(eq=False)
class _Claim:
    id: str
    state: CallState
    names: tuple[str, ...]
    exclusive: bool
    desks: set[int] = field(default_factory=set)  # those that have granted it
    held: bool = False
    released: bool = False


class Claims:
    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._claims: dict[Path, _Claim] = {}
        self._unreturned: dict[str, _Claim] = {}
        self._errands: set[asyncio.Task[None]] = set()

    @property
    def is_empty(self) -> bool:
        return not self._errands

    def holds(self, path: Path) -> bool:
        return path in self._claims and self._claims[path].held

    def ask(self, path: Path, grace: float) -> None:
        """Begin to take the locks that the call now names, unless that is done."""
        state, before = self._states(path)[-1], self._claims.get(path)
        if before and (before.names, before.exclusive) == (state.locks, state.writes):
            return
        if before:
            before.released = True
        claim = _Claim(workflow.uuid4().hex, state, state.locks, state.writes)
        self._claims[path] = self._unreturned[claim.id] = claim
        self._send(self._hold(claim, tuple(self._alias(path, name, claim) for name in claim.names), grace))

    def granted(self, ticket: desks.Ticket) -> None:
        if claim := self._unreturned.get(ticket.id):
            claim.desks.add(ticket.desk)
        else:  # a request that was delayed until after its withdrawal
            self._send(desks.tell(desks.Message(ticket.desk, give_back=ticket.id)))

    def settle(self, in_use: Callable[[Path, CallState], bool]) -> None:
        """Release every claim but those in use, and those of writes whose fate a person has yet to decide."""
        for path, claim in list(self._claims.items()):
            is_open = not any(state.result for state in self._states(path))
            if not in_use(path, claim.state) and not (is_open and _in_doubt(claim.state)):
                self._claims.pop(path).released = True

    def _states(self, path: Path) -> list[CallState]:
        states = [self._transcript.calls[path[0]]]
        for call_id in path[1:]:
            states.append(self._transcript.inner(states[-1]).calls[call_id])
        return states

    def _alias(self, path: Path, name: str, claim: _Claim) -> str:
        """An inner agent's calls use their caller's locks, under a name that only they contend for."""
        for depth in range(len(path) - 1, 0, -1):
            caller = self._claims.get(path[:depth])
            if caller and name in caller.names and (caller.exclusive or not claim.exclusive):
                return f"{name}\0{caller.id}"
        return name

    def _send(self, errand: Any) -> None:
        task = asyncio.create_task(errand)
        self._errands.add(task)
        task.add_done_callback(self._errands.discard)

    async def _hold(self, claim: _Claim, names: tuple[str, ...], grace: float) -> None:
        info, visited = workflow.info(), []
        for desk, keys in desks.by_desk(names).items():
            if claim.released:
                break
            visited.append(desk)
            ticket = desks.Ticket(claim.id, desk, info.workflow_id, info.run_id, keys, claim.exclusive, grace)
            await desks.tell(desks.Message(desk, take=ticket))
            await workflow.wait_condition(partial(_is_past, claim, desk))
        claim.held = True
        await workflow.wait_condition(lambda: claim.released)
        await asyncio.gather(*(desks.tell(desks.Message(desk, give_back=claim.id)) for desk in visited))
        del self._unreturned[claim.id]


def _is_past(claim: _Claim, desk: int) -> bool:
    return claim.released or desk in claim.desks


def _in_doubt(state: CallState) -> bool:
    if state.inner:
        return any(map(_in_doubt, state.inner.open_calls))
    return state.writes and (state.started or state.interrupted)
