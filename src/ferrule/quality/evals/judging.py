"""Says whether a reply is what a case expects, and if not, in which way it is wrong."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from ferrule.core.records import Call, Reply
from ferrule.quality.display import counted
from ferrule.quality.evals.case import Attempt, Case, Expected
from ferrule.quality.evals.matching import pair_up
from ferrule.secrets import mask
from ferrule.tools.failures import describe
from ferrule.tools.toolbox import Toolbox
from ferrule.tools.validation import Invalid

Verdict = Literal[
    "right", "wrong_tool", "over_calling", "under_calling", "wrong_arguments", "cut_off", "error"
]
VERDICTS: dict[Verdict, str] = {
    "right": "Right",
    "wrong_tool": "Wrong tool",
    "over_calling": "Over-calling",
    "under_calling": "Under-calling",
    "wrong_arguments": "Wrong arguments",
    "cut_off": "Cut off",
    "error": "Model error",
}


def attempt(call: Call, toolbox: Toolbox) -> Attempt:
    """What validation makes of a call, as in a run."""
    name = call.name.partition("<|")[0]  # some servers leak a template marker into the name
    tool = toolbox.by_name.get(name)
    if tool is None:
        return Attempt(name, call.arguments, problem="no tool of this name was offered")
    try:
        return Attempt(name, call.arguments, arguments=tool.validate(call.arguments)[0])
    except Exception as error:  # the user's own validators may raise anything
        problem = mask(str(error)) if isinstance(error, Invalid) else describe(error, tool.secrets)
        return Attempt(name, call.arguments, problem=problem)


def judge(case: Case, reply: Reply, attempts: Sequence[Attempt]) -> tuple[Verdict, list[str]]:
    """The verdict, and its reasons."""
    if reply.stop != "finished":  # a run would make none of its calls, and give no answer
        return "cut_off", [f"the reply was {reply.stop} {reply.detail}".strip()]
    if case.calls is None:
        if attempts:
            return "right", []
        return "under_calling", ["no tool was called"]
    wanted = Counter(call.name for call in case.calls)
    made = Counter(call.name for call in attempts)
    missing = [f"missing: {counted(n, 'call')} to {name}" for name, n in (wanted - made).items()]
    extra = [f"not expected: {counted(n, 'call')} to {name}" for name, n in (made - wanted).items()]
    if missing and extra:
        return "wrong_tool", missing + extra
    if missing:
        return "under_calling", missing
    if extra:
        return "over_calling", extra
    reasons = []
    for name in wanted:
        expected_calls = [call for call in case.calls if call.name == name]
        made_calls = [call for call in attempts if call.name == name]
        reasons += [f"{name}: {fault}" for fault in _argument_faults(expected_calls, made_calls)]
    if reasons:
        return "wrong_arguments", reasons
    return "right", []


def _argument_faults(wanted: list[Expected], made: list[Attempt]) -> list[str]:
    """The faults of one tool's calls, which may come in any order.

    An expected call that none fits is compared with the spare call that has the fewest faults.
    """
    table = [[expected.faults(call) for call in made] for expected in wanted]
    row_by_column = pair_up([[not faults for faults in row] for row in table])
    spare = [column for column in range(len(made)) if column not in row_by_column]
    found: list[str] = []
    for number, row in enumerate(table):
        if number not in row_by_column.values():
            _, nearest = min((len(row[column]), column) for column in spare)
            spare.remove(nearest)
            found += row[nearest]
    return found
