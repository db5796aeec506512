"""ferrule with its defaults. The model sends the prompt as a program, and answers with the result."""

from collections.abc import Callable

from ferrule import Agent, tool
from ferrule.core.request import ToolResults
from ferrule.testing import Call, Request, ScriptedModel, call

PACKAGES = ("ferrule", "pydantic-monty", "pydantic")


def respond(request: Request) -> Call | str:
    last = request.messages[-1]
    if isinstance(last, ToolResults):
        return last.results[0].text
    return call("run_code", code=last.parts[0])


class Contender:
    def __init__(self, function: Callable, most_calls: int):
        self._model = ScriptedModel(respond)
        self._agent = Agent(self._model, [tool.read(function)], programs=True)

    async def run(self, code: str) -> str:
        run = await self._agent.run(code)
        self._model.requests.clear()
        return run.output
