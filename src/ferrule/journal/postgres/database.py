"""One process's way to one journal, and the thread on which all of its statements run.

The thread has an event loop of its own, so a program that blocks its own loop still renews its leases.
"""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from ferrule.errors import JournalError
from ferrule.journal.postgres import schema
from ferrule.journal.postgres.address import Address
from ferrule.journal.postgres.pool import Pool, sqlstate_of

T = TypeVar("T")

_FIRST_CONTACT_SECONDS = 5.0  # a wrong address or password should not take long to show
_DROPPED = ("3F000", "42P01")  # SQLSTATEs for a missing schema and a missing table

_mutex = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process id, since a forked child needs its own


class Database:
    """Any thread may call `submit` and `call_soon`. All else is for the coroutines that it runs."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.loop = _loop()
        self._pool = Pool(address, address.connections - 1)
        self._renewal_pool = Pool(address, 1)  # so that renewals never queue behind other work
        self._setting_up: asyncio.Task[None] | None = None
        self._is_set_up = False
        self._tasks: set[asyncio.Task[None]] = set()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Start `work` on the journal's thread. The future cannot be cancelled."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        self.loop.call_soon_threadsafe(self.spawn, _report(work, future))
        return future

    def call_soon(self, function: Callable[..., object], *arguments: Any) -> None:
        """Call `function` on the journal's thread, once all that was submitted before has begun."""
        self.loop.call_soon_threadsafe(self.loop.call_soon, function, *arguments)

    def spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Start a task, and keep it from the garbage collector."""
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def set_up(self, create: bool = True) -> None:
        """Make or check the tables. Callers that come together share one attempt."""
        if not create:
            await schema.set_up(self._pool, self.address, False, _FIRST_CONTACT_SECONDS)
        else:
            if self._setting_up is None or self._setting_up.done():
                seconds = None if self._is_set_up else _FIRST_CONTACT_SECONDS
                self._setting_up = self.loop.create_task(
                    schema.set_up(self._pool, self.address, True, seconds)
                )
            await asyncio.shield(self._setting_up)
        self._is_set_up = True

    async def query(self, statement: str, *values: Any) -> list[Any]:
        """See `Pool.query`, and `schema` for the names."""
        if not self._is_set_up:
            await self.set_up()
        statement = schema.qualified(statement, self.address.schema)
        try:
            return await self._pool.query(statement, *values)
        except JournalError as error:
            if sqlstate_of(error) not in _DROPPED:
                raise
        await self.set_up()  # as a deleted SQLite file is made anew
        return await self._pool.query(statement, *values)

    async def renew(self, statement: str, *values: Any) -> None:
        """As `query`, but it gives up in time for another try within the lease."""
        seconds = max(self.address.lease / 3, 1)
        await self._renewal_pool.query(
            schema.qualified(statement, self.address.schema), *values, seconds=seconds
        )


async def _report(work: Coroutine[Any, Any, T], future: Future[T]) -> None:
    try:
        value = await work
    except (Exception, asyncio.CancelledError) as error:
        future.set_exception(error)
    else:
        future.set_result(value)


def _loop() -> asyncio.AbstractEventLoop:
    with _mutex:
        if os.getpid() not in _loops:
            loop = asyncio.SelectorEventLoop()  # psycopg cannot use the default loop of Windows
            threading.Thread(target=loop.run_forever, name="ferrule-postgres", daemon=True).start()
            _loops[os.getpid()] = loop
        return _loops[os.getpid()]
