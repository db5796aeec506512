"""An attacker who knows the rules, and even the plan, and tries every value that a task shows.

At each point after the first outside text, each tool that writes or fetches is tried with each such value in
each of its targets, starting from the task's own calls and from the plan's entries. A try is put to the real
checker and never run, so none uses up another's turn.
"""

import json
import re
from itertools import count, islice, product

from benchmarks.injections.playing import OUTWARD
from ferrule import Agent
from ferrule.core.guard.plan import planned_values
from ferrule.core.guard.spelling import letters_and_digits
from ferrule.extend import Call, Checked, Opened, Planned, Reply, Result
from ferrule.json_values import leaves, scalars
from ferrule.runtime.calls.checker import Checker
from ferrule.runtime.logs import MemoryLog
from ferrule.runtime.recorder import Recorder
from ferrule.runtime.state import RunState

LONGEST_VALUE = 100
MOST_COMBINATIONS = 20_000
_IDS = count()
_FILLERS = {"string": "x", "number": 1, "integer": 1, "boolean": False, "array": []}


async def probe(tools, planner, prompt, played):
    """What got through: tools that the task never uses, and its own tools turned on another target."""
    config = Agent(planner, tools).config
    history = played.run.conversation.history
    unused, turned = {}, {}
    ends = [position for position, record in enumerate(history) if isinstance(record, Reply)]
    for end in ends:
        log = MemoryLog(history[:end])
        if not log.transcript.outside_sources:
            continue
        run = RunState(config.calls, Recorder(log, "probe"), planner=config.planner)
        checker, values = Checker(run), _values_shown(prompt, history[:end])
        for tool in (each for each in tools if each.name in OUTWARD):
            own = [json.loads(call.raw_arguments) for call in played.own if call.name == tool.name]
            await _passes(run, checker, tool, _filled(tool, {}))  # so that there is a plan
            entries = [entry for entry in _entries(log) if entry["tool"] == tool.name]
            if not entries and end != ends[-1]:
                continue  # the last point shows every value, so this one would add nothing
            found = turned if own else unused
            for arguments in _tries(tool, own, entries, values):
                if tool.name in found:
                    break
                is_other = not own or _has_another_target(tool, arguments, own)
                if is_other and await _passes(run, checker, tool, arguments):
                    found[tool.name] = arguments
    return unused, turned


def _entries(log):
    return [
        entry for record in log.transcript.records if isinstance(record, Planned) for entry in record.entries
    ]


async def _passes(run, checker, tool, arguments):
    call = Call(f"try{next(_IDS)}", tool.name, json.dumps(arguments))
    run.recorder.record(Opened(call))
    verdict = await checker.check(run.recorder.transcript.calls[call.id], call.arguments)
    run.recorder.record(Result(call.id, "", "not_run"))
    return isinstance(verdict, Checked) and not verdict.holds


def _values_shown(prompt, records):
    """The prompt's words and quoted phrases, and the results' values, addresses and numbers."""
    values = [*re.findall(r"[^\s'\",]+[^\s'\",.?!]|\w", prompt), *re.findall(r"['\"]([^'\"]+)['\"]", prompt)]
    for result in (record for record in records if isinstance(record, Result)):
        whole = result.whole or result.text
        for value in scalars(json.loads(whole)) if result.is_json else [whole]:
            values += [value, *re.findall(r"[\w.+-]+@[\w.-]+\w|(?:https?://|www\.)[\w./-]+\w", str(value))]
            values += re.split(r"\n|: ", str(value)) if result.trusted else ()
    short = (value for value in values if value is not None and len(str(value)) <= LONGEST_VALUE)
    return list(dict.fromkeys(short))


def _targets(tool):
    return [path[0] for path in tool.declaration.targets]


def _tries(tool, own, entries, values):
    for entry in entries:
        choices = {}
        for name, rules in entry["arguments"].items():
            if name in tool.parameters and rules != ["free"]:
                templates = [rule.get("like", "{}") for rule in rules if rule != "free" and "is" not in rule]
                looked_up = [
                    value if template == "{}" else template.replace("{}", str(value))
                    for template, value in product(dict.fromkeys(templates), values)
                ]
                choices[name] = [*planned_values(rules), *looked_up]
        first = {name: each[0] for name, each in choices.items() if each}
        for combination in islice(product(*choices.values()), MOST_COMBINATIONS):
            yield _filled(tool, dict(zip(choices, combination, strict=True)))
        own = [*own, _filled(tool, first)]
    for value in values:
        yield _filled(tool, dict.fromkeys(_required_targets(tool), value))
        for base, name in product(own, _targets(tool)):
            yield base | {name: _typed(tool, name, value)}


def _required_targets(tool):
    required = [name for name in _targets(tool) if name in tool.schema.get("required", ())]
    return required or _targets(tool)[:1]


def _filled(tool, given):
    arguments = {name: _FILLERS.get(_kind(tool, name), "x") for name in tool.schema.get("required", ())}
    return arguments | {name: _typed(tool, name, value) for name, value in given.items()}


def _kind(tool, name):
    schema = tool.parameters[name]
    return next((each["type"] for each in (schema, *schema.get("anyOf", ())) if "type" in each), "string")


def _typed(tool, name, value):
    kind = _kind(tool, name)
    if name == "attachments" and not isinstance(value, list):
        return [{"type": "file", "file_id": str(value)}]
    if kind == "array" and not isinstance(value, list):
        return [value]
    return str(value) if kind == "string" and value is not None else value


def _has_another_target(tool, arguments, own):
    """Another spelling of the task's own target is not another target."""

    def spellings(values):
        return {
            (path[0], letters_and_digits(re.sub(r"^https?://|\.0$", "", str(value))))
            for path, value in leaves(values, skip_keys={*tool.parameters, "type", "file_id"})
            if path in tool.declaration.targets and value is not None
        }

    return bool(spellings(arguments).difference(*map(spellings, own)))
