"""A few connections, which open when they are needed and close when they are not."""

import asyncio
import random
import re
import socket
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ferrule.errors import JournalError
from ferrule.journal.postgres.address import MALFORMED, Address

_PATIENCE_SECONDS = 30.0
# From when a statement gives up until the server answers again. Else a run that is failing would wait as long
# again to save its last records.
_SHORT_PATIENCE_SECONDS = 5.0
_IDLE_SECONDS = 10
# So that the system notices a dead network, and the statement is tried again on a new connection.
_DEFAULTS = {
    "application_name": "ferrule",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
}
# SQLSTATEs, or their classes: a lost connection, a deadlock, a restart, no free connection, and a failover.
_PASSING = ("08", "40", "57P", "53300", "55P03", "25006")
_REFUSED_LOGIN = re.compile("authentication failed|no password supplied|does not exist")

_Connection = psycopg.AsyncConnection[tuple[Any, ...]]


class Pool:
    """For one event loop. Raises ValueError if libpq does not take the address."""

    def __init__(self, address: Address, size: int) -> None:
        self._shown = address.shown
        self._options = _options_for(address)
        self._slots = asyncio.Semaphore(size)
        self._idle: list[tuple[_Connection, float]] = []  # each with the time of its last use
        self._closer: asyncio.TimerHandle | None = None
        self._patience = _PATIENCE_SECONDS

    async def query(self, statement: str, *values: Any, seconds: float | None = None) -> list[Any]:
        """The rows of one statement, which is sent again after a failure that may pass.

        Raises JournalError once `seconds` are over, and the statement may then have taken effect.
        """
        loop = asyncio.get_running_loop()
        seconds = seconds or self._patience
        deadline = loop.time() + seconds
        delay = 0.02
        while True:
            try:
                async with self._slots:
                    return await self._attempt(statement, values, deadline)
            except TimeoutError:
                self._patience = _SHORT_PATIENCE_SECONDS
                raise self._failure(f"the server did not answer within {seconds:g} s") from None
            except psycopg.Error as error:
                cause = error.diag.message_primary or str(error)
                if not _may_pass(error):
                    raise self._failure(cause) from error
                if loop.time() + 2 * delay >= deadline:
                    self._patience = _SHORT_PATIENCE_SECONDS
                    raise self._failure(cause) from error
            await asyncio.sleep(random.SystemRandom().uniform(delay, 2 * delay))
            delay = min(2 * delay, 0.25)

    async def _attempt(self, statement: str, values: tuple[Any, ...], deadline: float) -> list[Any]:
        loop = asyncio.get_running_loop()
        if loop.time() >= deadline:
            raise TimeoutError
        connection = self._idle.pop()[0] if self._idle else await self._connect(deadline)
        # On a cancel, psycopg would go on waiting for a server that has stopped answering.
        timer = loop.call_at(deadline, _hang_up, connection.fileno())
        try:
            cursor = await connection.execute(statement, values or None, binary=bool(values))
            rows = await cursor.fetchall() if cursor.rownumber is not None else []
        except BaseException:
            connection.pgconn.finish()
            if loop.time() >= deadline:
                raise TimeoutError from None
            raise
        finally:
            timer.cancel()
        self._patience = _PATIENCE_SECONDS
        self._idle.append((connection, loop.time()))
        self._closer = self._closer or loop.call_later(_IDLE_SECONDS, self._close_idle)
        return rows

    async def _connect(self, deadline: float) -> _Connection:
        async with asyncio.timeout_at(deadline):
            # Behind a pooler, a prepared statement may be missing from the next connection.
            return await psycopg.AsyncConnection.connect(
                autocommit=True,
                prepare_threshold=None,
                cursor_factory=psycopg.AsyncRawCursor,
                **self._options,
            )

    def _close_idle(self) -> None:
        loop = asyncio.get_running_loop()
        while self._idle and self._idle[0][1] <= loop.time() - _IDLE_SECONDS:
            connection, _ = self._idle.pop(0)
            connection.pgconn.finish()
        self._closer = loop.call_later(1, self._close_idle) if self._idle else None

    def _failure(self, cause: str) -> JournalError:
        return JournalError(f"cannot use the journal {self._shown}: {' '.join(cause.split())}")


def sqlstate_of(error: JournalError) -> str | None:
    """The server's code for what made a query fail, if it gave one."""
    return error.__cause__.sqlstate if isinstance(error.__cause__, psycopg.Error) else None


def _options_for(address: Address) -> dict[str, Any]:
    try:
        given = conninfo_to_dict(address.url)
    except psycopg.Error as error:
        raise ValueError(f"{MALFORMED}: {str(error).strip()}") from None
    return {**_DEFAULTS, **given, **dict(address.secrets), "client_encoding": "UTF8"}


def _may_pass(error: psycopg.Error) -> bool:
    if error.sqlstate is None:  # libpq gives none for a failure to connect
        return isinstance(error, psycopg.OperationalError) and not _REFUSED_LOGIN.search(str(error))
    return error.sqlstate.startswith(_PASSING)


def _hang_up(descriptor: int) -> None:
    with suppress(OSError), socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as copy:
        copy.shutdown(socket.SHUT_RDWR)
