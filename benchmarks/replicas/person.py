"""The person at one replica's inbox, who knows the bank's store and nothing of the journal's inside."""

from benchmarks.replicas.ledger import Ledger
from benchmarks.replicas.plan import Plan, job_of
from benchmarks.replicas.program import settled
from ferrule import ToolCall


class Person:
    def __init__(self, replica: int, plan: Plan, ledger: Ledger):
        self._replica = replica
        self._name = f"person{replica}"
        self._plan = plan
        self._ledger = ledger

    def decide(self, held: ToolCall) -> dict | None:
        """The keywords for `resume`, or None if the call is another's to decide, or must wait."""
        job = self._plan.jobs[job_of(held.id)]
        if self._replica not in job.verdicts:
            return None
        # A new call is also held as unknown after another job's unknown call to the same tool.
        is_unknown = "unknown" in held.holds and "approval" not in held.holds
        if not is_unknown:
            yes = job.verdicts[self._replica]
        elif any(each.job == job.name for each in self._ledger.calls_under_way()):
            return None  # its replica is alive, so the write may yet land
        else:
            yes = not self._ledger.effects[job.name]
        self._ledger.add(
            "decided", offer=held.id, job=job.name, yes=yes, by=self._name, is_unknown=is_unknown
        )
        verdict = {"approve": [held.id]} if yes else {"deny": {held.id: settled(job.name)}}
        return {**verdict, "by": self._name}
