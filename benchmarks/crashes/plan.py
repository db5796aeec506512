"""What a seed decides: the jobs that the model asks for, how each behaves, and what each deploy changes."""

import random
from dataclasses import dataclass, field

from benchmarks.crashes.clients import CLEAR_FAILURES, LOST_ANSWERS

READS = ("look", "fetch")
WRITES = ("upsert", "charge", "ship", "wire", "mail", "export")
AGENTS = ("clerk", "teller")  # the teller locks account 0, which its own calls borrow
STYLES = ("sync", "async", "sync generator", "async generator")
HOOK_HABITS = ("changes", "fails before", "fails after", "uses a task", "gives up", "shields")
CHANGES = ("default", "validator", "latest", "system", "tool name", "agent name", "removal", "idempotent")
ACCOUNTS = 3
DEEPEST = 2

_USUAL_TOOLS = (*READS, *WRITES, "look", "charge", "charge", "upsert")


@dataclass
class Job:
    """One thing to do. The model may ask for it more than once, in calls with different ids."""

    name: str
    tool: str
    account: int
    seconds: float
    failure: str | None  # of its first attempt
    hook_habit: str | None
    asks_for_latest: bool
    turns: list[list["Job"]] = field(default_factory=list)  # of the agent that does it


class Plan:
    """The same for the same seed, in every process."""

    def __init__(self, seed: int):
        self.seed = seed
        self._chance = chance = random.Random(seed)
        self.jobs: dict[str, Job] = {}
        self.has_hook = chance.random() < 0.5
        self.has_approve_function = chance.random() < 0.4
        self.is_pruned = chance.random() < 0.3
        self.max_seconds = chance.choice([None] * 7 + [0.05])
        self.styles = {name: chance.choice(STYLES) for name in (*READS, *WRITES)}
        self.turns = self._turns("job", depth=0)

    def changes_in(self, deploy: int) -> set[str]:
        """How this deploy differs from the first."""
        if deploy == 0:
            return set()
        chance = random.Random(f"deploy {self.seed} {deploy}")
        return {change for change in CHANGES if chance.random() < 0.3}

    def _turns(self, prefix: str, depth: int) -> list[list[Job]]:
        chance = self._chance
        count = chance.randint(2, 4) if depth == 0 else chance.randint(1, 2)
        return [
            [
                self._job(f"{prefix}-{turn}{letter}", depth)
                for letter in "abcd"[: chance.randint(1, 4 - depth)]
            ]
            for turn in range(count)
        ]

    def _job(self, name: str, depth: int) -> Job:
        chance = self._chance
        is_delegated = depth < DEEPEST and chance.random() < 0.2 + 0.1 * depth
        job = self.jobs[name] = Job(
            name=name,
            tool=chance.choice(AGENTS if is_delegated else _USUAL_TOOLS),
            account=chance.randrange(ACCOUNTS),
            seconds=chance.choice([0, 0, 0.001, 0.004]),
            failure=self._sometimes(0.15, (*LOST_ANSWERS, *CLEAR_FAILURES)),
            hook_habit=self._sometimes(0.4, HOOK_HABITS) if self.has_hook else None,
            asks_for_latest=chance.random() < 0.3,
        )
        if is_delegated:
            job.turns = self._turns(name, depth + 1)
        return job

    def _sometimes(self, probability: float, choices: tuple[str, ...]) -> str | None:
        return self._chance.choice(choices) if self._chance.random() < probability else None
