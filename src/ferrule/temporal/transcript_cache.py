"""A worker's copy of a conversation's records. Each comes once, by a query, which adds no history."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from temporalio.client import WorkflowHandle

from ferrule.core.records import Record
from ferrule.core.transcript import Transcript
from ferrule.temporal import wire
from ferrule.temporal.connection import patiently
from ferrule.temporal.wire import Cursor, TranscriptPage


class TranscriptCache:
    """For one execution of one workflow."""

    def __init__(self) -> None:
        self._records: list[Record] = []
        self._fetching = asyncio.Lock()
        self._spare: Transcript | None = None  # as the latest job left it, with what the model has encoded

    @asynccontextmanager
    async def at(self, position: int, workflow: WorkflowHandle[Any, Any]) -> AsyncIterator[Transcript]:
        """The first `position` records, folded, for one job alone to add to."""
        await self._fetch(position, workflow)
        wanted = self._records[:position]
        transcript, self._spare = self._spare, None
        if transcript is None or transcript.records != wanted[: len(transcript.records)]:
            transcript = Transcript()
        for record in wanted[len(transcript.records) :]:
            transcript.append(record)
        yield transcript
        self._spare = transcript

    async def _fetch(self, position: int, workflow: WorkflowHandle[Any, Any]) -> None:
        async with self._fetching:
            while len(self._records) < position:
                cursor = Cursor(len(self._records))
                page = await patiently(partial(workflow.query, wire.PAGE, cursor, result_type=TranscriptPage))
                # Later records may not be durable yet.
                self._records += page.records[: position - cursor.records]
