from contextlib import AsyncExitStack

import pytest


@pytest.fixture
async def call_jobs(temporal, monkeypatch):
    """See `CallJobs`. Its module needs the `temporal` extra, so it is imported only here."""
    from tests.contracts.call_jobs import CallJobs

    async with AsyncExitStack() as stack:
        jobs = CallJobs(temporal, stack)
        await jobs.serve(monkeypatch)
        yield jobs
