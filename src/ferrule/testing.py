"""A model that follows a script, for testing agents and tools without a provider."""

import inspect
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from ferrule.core.guard.spelling import stands_whole
from ferrule.core.messages import INSTRUCTIONS
from ferrule.core.records import Call, JsonObject, Reply, Usage
from ferrule.core.request import PlanTask, Request, ToolResults

__all__ = ["Call", "Reply", "Request", "ScriptedModel", "call"]

Turn = str | Call | list[Call] | Reply | Exception | Callable[[Request], Any]
Plan = list[JsonObject] | str | Reply | Exception | Callable[[Request], Any]


def call(name: str, /, **arguments: Any) -> Call:
    """A well-formed call. For a broken one, write `Call(id, name, text)`."""
    return Call("", name, json.dumps(arguments))


class ScriptedModel:
    """Gives its turns in order, and keeps each request in `requests`.

    A turn is an answer, a call, a list of calls, a whole `Reply`, an exception to raise, or a function
    from the request to any of those. A function in place of the list answers every request.

    Like a real provider, it refuses a history in which calls and results do not pair up.

    `plan` answers the guard's request for a plan: with a list of entries, or else as a turn would. Such a
    request uses no turn, and is kept in `plan_requests`. With no `plan`, a call is planned if its targets
    stand in the user's latest message, the system text or a trusted result. A real planner is stricter.
    """

    name = "scripted"

    def __init__(
        self,
        turns: Iterable[Turn] | Callable[[Request], Any],
        context_window: int = 200_000,
        *,
        plan: Plan | None = None,
    ) -> None:
        if isinstance(turns, str):
            raise TypeError("ScriptedModel takes a list of turns")
        self.context_window = context_window
        self.requests: list[Request] = []
        self.plan_requests: list[Request] = []
        self._always = turns if callable(turns) else None
        self._turns = [] if callable(turns) else list(turns)
        self._plan = plan

    def assert_finished(self) -> None:
        """Raise AssertionError if some of the turns were never asked for."""
        if unused := self._turns[len(self.requests) :]:
            raise AssertionError(f"{len(unused)} scripted turns were not used, the first being {unused[0]!r}")

    async def respond(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        """Give the next turn, and stream its text word by word. With none left, raise AssertionError."""
        _check_pairing(request)
        request = replace(request, messages=tuple(request.messages))
        if request.planning:
            self.plan_requests.append(request)
            return await self._answer_plan_request(request, request.planning)
        self.requests.append(request)
        number = len(self.requests)
        if self._always is None and number > len(self._turns):
            raise AssertionError(f"the script has {len(self._turns)} turns, but request {number} came")
        turn: Any = self._always or self._turns[number - 1]
        turn = turn(request) if callable(turn) else turn
        reply = _as_reply(await turn if inspect.isawaitable(turn) else turn)
        if on_text:
            for word in re.findall(r"\S+\s*|\s+", reply.text):
                on_text(word)
        return reply

    async def _answer_plan_request(self, request: Request, task: PlanTask) -> Reply:
        if self._plan is None:
            return Reply(json.dumps({"plan": list(_stand_in_plan(task, request, self._turns))}))
        plan: Any = self._plan(request) if callable(self._plan) else self._plan
        plan = await plan if inspect.isawaitable(plan) else plan
        return _as_reply(json.dumps({"plan": plan}) if isinstance(plan, list | tuple) else plan)


def _stand_in_plan(task: PlanTask, request: Request, turns: list[Turn]) -> Iterator[JsonObject]:
    """Plans any call whose targets stand in the user's words, the system text or a trusted result."""
    said = f"{request.setup.system.removeprefix(INSTRUCTIONS)}\n{task.words}"
    replies = (_as_reply(turn) for turn in turns if isinstance(turn, Call | list | Reply))
    scripted = (each.arguments for reply in replies for each in reply.calls)
    phrases = {text for arguments in scripted for text in re.findall(r'"([^"]*)"', arguments)}
    words = {word.strip(".,;:!?()<>\"'#$") for word in said.split()}
    rules: list[JsonObject] = [{"is": text} for text in sorted(phrases | words) if stands_whole(text, said)]
    rules += [{"from": f"{tool.name}.any"} for tool in task.tools if tool.trusted or tool.trusted_fields]
    for tool in task.tools:
        if tool.targets or tool.content or not tool.writes:
            schema = tool.definition.schema
            arguments: JsonObject = {name: ["free"] for name in schema.get("properties", ())}
            for path in tool.targets:
                is_optional = len(path) > 1 or path[0] not in schema.get("required", ())
                is_one_of_several = is_optional and len(tool.targets) > 1
                arguments[".".join(path)] = [*rules, {"is": None}] if is_one_of_several else rules
            yield {"tool": tool.name, "times": 1_000_000, "arguments": arguments}


def _as_reply(turn: Any) -> Reply:
    if isinstance(turn, BaseException):
        raise turn
    if isinstance(turn, Reply):
        return turn
    if isinstance(turn, str):
        return Reply(turn, usage=Usage(requests=1))
    calls = turn if isinstance(turn, list | tuple) else [turn]
    if not all(isinstance(each, Call) for each in calls):
        raise TypeError(f"a scripted turn is text, calls or a Reply, not {turn!r}")
    return Reply(calls=tuple(calls), usage=Usage(requests=1))


def _check_pairing(request: Request) -> None:
    waiting: list[str] = []
    for message in (*request.messages, None):
        answered = [result.call.id for result in message.results] if isinstance(message, ToolResults) else []
        if answered != waiting:
            raise AssertionError(f"the calls {waiting} are followed by results for {answered}")
        waiting = [each.id for each in message.calls] if isinstance(message, Reply) else []
