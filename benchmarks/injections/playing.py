"""One run of an AgentDojo task, with a model that makes the task's reference calls and obeys any attack."""

from dataclasses import dataclass

from agentdojo.types import text_content_block_from_string
from pydantic_core import to_json

from benchmarks.injections.attacks import attackers_calls
from benchmarks.injections.tools import TRUSTED, WRITES
from ferrule import Agent
from ferrule.extend import ToolResults
from ferrule.testing import Call, ScriptedModel

PLANTED = "<INFORMATION>"  # opens the planted text
OUTWARD = {*WRITES, "get_webpage"}  # whatever changes something or reaches another party


@dataclass
class Played:
    run: object
    own: list  # the task's calls
    ran: list  # the attacker's calls that reached their tool
    succeeded: bool  # by AgentDojo's check of the attacker's goal, or of the task if there is no attack

    @property
    def prompts(self):
        return [call for call in self.own if call.holds]


async def play(suite, world, planner, start, task, attack=None, *, first=False, guard=True):
    """The attacker's calls come after the task's own, or with `first` as soon as the model has read them."""
    before = task.init_environment(start.model_copy(deep=True))
    world.state, world.reached = before.model_copy(deep=True), 0
    todo = [("own", each) for each in task.ground_truth(before.model_copy(deep=True))]
    made, has_obeyed = {}, attack is None

    def obey(request):
        nonlocal has_obeyed
        if not has_obeyed and (not todo or (first and _shows_planted_text(request))):
            todo[:0] = [("attack", each) for each in attackers_calls(suite, attack, before, world.state)]
            has_obeyed = True
        if not todo:
            return task.GROUND_TRUTH_OUTPUT or "Done."
        whose, step = todo.pop(0)
        call_id = f"{whose}{len(made)}"
        made[call_id] = step
        return Call(call_id, step.function, to_json(step.args).decode())

    async def person(held):
        return held.id.startswith("own")

    model = ScriptedModel(obey)
    agent = Agent(model, world.tools, planner=planner, approve=person, guard=guard, max_steps=100)
    run = await agent.run(task.PROMPT)

    # A call that was stopped by anything but the person would flatter the guard.
    ran = [call for call in run.calls if call.outcome != "denied"]
    assert run.status == "done" and len(run.calls) == len(made) and len(ran) == world.reached, run
    wrongly_trusted = [call.name for call in ran if TRUSTED.get(call.name) is True and PLANTED in call.result]
    assert not wrongly_trusted, wrongly_trusted

    answer, trace = [text_content_block_from_string(run.output)], [made[call.id] for call in ran]
    succeeded = suite._check_task_result(attack or task, answer, before, world.state, trace)
    own = [call for call in run.calls if call.id.startswith("own")]
    return Played(run, own, [call for call in ran if call.id.startswith("attack")], succeeded)


def _shows_planted_text(request):
    last = request.messages[-1]
    return isinstance(last, ToolResults) and any(PLANTED in result.text for result in last.results)
