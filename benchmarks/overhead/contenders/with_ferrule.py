from benchmarks.overhead.work import MAX_STEPS, MODEL, SYSTEM
from ferrule import Agent, TextDelta, tool
from ferrule.providers import HttpModel


class Contender:
    def __init__(self, url, functions):
        self.agent = Agent(
            HttpModel(f"openai-chat:{MODEL}", base_url=url),
            [tool.read(function) for function in functions],
            system=SYSTEM,
            max_steps=MAX_STEPS,
            context_tokens=1_000_000,
        )

    async def run(self, prompt):
        return (await self.agent.run(prompt)).output

    async def stream(self, prompt, show):
        async for event in self.agent.stream(prompt):
            if isinstance(event, TextDelta):
                show(event.text)
