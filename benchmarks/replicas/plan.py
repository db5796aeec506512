"""What a seed decides: the jobs of each run, and who decides on them."""

import random
from dataclasses import dataclass

REPLICAS = 3
ACCOUNTS = 8
WRITES = ("deposit", "transfer", "top_up", "pay_out")
IDEMPOTENT, IRREVERSIBLE = "top_up", "pay_out"

_USUAL_TOOLS = ("balance", *WRITES, "deposit")


@dataclass(frozen=True)
class Job:
    """One thing to do once. The model may ask for it in several calls, if the first does not run."""

    name: str
    tool: str
    style: str
    arguments: dict
    seconds: float  # between its read and its write, and again before it returns
    is_delegated: bool
    verdicts: dict[int, bool]  # by replica: whose person decides on it, and whether they approve

    @property
    def tool_name(self) -> str:
        return f"{self.tool}_{self.style}"


class Plan:
    """The same for the same seed, in every process."""

    def __init__(self, seed: int, runs: int):
        self._chance = chance = random.Random(seed)
        self.jobs: dict[str, Job] = {}
        self.turns = {f"run{number}": self._turns(f"run{number}") for number in range(runs)}
        self.owners = {run: chance.choice(["ana", "bo", "cy", None]) for run in self.turns}

    def _turns(self, run: str) -> list[list[Job]]:
        chance = self._chance
        return [
            [self._job(f"{run}-{turn}{letter}") for letter in "ab"[: chance.randint(1, 2)]]
            for turn in range(chance.randint(1, 3))
        ]

    def _job(self, name: str) -> Job:
        chance = self._chance
        tool = chance.choice(_USUAL_TOOLS)
        account, other = chance.sample(range(ACCOUNTS), 2)
        arguments = {"job": name, "account": account, "other": other, "cents": chance.randint(1, 9999)}
        deciders = chance.sample(range(REPLICAS), chance.randint(1, 2))
        job = self.jobs[name] = Job(
            name=name,
            tool=tool,
            style=chance.choice(["sync", "async"]),
            arguments=arguments,
            seconds=chance.choice([0.001, 0.005, 0.02]),
            is_delegated=chance.random() < 0.2,
            verdicts={replica: chance.random() < 0.8 for replica in deciders},
        )
        return job


def changes(tool: str, account: int, other: int, cents: int) -> list[tuple[int, int]]:
    """The accounts that a write changes, each with the amount."""
    if tool == "transfer":
        return [(account, -cents), (other, cents)]
    return [(account, -cents if tool == IRREVERSIBLE else cents)]


def job_of(call_id: str) -> str:
    """The job in an id such as "run7-0a_clerk0/run7-0a_0#2"."""
    return call_id.rpartition("/")[2].partition("_")[0]
