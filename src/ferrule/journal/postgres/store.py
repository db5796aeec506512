"""The queries of the PostgreSQL journal."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import Future
from datetime import UTC, datetime
from typing import Any

from ferrule.errors import JournalError
from ferrule.journal.backend import Batch, EndLease, Row
from ferrule.journal.postgres.address import parse
from ferrule.journal.postgres.leases import NO_FENCE
from ferrule.journal.postgres.named_locks import ConversationLocks, path_of
from ferrule.journal.postgres.replica import Replica, replica_at
from ferrule.journal.store import CHECKPOINT, Selection, Store, Summary, id_hash
from ferrule.locks import Locks
from ferrule.threads import is_on_an_event_loop

_DELETED_AT_ONCE = 20  # so that runs get their turn at the connections

_NUMBER = "(SELECT number FROM @conversations WHERE id = $1)"
_RECORDS = f"SELECT position, time, body FROM @records WHERE conversation = {_NUMBER}"
_CHECKPOINT = f"FROM @checkpoints WHERE conversation = {_NUMBER}"
_FROM_CHECKPOINT = f"""
    SELECT {CHECKPOINT}, position, body {_CHECKPOINT}
    UNION ALL
    {_RECORDS} AND position >= coalesce((SELECT position {_CHECKPOINT}), 0)
"""
_APPEND = "SELECT * FROM @append($1, $2, $3, $4, $5, $6, $7, $8, $9::text[], $10::text[])"
_WRITE_CHECKPOINT = """
    INSERT INTO @checkpoints SELECT number, $3, $4 FROM @conversations WHERE id = $1 AND @has_lease($2)
    ON CONFLICT (conversation) DO UPDATE SET position = excluded.position, body = excluded.body
"""
_SUMMARIES = """
    SELECT * FROM (
        SELECT id, updated, CASE WHEN status = 'running' AND NOT EXISTS (
            SELECT FROM @leases WHERE conversation = id AND @is_live(renewed, seconds)
        ) THEN 'interrupted' ELSE status END AS status, title, owner
        FROM @conversations
        WHERE ($1::text IS NULL OR id = $1) AND ($2::text IS NULL OR owner = $2)
            AND ($3::float8 IS NULL OR updated >= $3) AND ($4::text[] IS NULL OR status = ANY($5::text[]))
    ) AS found
    WHERE $4 IS NULL OR status = ANY($4) ORDER BY updated DESC LIMIT $6
"""
_SET_NOTES = """
    INSERT INTO @conversations (id, updated, notes) VALUES ($1, $2, $3)
    ON CONFLICT (id) DO UPDATE SET notes = excluded.notes
"""
_IS_OLD = "updated < $2 AND ($3 OR status NOT IN ('paused', 'running'))"
_DELETE = f"""
    WITH deleted AS (
        DELETE FROM @conversations WHERE id = $1 AND @has_lease($5) AND {_IS_OLD} RETURNING id
    ), buried AS (
        INSERT INTO @tombstones SELECT $4 FROM deleted ON CONFLICT DO NOTHING
    ), unlocked AS (
        UPDATE @locks SET pinned = false, conversation = '' WHERE conversation IN (SELECT id FROM deleted)
    )
    SELECT 1 FROM deleted
"""


class PostgresStore(Store):
    """See `Store` and `JournalBackend` for the methods. On an event loop, it connects at its first use."""

    def __init__(self, url: str, create: bool) -> None:
        self._address = parse(url)
        self.location = self._address.shown
        database = self._replica.database
        if not (create and is_on_an_event_loop()):
            database.submit(database.set_up(create)).result()

    def locks_for(self, conversation_id: str) -> Locks:
        return ConversationLocks(self._replica.locks, conversation_id)

    def try_lease(self, conversation_id: str) -> Future[EndLease | None]:
        replica = self._replica

        def end_lease() -> Future[None]:
            return replica.database.submit(replica.end_lease(conversation_id))

        async def take() -> EndLease | None:
            return end_lease if await replica.leases.take(conversation_id) else None

        return replica.database.submit(take())

    def read(self, conversation_id: str, start: int = 0) -> Future[Sequence[Row]]:
        database = self._replica.database

        async def read() -> Sequence[Row]:
            rows = await database.query(f"{_RECORDS} AND position >= $2", conversation_id, start)
            return self._in_sequence(conversation_id, sorted(rows), start)

        return database.submit(read())

    def read_from_checkpoint(self, conversation_id: str) -> Future[tuple[str | None, list[Row]]]:
        database = self._replica.database

        async def read() -> tuple[str | None, list[Row]]:
            rows = await database.query(_FROM_CHECKPOINT, conversation_id)
            return self._split_at_checkpoint(conversation_id, sorted(rows))

        return database.submit(read())

    def append(self, conversation_id: str, batch: Batch) -> Future[None]:
        replica = self._replica
        return replica.database.submit(self._append(replica, conversation_id, batch))

    def write_checkpoint(self, conversation_id: str, position: int, text: str) -> Future[None]:
        replica = self._replica

        async def write() -> None:
            fence = replica.leases.fences.get(conversation_id, NO_FENCE)
            await replica.database.query(_WRITE_CHECKPOINT, conversation_id, fence, position, text)

        return replica.database.submit(write())

    def was_deleted(self, conversation_id: str) -> Future[bool]:
        database = self._replica.database

        async def look() -> bool:
            query = "SELECT 1 FROM @tombstones WHERE id_hash = $1"
            return bool(await database.query(query, id_hash(conversation_id)))

        return database.submit(look())

    def summaries(self, selection: Selection) -> list[Summary]:
        statuses = None if selection.statuses is None else list(selection.statuses)
        rows = self._query(
            _SUMMARIES,
            selection.id,
            selection.owner,
            selection.since,
            statuses,
            selection.stored_statuses,
            selection.limit,
        )
        return [
            Summary(conversation_id, datetime.fromtimestamp(updated, UTC), status, title, owner)
            for conversation_id, updated, status, title, owner in rows
        ]

    def notes(self, conversation_id: str) -> str | None:
        rows = self._query("SELECT notes FROM @conversations WHERE id = $1", conversation_id)
        return rows[0][0] if rows else None

    def set_notes(self, conversation_id: str, text: str) -> None:
        self._query(_SET_NOTES, conversation_id, time.time(), text)

    def delete(self, conversation_id: str) -> bool:
        replica = self._replica
        return replica.database.submit(_delete(replica, conversation_id, float("inf"), True)).result()

    def delete_older_than(self, cutoff: float, unfinished: bool) -> int:
        replica = self._replica
        return replica.database.submit(_delete_older_than(replica, cutoff, unfinished)).result()

    def tombstones(self) -> list[bytes]:
        return [each for (each,) in self._query("SELECT id_hash FROM @tombstones")]

    def add_tombstones(self, hashes: Sequence[bytes]) -> None:
        self._query("INSERT INTO @tombstones SELECT unnest($1::bytea[]) ON CONFLICT DO NOTHING", list(hashes))

    @property
    def _replica(self) -> Replica:
        return replica_at(self._address)  # looked up each time, because a forked child needs its own

    def _query(self, statement: str, *values: Any) -> list[Any]:
        database = self._replica.database
        return database.submit(database.query(statement, *values)).result()

    async def _append(self, replica: Replica, conversation_id: str, batch: Batch) -> None:
        unsettled = [path_of(call) for call in batch.unsettled]
        requests = replica.locks.granted_to(conversation_id, set(unsettled)) if unsettled else []
        [(verdict, stored)] = await replica.database.query(
            _APPEND,
            conversation_id,
            replica.leases.fences.get(conversation_id, NO_FENCE),
            batch.start,
            "\n".join([repr(at) for at, _ in batch.rows]),
            "\n".join([text for _, text in batch.rows]),
            batch.status,
            batch.title.replace("\0", "\N{REPLACEMENT CHARACTER}"),
            batch.owner,
            unsettled or None,  # even an empty list takes psycopg long to send
            requests or None,
        )
        if verdict == "no lock" and not replica.locks.requests.keys() >= set(requests):
            await self._append(replica, conversation_id, batch)  # its call has ended meanwhile
        elif verdict == "misplaced":
            raise self._not_at(conversation_id, batch.start, stored)
        elif verdict != "ok":
            lost = "its lease on" if verdict == "no lease" else "a named lock of"
            raise JournalError(
                f"this process has lost {lost} conversation {conversation_id!r} in {self!r}, after more than "
                f"{self._address.lease:g} s without a renewal. Any replica can resume it"
            )


async def _delete(replica: Replica, conversation_id: str, cutoff: float, unfinished: bool) -> bool:
    fence = replica.leases.fences.get(conversation_id, NO_FENCE)
    rows = await replica.database.query(
        _DELETE, conversation_id, cutoff, unfinished, id_hash(conversation_id), fence
    )
    return bool(rows)


async def _delete_older_than(replica: Replica, cutoff: float, unfinished: bool) -> int:
    query = f"SELECT id FROM @conversations WHERE id > $1 AND {_IS_OLD} ORDER BY id LIMIT {_DELETED_AT_ONCE}"

    async def delete_if_still_old(conversation_id: str) -> bool:
        if not await replica.leases.take(conversation_id):
            return False
        try:
            return await _delete(replica, conversation_id, cutoff, unfinished)
        finally:
            await replica.end_lease(conversation_id)

    count, last_id = 0, ""
    while rows := await replica.database.query(query, last_id, cutoff, unfinished):
        count += sum(await asyncio.gather(*(delete_if_still_old(each) for (each,) in rows)))
        [last_id] = rows[-1]
    return count
