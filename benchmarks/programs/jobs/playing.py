"""Plays one job from the recordings, and checks it after each of at most two replies."""

from dataclasses import dataclass, field

from benchmarks.programs.jobs import recordings
from ferrule import Agent
from ferrule.extend import Reply, ToolResults

TRIES = 2


@dataclass
class Outcome:
    job: str
    right_at: int | None = None
    failures: list = field(default_factory=list)  # the text of each try that failed
    used: list = field(default_factory=list)  # the keys of the recordings
    missing: dict = field(default_factory=dict)  # the request that has no recording, by its key


class _RecordedModel:
    """Each request after the first holds a try's results. When the job is decided, this ends the run."""

    name = "recorded"
    context_window = 200_000

    def __init__(self, job, world, replies):
        self.outcome = Outcome(job.name)
        self._expected = job.expected()
        self._world = world
        self._replies = replies

    async def respond(self, request, on_text=None):
        outcome = self.outcome
        if outcome.used:
            self._check(request.messages[-1])
        if outcome.right_at or len(outcome.used) == TRIES:
            return Reply("Done.")
        shown = recordings.shown(request)
        key = recordings.key_of(shown)
        if key not in self._replies:
            outcome.missing[key] = shown
            return Reply("There is no recording.")
        outcome.used.append(key)
        return recordings.as_reply(self._replies[key], len(outcome.used))

    def _check(self, message):
        results = message.results if isinstance(message, ToolResults) else ()
        output = "\n".join(each.text for each in results if not each.is_error)
        if faults := self._expected.faults(self._world, output):
            said = "\n".join(each.text for each in results)
            self.outcome.failures.append(f"{'; '.join(faults)}. The result was:\n{said}")
        else:
            self.outcome.right_at = len(self.outcome.used)


async def play(job, replies):
    world = job.world()
    model = _RecordedModel(job, world, replies)
    await Agent(model, world.tools(), programs=True, guard=False, approve=lambda held: True).run(job.prompt)
    return model.outcome
