from agno.agent import Agent, RunEvent
from agno.models.openai import OpenAIChat

from benchmarks.overhead.work import MODEL, SYSTEM, TIMEOUT_SECONDS


class Contender:
    def __init__(self, url, functions):
        self.agent = Agent(
            model=OpenAIChat(id=MODEL, base_url=url, timeout=TIMEOUT_SECONDS),
            tools=functions,
            instructions=SYSTEM,
            telemetry=False,
        )

    async def run(self, prompt):
        return (await self.agent.arun(prompt)).content

    async def stream(self, prompt, show):
        async for event in self.agent.arun(prompt, stream=True):
            if event.event == RunEvent.run_content:
                show(event.content)
