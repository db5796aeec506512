"""Tools' named locks, between all the replicas that share a journal.

The table `locks` is a queue. A request takes one ticket for all of its names, and is granted once no request
that it conflicts with has an earlier one. So none can deadlock, and none starves.

A request that is no longer renewed is swept away, unless it is *pinned*. The append that records the start of
a write pins its request, and the one that settles that write lets it go. A fence keeps a stalled replica out
of the journal but not out of the world, so its write may still land, and nobody else may have the name first.

A person settles such a write only once its conversation has paused. So the other calls of that conversation
do not wait long for their locks: they may be queued, through any number of others, behind that very write.
"""

import asyncio
import os
import time
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from hashlib import blake2b

from ferrule.errors import JournalError, ToolError
from ferrule.journal.backend import settled
from ferrule.journal.postgres.database import Database
from ferrule.journal.postgres.leases import NO_FENCE, Leases
from ferrule.locks import PROCESS_LOCKS, Release

_SHORTEST_POLL_SECONDS = 0.002  # it polls, because a pooler does not pass notifications on
_LONGEST_POLL_SECONDS = 0.05
_FULL_POLL_SECONDS = 0.5  # a request at the back, too, may have been swept away or have to give way
_SECONDS_BESIDE_A_LOST_WRITE = 1.0  # enough for one that simply runs again to take its request over

_GAVE_WAY = (
    "It did not run: what it needs is in use, and a person must first decide on an earlier call. "
    "Call it again if it is still right."
)

_ENQUEUE = "SELECT * FROM @enqueue($1, $2::bigint[], $3, $4, $5, $6, $7)"
_POLL = """
    WITH swept AS (
        DELETE FROM @locks WHERE request IN (
            SELECT request FROM @locks WHERE NOT pinned AND NOT @is_live(renewed, seconds)
            FOR UPDATE SKIP LOCKED
        )
    )
    SELECT request, @is_first(entry), conversation IN (
        SELECT conversation FROM @locks WHERE pinned AND NOT @is_live(renewed, seconds)
    )
    FROM @locks AS entry WHERE request = ANY($1)
"""
_REMOVE = "DELETE FROM @locks WHERE request = $1"
_LET_LAPSE = "UPDATE @locks SET seconds = 0 WHERE request = $1"


@dataclass(eq=False)
class _Request:
    names: list[int]
    exclusive: bool
    conversation_id: str
    call: str
    id: str = field(default_factory=lambda: os.urandom(12).hex())
    made: float = field(default_factory=time.monotonic)
    ticket: int = 0  # until the server has given one
    is_granted: bool = False
    may_be_inherited: bool = True  # from a lost replica, whose write is not settled. Only the server knows
    taking: "asyncio.Task[None] | None" = None
    answer: "asyncio.Future[bool] | None" = None  # of a poll: true if granted, and false if swept away


class LockQueue:
    """The requests of one process. `on_taken` starts their renewal."""

    def __init__(self, database: Database, leases: Leases, on_taken: Callable[[], None]) -> None:
        self.requests: dict[str, _Request] = {}
        self.leaving: dict[asyncio.Task[None], str] = {}  # each with its conversation's id
        self.database = database
        self._leases = leases
        self._on_taken = on_taken
        self._poller: asyncio.Task[None] | None = None
        self._has_changed = asyncio.Event()

    def granted_to(self, conversation_id: str, calls: Container[str]) -> list[str]:
        """The requests under which these calls are running."""
        return [
            each.id
            for each in self.requests.values()
            if each.conversation_id == conversation_id and each.call in calls and each.is_granted
        ]

    async def take(self, request: _Request) -> None:
        """Wait until the request is granted. However this ends, `leave` must follow."""
        self.requests[request.id] = request
        self._on_taken()
        request.taking = asyncio.create_task(self._enqueue_until_granted(request))
        await request.taking

    def leave(self, request: _Request) -> None:
        """Give back the names, or stop waiting for them."""
        if self.requests.pop(request.id, None):
            task = self.database.spawn(self._remove(request))
            self.leaving[task] = request.conversation_id
            task.add_done_callback(self.leaving.pop)

    async def _enqueue_until_granted(self, request: _Request) -> None:
        while request.id in self.requests and not request.is_granted:
            [(request.ticket, request.is_granted, request.may_be_inherited)] = await self.database.query(
                _ENQUEUE,
                request.id,
                request.names,
                request.exclusive,
                request.conversation_id,
                request.call,
                self._leases.fences.get(request.conversation_id, NO_FENCE),
                self.database.address.lease,
            )
            if request.id in self.requests and not request.is_granted:
                request.is_granted = await self._answer_to(request)

    def _answer_to(self, request: _Request) -> "asyncio.Future[bool]":
        request.answer = self.database.loop.create_future()
        if self._poller is None or self._poller.done():
            self._poller = self.database.spawn(self._poll_while_any_waits())
        return request.answer

    async def _remove(self, request: _Request) -> None:
        if request.answer and not request.answer.done():
            request.answer.set_result(False)
        if request.taking:  # or its row might be added after this has looked for it
            await asyncio.wait([request.taking])
        with suppress(JournalError):  # it is no longer renewed, so it will be swept away
            await self.database.query(_LET_LAPSE if request.may_be_inherited else _REMOVE, request.id)
        self._has_changed.set()

    async def _poll_while_any_waits(self) -> None:
        delay = _SHORTEST_POLL_SECONDS
        last_full_poll = time.monotonic()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await self._has_changed.wait()
            has_changed = self._has_changed.is_set()
            self._has_changed.clear()
            waiting = _unanswered(self.requests.values())
            if not waiting:
                return
            if time.monotonic() - last_full_poll >= _FULL_POLL_SECONDS:
                await self._poll(waiting)
                last_full_poll = time.monotonic()
            elif foremost := _unanswered(_foremost(self.requests.values())):
                await self._poll(foremost)
            delay = _SHORTEST_POLL_SECONDS if has_changed else min(delay * 1.3, _LONGEST_POLL_SECONDS)

    async def _poll(self, waiting: "dict[str, asyncio.Future[bool]]") -> None:
        try:
            rows = await self.database.query(_POLL, list(waiting))
        except JournalError as error:
            for answer in waiting.values():
                if not answer.done():
                    answer.set_exception(JournalError(*error.args))
            return
        is_first = {request: first for request, first, _ in rows}
        beside_a_lost_write = {request for request, _, is_beside in rows if is_beside}
        long_ago = time.monotonic() - _SECONDS_BESIDE_A_LOST_WRITE
        for request, answer in waiting.items():
            if answer.done():
                continue
            if is_first.get(request, True):
                answer.set_result(request in is_first)
            elif request in beside_a_lost_write and self._was_made_before(request, long_ago):
                answer.set_exception(ToolError(_GAVE_WAY))

    def _was_made_before(self, request_id: str, moment: float) -> bool:
        request = self.requests.get(request_id)  # it may have left during the poll
        return request is not None and request.made < moment


class ConversationLocks:
    """The `Locks` of one conversation, for any event loop."""

    def __init__(self, queue: LockQueue, conversation_id: str) -> None:
        self._queue = queue
        self._conversation_id = conversation_id

    async def acquire(self, names: tuple[str, ...], exclusive: bool, owner: tuple[str, ...] = ()) -> Release:
        """See `Locks.acquire`."""
        database = self._queue.database
        with ExitStack() as held:
            if names:
                request = _Request(
                    sorted(set(map(_hash, names))), exclusive, self._conversation_id, path_of(owner)
                )
                taking = database.submit(self._queue.take(request))
                held.callback(database.call_soon, self._queue.leave, request)
                await settled(taking)
            # This keeps out the process's other journals. It comes second, or it would set the order.
            held.callback(await PROCESS_LOCKS.acquire(names, exclusive, owner))
            return held.pop_all().close


def path_of(call: tuple[str, ...]) -> str:
    """A call as the table names it."""
    return "/".join(call)


def _unanswered(requests: Iterable[_Request]) -> "dict[str, asyncio.Future[bool]]":
    return {each.id: each.answer for each in requests if each.answer and not each.answer.done()}


def _foremost(requests: Iterable[_Request]) -> Iterator[_Request]:
    """Those that wait for none of the others. To ask about all at each turn makes a long queue quadratic."""
    wanted: set[int] = set()
    wanted_exclusively: set[int] = set()
    for each in sorted((each for each in requests if each.ticket), key=lambda each: each.ticket):
        if (wanted if each.exclusive else wanted_exclusively).isdisjoint(each.names):
            yield each
        wanted.update(each.names)
        if each.exclusive:
            wanted_exclusively.update(each.names)


def _hash(name: str) -> int:
    digest = blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)
