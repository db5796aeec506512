"""A job: a user's words, and what must come of them, worked out from the data without the tools."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks.programs.jobs.answers import Figures, Names, Number


@dataclass
class Expected:
    writes: list = field(default_factory=list)
    answer: Figures | Names | Number | None = None

    def faults(self, world, output):
        """Why the job is not done. Empty if it is."""
        missing, extra = list(self.writes), []
        for write in world.writes:
            if write in missing:
                missing.remove(write)
            else:
                extra.append(write)
        faults = [
            f"{len(writes)} writes {kind}, such as {str(writes[0])[:200]}"
            for kind, writes in (("are missing", missing), ("are wrong or repeated", extra))
            if writes
        ]
        if self.answer and not self.answer.is_in(output):
            faults.append(f"the output does not hold {self.answer.right()!r}")
        return faults

    def carry_out(self, world):
        """The reference solution: make the writes with the world's own tools, and give the output."""
        for method, *arguments in self.writes:
            getattr(world, method)(*arguments)
        return self.answer.right() if self.answer else ""


@dataclass
class Job:
    world: type
    prompt: str
    work_out: Callable

    @property
    def name(self):
        return self.work_out.__name__

    def expected(self):
        return self.work_out(self.world())


class JobSet(list):
    def add(self, world, prompt):
        """Decorates a function from a fresh world to what is `Expected`."""
        return lambda work_out: self.append(Job(world, prompt, work_out))


def totals(pairs):
    sums = Counter()
    for key, amount in pairs:
        sums[key] += amount
    return dict(sums)


def top(values, count, **options):
    ranked = Counter(values).most_common(count + 1)
    assert len({value for _, value in ranked}) == len(ranked), "a tie would make the job ambiguous"
    return Figures(dict(ranked[:count]), ranked=True, **options)
