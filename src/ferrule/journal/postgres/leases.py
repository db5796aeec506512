"""The sole right to append to a conversation.

A lease lasts while its holder renews it. Each has a new number, its fence, which the server checks in the
statement that appends. So a replica that has lost its lease can record nothing, whatever it believes.
"""

import os
from collections.abc import Callable
from contextlib import suppress

from ferrule.errors import JournalError
from ferrule.journal.postgres.database import Database

NO_FENCE = 0

# A row of this same process is left from a lease that it could not end, or from a try whose answer was lost.
_TAKE = """
    INSERT INTO @leases AS old (conversation, holder, seconds) VALUES ($1, $2, $3)
    ON CONFLICT (conversation) DO UPDATE SET fence = DEFAULT, holder = $2, renewed = DEFAULT, seconds = $3
        WHERE old.holder = $2 OR NOT @is_live(old.renewed, old.seconds)
    RETURNING fence
"""


class Leases:
    """Those of one process. `on_taken` starts their renewal."""

    def __init__(self, database: Database, on_taken: Callable[[], None]) -> None:
        self.fences: dict[str, int] = {}  # by conversation id
        self._database = database
        self._on_taken = on_taken
        self._holder = os.urandom(16).hex()

    async def take(self, conversation_id: str) -> bool:
        """Whether this process now has the lease, and did not before."""
        if conversation_id in self.fences:
            return False
        self.fences[conversation_id] = NO_FENCE
        rows = []
        try:
            rows = await self._database.query(
                _TAKE, conversation_id, self._holder, self._database.address.lease
            )
        finally:
            del self.fences[conversation_id]
        if rows:
            [(self.fences[conversation_id],)] = rows
            self._on_taken()
        return bool(rows)

    async def end(self, fence: int) -> None:
        """For a lease that has been taken out of `fences`. If this fails, it runs out by itself."""
        with suppress(JournalError):
            await self._database.query("DELETE FROM @leases WHERE fence = $1", fence)
