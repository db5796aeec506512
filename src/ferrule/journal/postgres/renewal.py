"""Keeps alive, on the server's clock, the rows that this process holds: its leases and its lock requests."""

import asyncio
import logging
from collections.abc import Callable

from ferrule.errors import JournalError
from ferrule.journal.postgres.database import Database

logger = logging.getLogger("ferrule")

_RENEWALS_IN_A_LEASE = 5

# A lease that has run out stays lost. A lock request lasts until somebody has swept it away.
_RENEW = """
    WITH leases AS (
        UPDATE @leases SET renewed = clock_timestamp() WHERE fence = ANY($1) AND @is_live(renewed, seconds)
    )
    UPDATE @locks SET renewed = clock_timestamp()
    WHERE request IN (SELECT request FROM @locks WHERE request = ANY($2) FOR NO KEY UPDATE SKIP LOCKED)
"""


class Renewal:
    """`held` gives the fences and the requests to renew."""

    def __init__(self, database: Database, held: Callable[[], tuple[list[int], list[str]]]) -> None:
        self._database = database
        self._held = held
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        """Call this when something is newly held. The renewals end by themselves once nothing is."""
        if self._task is None or self._task.done():
            self._task = self._database.spawn(self._renew_while_held())

    async def _renew_while_held(self) -> None:
        interval = self._database.address.lease / _RENEWALS_IN_A_LEASE
        is_failing = False
        await asyncio.sleep(interval)
        while any(held := self._held()):
            try:
                await self._database.renew(_RENEW, *held)
            except JournalError as error:  # a run that loses its lease hears of that when it next records
                if not is_failing:
                    logger.warning("leases are not being renewed: %s", error)
                is_failing = True
            else:
                is_failing = False
            await asyncio.sleep(interval / 10 if is_failing else interval)
