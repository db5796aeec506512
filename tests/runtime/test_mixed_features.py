"""The crash trial's mix of features within one process, judged by the same oracle."""

import asyncio

import pytest

from benchmarks.crashes.ledger import Ledger
from benchmarks.crashes.oracle import faults_in
from benchmarks.crashes.plan import ACCOUNTS, Plan
from benchmarks.crashes.user import User
from ferrule import Journal
from ferrule.core.recovery import held_calls, status_of
from ferrule.core.transcript import Transcript
from ferrule.journal import codec
from ferrule.locks import PROCESS_LOCKS
from ferrule.runtime.calls import execution

ACCOUNT_LOCKS = tuple(f"account:{account}" for account in range(ACCOUNTS))


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(execution, "RETRY_WAITS", (0.002, 0.008))


class LiveTranscript:
    transcript = None

    def notify(self, event):
        self.transcript = getattr(event, "transcript", self.transcript)


def state_of(transcript):
    return {
        "messages": list(transcript.view.request("auto").messages),
        "status": status_of(transcript),
        "held": [held.id for held in held_calls(transcript)],
        "usage": transcript.run.usage,
        "calls": [
            (each.phase, each.checked, each.approved, each.result) for each in transcript.calls.values()
        ],
        "inner": {call: state_of(inner) for call, inner in transcript.inner.items() if inner.records},
    }


async def converse(seed, journal):
    """Returns the faults. Asserts that the dump folds to the live state, and that nothing is left behind."""
    plan, ledger, live = Plan(seed), Ledger(), LiveTranscript()
    user = User(plan, ledger, journal, observers=[live])

    def compare_with_dump():
        records = codec.load(user.chat.dump()).records
        if live.transcript and len(records) == len(live.transcript.records):
            assert state_of(Transcript(records)) == state_of(live.transcript)

    tasks_before = asyncio.all_tasks()
    await user.converse(compare_with_dump)
    async with asyncio.timeout(5):
        while asyncio.all_tasks() - tasks_before or len(ledger.find("left")) < len(ledger.find("entered")):
            await asyncio.sleep(0.005)
        locks = Journal(journal).store.locks_for("other") if journal else PROCESS_LOCKS
        release = await locks.acquire(ACCOUNT_LOCKS, exclusive=True)
        release()
    return faults_in(plan, ledger)


@pytest.mark.parametrize("seed", range(40))
async def test_the_promises_hold_in_memory(seed):
    assert await converse(seed, None) == []


@pytest.mark.parametrize("seed", range(100, 120))
async def test_the_promises_hold_on_a_journal_across_deploys(seed, tmp_path):
    assert await converse(seed, tmp_path / "runs.db") == []
