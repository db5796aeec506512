"""A conversation's side of named locks. The workflow has them, so that they outlive a lost worker."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from temporalio import workflow

from ferrule.core.calls import CallState
from ferrule.core.transcript import Transcript
from ferrule.temporal import lock_shards
from ferrule.temporal.lock_shards import LockMessage, LockRequest
from ferrule.temporal.wire import CallPath


@dataclass(eq=False)
class _Claim:
    id: str
    state: CallState
    names: tuple[str, ...]
    exclusive: bool
    granted_by: set[int] = field(default_factory=set)  # shards
    is_granted: bool = False  # by all of them
    is_released: bool = False


class WorkflowLocks:
    """The locks of the conversation's calls, at any depth, by each call's path."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._claims: dict[CallPath, _Claim] = {}
        self._unreturned: dict[str, _Claim] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def is_idle(self) -> bool:
        """Whether every lock has gone back."""
        return not self._tasks

    def are_granted(self, path: CallPath) -> bool:
        """Whether this call has all of its locks."""
        return path in self._claims and self._claims[path].is_granted

    def request(self, path: CallPath, grace: float) -> None:
        """Begin to take the locks that the call now names, unless that is done. See `LockRequest.grace`."""
        state = self._calls_along(path)[-1]
        before = self._claims.get(path)
        if before and (before.names, before.exclusive) == (state.locks, state.writes):
            return
        if before:
            before.is_released = True
        claim = _Claim(workflow.uuid4().hex, state, state.locks, state.writes)
        self._claims[path] = self._unreturned[claim.id] = claim
        names = tuple(self._name_to_lock(path, name, claim) for name in claim.names)
        self._spawn(self._take_and_give_back(claim, names, grace))

    def on_granted(self, request: LockRequest) -> None:
        """A shard has granted its part of a claim."""
        if claim := self._unreturned.get(request.id):
            claim.granted_by.add(request.shard)
        else:  # the request was delayed until after its withdrawal
            self._spawn(lock_shards.tell(LockMessage(request.shard, give_back=request.id)))

    def release_all_but(self, is_in_use: Callable[[CallPath, CallState], bool]) -> None:
        """Keeps the claims in use, and those of writes whose fate a person has yet to decide."""
        for path, claim in list(self._claims.items()):
            calls = self._calls_along(path)
            is_open = not any(state.result for state in calls)
            if not is_in_use(path, claim.state) and not (is_open and claim.state.may_be_writing):
                self._claims.pop(path).is_released = True

    def _calls_along(self, path: CallPath) -> list[CallState]:
        calls = []
        transcript = self._transcript
        for call_id in path:
            calls.append(transcript.calls[call_id])
            transcript = transcript.inner.get(call_id, transcript)
        return calls

    def _name_to_lock(self, path: CallPath, name: str, claim: _Claim) -> str:
        """An inner agent's calls borrow their caller's locks, under a name that only they contend for."""
        for depth in range(len(path) - 1, 0, -1):
            caller = self._claims.get(path[:depth])
            if caller and name in caller.names and (caller.exclusive or not claim.exclusive):
                return f"{name}\0{caller.id}"
        return name

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _take_and_give_back(self, claim: _Claim, names: tuple[str, ...], grace: float) -> None:
        info = workflow.info()
        visited = []
        for shard, keys in lock_shards.keys_by_shard(names).items():
            if claim.is_released:
                break
            visited.append(shard)
            request = LockRequest(
                claim.id, shard, info.workflow_id, info.run_id, keys, claim.exclusive, grace
            )
            await lock_shards.tell(LockMessage(shard, take=request))
            await workflow.wait_condition(partial(_is_past, claim, shard))
        claim.is_granted = True
        await workflow.wait_condition(lambda: claim.is_released)
        await asyncio.gather(*(lock_shards.tell(LockMessage(shard, give_back=claim.id)) for shard in visited))
        del self._unreturned[claim.id]


def _is_past(claim: _Claim, shard: int) -> bool:
    return claim.is_released or shard in claim.granted_by
