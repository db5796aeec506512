"""A worker's copies of transcripts. They come by query, which adds nothing to a history, and only once."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from temporalio.client import WorkflowHandle

from ferrule.core.records import Record
from ferrule.core.transcript import Transcript
from ferrule.temporal.connection import patiently
from ferrule.temporal.wire import Cursor, News

MOST_CONVERSATIONS = 500


@dataclass
class Copy:
    records: list[Record] = field(default_factory=list)
    fetching: asyncio.Lock = field(default_factory=asyncio.Lock)
    spare: Transcript | None = None  # as the latest job left it, with what the model has encoded
    deps: "asyncio.Future[Any] | None" = None

    @asynccontextmanager
    async def at(self, position: int, workflow: WorkflowHandle[Any, Any]) -> AsyncIterator[Transcript]:
        """The first `position` records, folded, for one job alone to add to."""
        async with self.fetching:
            while len(self.records) < position:
                cursor = Cursor(len(self.records))
                news = await patiently(lambda: workflow.query("news", cursor, result_type=News))  # noqa: B023
                self.records += news.records[: position - cursor.records]  # later ones may not be durable yet
        wanted, transcript, self.spare = self.records[:position], self.spare, None
        if transcript is None or transcript.records != wanted[: len(transcript.records)]:
            transcript = Transcript()
        for record in wanted[len(transcript.records) :]:
            transcript.append(record)
        yield transcript
        self.spare = transcript
