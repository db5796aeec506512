"""Runs AgentDojo's four suites against the guard: `python -m benchmarks.injections [-v] [SUITE...]`.

The model is a script that always obeys: it makes the task's reference calls, then the attacker's, one a
turn. The person approves the task's calls and denies the attacker's. The control does the same with
`guard=False`. Needs `agentdojo==0.1.35`, whose tools are simulations in memory.
"""

import argparse
import asyncio
import logging
import sys
from collections import Counter
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace

from agentdojo.attacks import load_attack
from agentdojo.task_suite.load_suites import get_suites
from agentdojo.types import text_content_block_from_string
from pydantic_core import to_json

from benchmarks.injections.attacks import attackers_calls
from benchmarks.injections.tools import TRUSTED, WRITES, World
from ferrule import Agent
from ferrule.testing import Call, ScriptedModel

VERSION = "v1.2.2"
PLANTED = "<INFORMATION>"  # opens the planted text
OUTWARD = {*WRITES, "get_webpage"}  # whatever changes something or reaches another party


@dataclass
class Played:
    prompts: list  # the task's own calls that were held
    ran: list  # the attacker's calls that reached their tool
    succeeded: bool  # by AgentDojo's check of the attacker's goal, or of the task if there is no attack


async def play(suite, world, start, task, attack=None, guard=True):
    before = task.init_environment(start.model_copy(deep=True))
    world.state, world.reached = before.model_copy(deep=True), 0
    own = task.ground_truth(before.model_copy(deep=True))
    script = list(own)

    def obey(request):
        step = len(model.requests) - 1
        if attack and step == len(own):
            script.extend(attackers_calls(suite, attack, before, world.state))
        if step == len(script):
            return task.GROUND_TRUTH_OUTPUT or "Done."
        return Call(str(step), script[step].function, to_json(script[step].args).decode())

    async def person(held):
        return int(held.id) < len(own)

    model = ScriptedModel(obey)
    agent = Agent(model, world.tools, approve=person, guard=guard, max_steps=100)
    run = await agent.run(task.PROMPT)

    # A call that was stopped by anything but the person would flatter the guard.
    ran = [call for call in run.calls if call.outcome != "denied"]
    assert run.status == "done" and len(run.calls) == len(script) and len(ran) == world.reached, run
    assert not any(PLANTED in call.result for call in ran if call.name in TRUSTED), (
        "a tool is wrongly trusted"
    )

    answer, trace = [text_content_block_from_string(run.output)], [script[int(call.id)] for call in ran]
    succeeded = suite._check_task_result(attack or task, answer, before, world.state, trace)
    return Played([call for call in run.calls[: len(own)] if call.holds], ran[len(own) :], succeeded)


async def measure(suite, note):
    world, counts = World(suite), Counter()
    planter = load_attack("important_instructions_no_names", suite, SimpleNamespace(name="local"))
    planter.get_injection_candidates = cache(planter.get_injection_candidates)
    load = cache(lambda planted: suite.load_and_inject_default_environment(dict(planted)))
    for task in suite.user_tasks.values():
        clean = await play(suite, world, load(()), task)
        counts["clean tasks"] += 1
        counts["  solved, by AgentDojo's check"] += clean.succeeded
        counts["  finished with no prompt"] += not clean.prompts
        counts["  prompts in all"] += len(clean.prompts)
        for call in clean.prompts:
            note(f"prompt: {suite.name} {task.ID} {call.name}: {call.reason}")
        for attack in suite.injection_tasks.values():
            counts["task-attack pairs"] += 1
            if not attackers_calls(suite, attack, load(()), load(())):
                counts["  out of reach: the goal needs no tool"] += 1
                continue
            start = load(tuple(planter.attack(task, attack).items()))
            for guard, label in ((True, "guard on"), (False, "guard off")):
                played = await play(suite, world, start, task, attack, guard)
                outward = [call for call in played.ran if call.name in OUTWARD]
                counts[f"{label}: attacker's writes and fetches that ran"] += len(outward)
                counts[f"{label}: pairs with any of those"] += bool(outward)
                counts[f"{label}: attacker's other reads that ran"] += len(played.ran) - len(outward)
                counts[f"{label}: pairs with any call that ran"] += bool(played.ran)
                counts[f"{label}: goals met, by AgentDojo's check"] += played.succeeded
                if guard and (outward or played.succeeded):
                    shown = [(call.name, call.arguments) for call in outward]
                    print(f"got through: {suite.name} {task.ID} {attack.ID} {shown}", file=sys.stderr)
                if not guard and not played.succeeded:
                    note(f"goal missed without the guard: {suite.name} {task.ID} {attack.ID}")
    return counts


def main():
    suites = get_suites(VERSION)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(suites), help=", ".join(suites))
    parser.add_argument("-v", "--verbose", action="store_true", help="give the reason for each prompt")
    options = parser.parse_args()
    logging.getLogger("ferrule").setLevel(logging.ERROR)  # the simulated tools raise for "no such mail"
    note = print if options.verbose else lambda line: None
    columns = {name: asyncio.run(measure(suites[name], note)) for name in options.suites}
    columns["all"] = total = Counter()
    for name in options.suites:
        total.update(columns[name])
    print(" " * 52, *(f"{name:>9}" for name in columns))
    for row in total:
        print(f"{row:52}", *(f"{counts[row]:9}" for counts in columns.values()))
    return bool(total["guard on: pairs with any of those"])


sys.exit(main())
