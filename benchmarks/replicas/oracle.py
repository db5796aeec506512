"""Holds the journal, as its public API shows it, against the ledger."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from benchmarks.replicas.ledger import Entry, Ledger
from benchmarks.replicas.plan import IDEMPOTENT, IRREVERSIBLE, WRITES, Job, Plan, job_of
from benchmarks.replicas.program import ANSWER
from ferrule import Journal
from ferrule.extend import Nested, Prompt, Reply, Result
from ferrule.journal.audit import Write

Faults = Iterator[tuple[str, str]]  # each with its kind and where it is


def faults_in(plan: Plan, ledger: Ledger, journal: Journal) -> Faults:
    for entry in ledger.find("failed"):
        yield "a replica raised an exception", entry.traceback
    yield from _lost_updates(ledger)
    yield from _work_without_a_lease(ledger)
    lost = set()
    for run in plan.turns:
        summary = journal.summary(run)
        if summary is None or summary.status != "done":
            lost.add(run)
            yield "a run was lost", f"{run} is {summary.status if summary else 'not in the journal'}"
        else:
            yield from _history_faults(run, [record for _, record in journal.read(run)])
    audit = (write for write in journal.audit() if write.tool != "clerk")  # listed if it never began
    writes = _grouped(audit, lambda write: job_of(write.call_id))
    entered = _grouped(ledger.find("entered"), lambda entry: entry.job)
    decided = _grouped(ledger.find("decided"), lambda entry: entry.job)
    accepted = _grouped(_accepted_approvals(ledger), job_of)
    for name, job in plan.jobs.items():
        run = name.partition("-")[0]
        if ledger.effects[name] > 1:
            yield "an effect was repeated", name
        if job.tool in WRITES and run not in lost:
            yield from _effect_faults(job, ledger.effects[name], writes[name], entered[name], decided[name])
            for write in writes[name]:
                if write.owner != plan.owners[run] or write.arguments != job.arguments:
                    yield "the audit has the wrong owner or arguments", write.call_id
                yield from _call_faults(job, write, entered[name], decided[name], accepted[name])


def _lost_updates(ledger: Ledger) -> Faults:
    balances: Counter[int] = Counter()
    for write in ledger.find("wrote"):
        for account, before, after in write.balances:
            if before != balances[account]:
                yield "an update was lost", f"{write.call} wrote over a newer balance of account {account}"
            balances[account] = after


def _work_without_a_lease(ledger: Ledger) -> Faults:
    """A drive that was in a tool while its lease ran out has a result to record, which must be refused."""
    kinds = ("entered", "left", "thawed", "drove")
    in_a_tool, lapsed = set(), set()
    for entry in sorted((each for kind in kinds for each in ledger.find(kind)), key=lambda e: e.position):
        match entry.kind:
            case "entered":
                in_a_tool.add((entry.process, entry.run, entry.call))
            case "left":
                in_a_tool.discard((entry.process, entry.run, entry.call))
            case "thawed":
                lapsed.update((process, run) for process, run, _ in in_a_tool if process == entry.victim)
            case "drove" if (entry.process, entry.run) in lapsed:
                lapsed.remove((entry.process, entry.run))
                if entry.ending == "returned":
                    yield "a replica recorded after its lease ran out", entry.run


def _history_faults(run: str, records: list) -> Faults:
    calls, results = Counter(), Counter()
    for record in records:
        callers = ()
        while isinstance(record, Nested):
            callers, record = (*callers, record.call_id), record.record
        if isinstance(record, Reply):
            calls.update((*callers, call.id) for call in record.calls)
        elif isinstance(record, Result):
            results[*callers, record.call_id] += 1
    if calls != results or set(results.values()) != {1}:
        yield "a call has not exactly one result", run
    prompts = [record.parts for record in records if isinstance(record, Prompt)]
    replies = [record.text for record in records if isinstance(record, Reply)]
    if prompts != [(run,)] or replies[-1] != ANSWER:
        yield "a run has the wrong prompt or answer", run


def _effect_faults(
    job: Job, effects: int, writes: list[Write], entered: list[Entry], decided: list[Entry]
) -> Faults:
    """Where two people disagreed, either may win, and the audit says who did."""
    verdicts = {each.yes for each in decided if not each.is_unknown}
    if job.tool == IRREVERSIBLE and True not in verdicts and entered:
        yield "a call ran without approval", job.name
    if False not in verdicts and not effects:
        yield "an effect was lost", job.name
    landed = [each for each in writes if each.outcome == "ok" or _was_found_done(each, decided)]
    if len(landed) != effects:
        yield "the audit and the store disagree on an effect", f"{job.name}: {len(landed)} and {effects}"
    if len(entered) > sum(each.starts for each in writes):
        yield "a write ran without a recorded start", job.name
    if any({"job": job.name, **each.values} != job.arguments for each in entered):
        yield "a write ran with other arguments", job.name


def _was_found_done(write: Write, decided: list[Entry]) -> bool:
    was_denied = bool(write.decisions) and write.decisions[-1].verdict == "denied"
    return was_denied and any(each.is_unknown and not each.yes for each in _about(write, decided))


def _call_faults(
    job: Job, write: Write, entered: list[Entry], decided: list[Entry], accepted: list[str]
) -> Faults:
    said = _about(write, decided)
    approvals = sum(each.verdict == "approved" for each in write.decisions)
    least = {offer for offer in accepted if offer.partition("#")[0] == write.call_id}
    most = {each.offer for each in said if each.yes}
    if not len(least) <= approvals <= len(most):
        yield "an approval did not count once", f"{write.call_id}: {approvals} for {sorted(most)}"
    attempts = sum(each.call == write.call_id.rpartition("/")[2] for each in entered)
    if job.tool != IDEMPOTENT and max(attempts, write.starts) > approvals + (job.tool != IRREVERSIBLE):
        yield "a write started again unasked", write.call_id
    if not {(each.by, each.verdict == "approved") for each in write.decisions} <= {
        (e.by, e.yes) for e in said
    }:
        yield "the audit has a decision that nobody made", write.call_id
    if write.starts and (write.allowed_by == "person") != bool(approvals):
        yield "the audit is wrong about what allowed a write", f"{write.call_id}: {write.allowed_by}"


def _accepted_approvals(ledger: Ledger) -> Iterator[str]:
    for entry in ledger.find("drove"):
        if entry.decision and entry.ending == "returned":
            yield from entry.decision.get("approve", ())


def _about(write: Write, decided: list[Entry]) -> list[Entry]:
    return [each for each in decided if each.offer.partition("#")[0] == write.call_id]


def _grouped(items: Iterable, key) -> dict[str, list[Any]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
