"""The least that a `JournalBackend` can be."""

import threading
from collections import defaultdict

from ferrule.extend import PROCESS_LOCKS


class ToyJournal:
    def __init__(self):
        self._rows = defaultdict(list)
        self._leases = defaultdict(threading.Lock)

    def locks_for(self, conversation_id):
        return PROCESS_LOCKS

    def try_lease(self, conversation_id):
        lease = self._leases[conversation_id]
        return lease.release if lease.acquire(blocking=False) else None

    def read(self, conversation_id, start=0):
        return self._rows[conversation_id][start:]

    def append(self, conversation_id, batch):
        self._rows[conversation_id][batch.start :] = batch.rows

    def was_deleted(self, conversation_id):
        return False
