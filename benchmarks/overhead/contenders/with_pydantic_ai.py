from openai import AsyncOpenAI
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.overhead.work import MAX_STEPS, MODEL, SYSTEM, TIMEOUT_SECONDS


class Contender:
    def __init__(self, url, functions):
        # A timeout among the model's settings would leave the one for connecting as it is.
        client = AsyncOpenAI(base_url=url, timeout=TIMEOUT_SECONDS)
        self.agent = Agent(
            OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=client)),
            tools=functions,
            instructions=SYSTEM,
        )

    async def run(self, prompt):
        return (await self.agent.run(prompt, usage_limits=UsageLimits(request_limit=MAX_STEPS))).output

    async def stream(self, prompt, show):
        async with self.agent.run_stream(prompt) as result:
            async for text in result.stream_text(delta=True, debounce_by=None):
                show(text)
