"""The least that a `JournalBackend` can be."""

import threading
from collections import defaultdict

from ferrule.extend import PROCESS_LOCKS, decode_record, encode_record


class ToyJournal:
    locks = PROCESS_LOCKS

    def __init__(self):
        self._lines = defaultdict(list)
        self._leases = defaultdict(threading.Lock)

    def try_lease(self, conversation_id):
        lease = self._leases[conversation_id]
        return lease.release if lease.acquire(blocking=False) else None

    def read(self, conversation_id, start=0):
        return [(at, decode_record(line)) for at, line in self._lines[conversation_id][start:]]

    def append(self, conversation_id, start, records, status, title):
        self._lines[conversation_id][start:] = [(at, encode_record(record)) for at, record in records]

    def was_deleted(self, conversation_id):
        return False
