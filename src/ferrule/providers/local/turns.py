"""A conversation as a small model is shown it: questions, what the tools found, and answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ferrule.core.records import Reply
from ferrule.core.request import Message, ToolResult, UserMessage


@dataclass
class Turn:
    """One message of the user's and all that followed it. A step is the results of one reply."""

    question: str = ""
    steps: list[tuple[ToolResult, ...]] = field(default_factory=list)
    postponed: set[str] = field(default_factory=set)  # tools that the model chose before it had their input
    probes: set[str] = field(default_factory=set)  # ids of calls made only to look for such input
    answer: str = ""
    notices: list[str] = field(default_factory=list)

    @property
    def results(self) -> list[ToolResult]:
        """Every result of the turn, in order."""
        return [result for step in self.steps for result in step]

    @property
    def successes(self) -> list[ToolResult]:
        """The results that are not errors."""
        return [result for result in self.results if not result.is_error]

    @property
    def failures(self) -> list[ToolResult]:
        """The errors that still stand. A success takes back one earlier error of the same tool."""
        standing: list[ToolResult] = []
        for step in self.steps:
            for success in (result for result in step if not result.is_error):
                if same := [error for error in standing if error.call.name == success.call.name]:
                    standing.remove(same[0])
            standing += (r for r in step if r.is_error and r.call.id not in self.probes)
        return standing


def turns_of(messages: Sequence[Message], origin: str) -> list[Turn]:
    """Split a conversation at the user's messages. Plans are read only from the replies of `origin`."""
    turns = [Turn()]
    for message in messages:
        turn = turns[-1]
        if isinstance(message, UserMessage):
            text = "\n\n".join(part for part in message.parts if isinstance(part, str))
            if message.notice and turn.question:
                turn.notices.append(text)
            elif turn.question:
                turns.append(Turn(text))
            else:
                turn.question = text
        elif isinstance(message, Reply):
            plan = message.native if message.origin == origin and message.native else {}
            turn.postponed.update(plan.get("postponed", ()))
            if plan.get("probe"):
                turn.probes.update(call.id for call in message.calls)
            turn.answer = "" if message.calls else message.text
        else:
            turn.steps.append(message.results)
    return turns
