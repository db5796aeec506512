"""Judges one conversation by its ledger."""

import asyncio
import json
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from benchmarks.crashes.ledger import Entry, Ledger
from benchmarks.programs.kills.plan import IDEMPOTENT, IRREVERSIBLE, READS, WRITES, Plan
from benchmarks.programs.kills.world import UNLOCKED


class Fault(NamedTuple):
    kind: str
    where: str


def faults_in(plan: Plan, ledger: Ledger) -> Iterator[Fault]:
    for entry in ledger.find("failed"):
        yield Fault("a process failed", entry.traceback)
    for entry in ledger.find("orphaned", has_ended=False):
        yield Fault("a worker was left behind", f"process {entry.worker}")
    if ledger.find("asked about the program"):
        yield Fault("the program as a whole was put to a person", "")
    yield from _unasked_writes(ledger)
    yield from _overlaps(ledger)
    if not (finished := ledger.find("finished")):
        yield Fault("the run did not end", "")
        return
    yield from _unpaired_calls(ledger, finished[-1])
    yield from _wrong_outcome(plan, ledger, finished[-1])


def _unasked_writes(ledger: Ledger) -> Iterator[Fault]:
    """To enter a write again counts as a repeat, even if a kill happened to keep it from its effect."""
    in_doubt, approved, done = set(), set(), set()
    for entry in ledger.entries:
        match entry.kind:
            case "approved":
                approved.add(entry.job)
                if "unknown" in entry.holds:
                    in_doubt.discard(entry.job)
            case "refused":
                in_doubt.discard(entry.job)
            case "entered" if entry.tool not in (*READS, *IDEMPOTENT):
                if entry.job in in_doubt:
                    yield Fault("a write was repeated unasked", entry.job)
                if entry.tool in IRREVERSIBLE and entry.job not in approved:
                    yield Fault("an irreversible write ran unapproved", entry.job)
                in_doubt.add(entry.job)
                approved.discard(entry.job)
            case "effect" if entry.tool in IDEMPOTENT:
                if entry.job in done:
                    yield Fault("a write was repeated unasked", f"{entry.job}, under a new key")
                done.add(entry.job)


def _overlaps(ledger: Ledger) -> Iterator[Fault]:
    running: dict[str, Entry] = {}
    for entry in ledger.entries:
        if entry.kind in ("left", "refused"):
            running.pop(entry.job, None)
        elif entry.kind == "entered":
            for other in running.values():
                if other.process == entry.process and _conflict(entry, other):
                    yield Fault("conflicting calls ran together", f"{other.job} and {entry.job}")
            running[entry.job] = entry


def _conflict(one: Entry, other: Entry) -> bool:
    tools = {one.tool, other.tool}
    return not tools.isdisjoint(WRITES) and (one.account == other.account or not tools.isdisjoint(UNLOCKED))


def _writes(ledger: Ledger) -> list[Entry]:
    """Reads need not be on disk until a write follows, so after a kill a program may make other ones."""
    return [entry for entry in ledger.find("entered") if entry.tool in WRITES]


def _unpaired_calls(ledger: Ledger, finished: Entry) -> Iterator[Fault]:
    calls, results = Counter(finished.calls), Counter(finished.results)
    for call in sorted({*calls, *results, *(entry.call for entry in _writes(ledger))}):
        if (calls[call], results[call]) != (1, 1):
            yield Fault("a call lacks its one result", f"{call}: made {calls[call]}, results {results[call]}")


def _wrong_outcome(plan: Plan, ledger: Ledger, finished: Entry) -> Iterator[Fault]:
    if "did not make the same calls" in finished.answer:
        yield Fault("a replay diverged", finished.answer[:200])
        return
    reference = _Reference(ledger)
    expected = reference.run(plan)
    yield from reference.faults
    for job in sorted({entry.job for entry in _writes(ledger)} - reference.jobs):
        yield Fault("a write was made that the program does not make", job)
    last_line = finished.answer.rpartition("\n")[2]  # any before it list the writes of unknown outcome
    if finished.status != "done" or last_line != json.dumps(expected, separators=(",", ":")):
        yield Fault("the answer is wrong", f"{finished.status}: {finished.answer[:600]}")


class _Reference:
    """Runs the program in CPython, with no ferrule and no failure. Each job gives its latest receipt."""

    def __init__(self, ledger: Ledger):
        self._ledger = ledger
        self.jobs: set[str] = set()
        self.faults: list[Fault] = []

    def run(self, plan: Plan) -> list[str]:
        names = {name: partial(self._call, name) for name in (*READS, *WRITES)}
        names |= {"asyncio": asyncio, "drawn": self._drawn, "persist": lambda tool, **values: tool(**values)}
        exec(plan.main, names)
        return asyncio.run(names["main"]())

    def _drawn(self, job: str) -> str:
        """Whatever the job was given. The answer, and every attempt at a write, must have the same."""
        return next((entry.note for entry in self._ledger.find("entered", job=job)[-1:]), "")

    async def _call(self, tool: str, job: str, account: int, note: str) -> str:
        self.jobs.add(job)
        attempts = self._ledger.find("entered", job=job)
        for entry in attempts[-1:] if tool in READS else attempts:
            if (entry.tool, entry.account, entry.note) != (tool, account, note):
                self.faults.append(Fault("a call had the wrong arguments", f"{job}: {entry.note!r}"))
        if effects := self._ledger.find("effect", job=job):
            return effects[-1].receipt
        self.faults.append(Fault("an effect was lost", job))
        return "0"
