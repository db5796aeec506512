"""Puts recorded questions to a `FirstDecisions`, and gives its answers as JSON values."""

from dataclasses import asdict

from ferrule import Usage
from ferrule.testing import Call, Reply


def plain(answer):
    if isinstance(answer, list):
        return [plain(each) for each in answer]
    return {type(answer).__name__: asdict(answer)}


def _reply(fields):
    calls = tuple(Call(**call) for call in fields["calls"])
    return Reply(fields["text"], calls, fields["stop"], Usage(**fields["usage"]))


def answers_to(decisions, records, limits, questions):
    answers, step = [], None
    for count, method, argument in questions:
        so_far = records[:count]
        if method == "next":
            step = decisions.next(so_far, limits, argument)
            answers.append(plain(step))
        elif method == "summarised":
            answers.append(plain(decisions.summarised(so_far, step, argument and _reply(argument))))
        elif method == "conclude":
            answers.append(plain(decisions.conclude(so_far, argument)))
        else:
            answers.append(decisions.can_prune(so_far, limits))
    return answers
