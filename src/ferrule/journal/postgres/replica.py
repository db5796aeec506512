"""All that one process has for one journal in PostgreSQL."""

import asyncio
import os
import threading

from ferrule.journal.postgres.address import Address
from ferrule.journal.postgres.database import Database
from ferrule.journal.postgres.leases import Leases
from ferrule.journal.postgres.named_locks import LockQueue
from ferrule.journal.postgres.renewal import Renewal

_ENDING_SECONDS = 2  # a run waits this long for the server to hear that it is over


class Replica:
    """Get one from `replica_at`."""

    def __init__(self, address: Address) -> None:
        self.database = Database(address)
        renewal = Renewal(self.database, self._held)
        self.leases = Leases(self.database, renewal.start)
        self.locks = LockQueue(self.database, self.leases, renewal.start)

    async def end_lease(self, conversation_id: str) -> None:
        """This also waits for the conversation's locks to go back, since the process may be about to exit."""
        ending = self.database.spawn(self.leases.end(self.leases.fences.pop(conversation_id)))
        leaving = [task for task, owner in self.locks.leaving.items() if owner == conversation_id]
        await asyncio.wait([ending, *leaving], timeout=_ENDING_SECONDS)

    def _held(self) -> tuple[list[int], list[str]]:
        return list(self.leases.fences.values()), list(self.locks.requests)


# By process id too. A forked child must neither use nor close the connections of its parent.
_replicas: dict[tuple[int, Address], Replica] = {}
_mutex = threading.Lock()


def replica_at(address: Address) -> Replica:
    """This process's one `Replica` for the address."""
    key = os.getpid(), address
    if key not in _replicas:
        with _mutex:
            if key not in _replicas:
                _replicas[key] = Replica(address)
    return _replicas[key]
