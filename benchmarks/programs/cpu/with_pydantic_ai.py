"""Pydantic AI's code mode with its defaults, but for its caps on calls. The model is as ferrule's."""

from collections.abc import Callable

from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, UserPromptPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage
from pydantic_ai_harness import CodeMode

PACKAGES = ("pydantic-ai-harness", "pydantic-ai-slim", "pydantic-monty", "pydantic")


async def respond(messages, _) -> ModelResponse:
    last = messages[-1].parts[-1]
    if isinstance(last, UserPromptPart):
        part = ToolCallPart("run_code", {"code": last.content})
    else:
        part = TextPart(str(last.content))
    return ModelResponse([part], usage=RequestUsage(input_tokens=1))  # or the test model would estimate it


class Contender:
    def __init__(self, function: Callable, most_calls: int):
        limits = {"max_suspensions": 3 * most_calls}
        capabilities = [CodeMode(max_tool_calls=most_calls, resource_limits=limits)]
        self._agent = Agent(FunctionModel(respond), tools=[function], capabilities=capabilities)

    async def run(self, code: str) -> str:
        return (await self._agent.run(code)).output
