from langchain.agents import create_agent
from langchain.tools import tool
from langchain_openai import ChatOpenAI

from benchmarks.overhead.work import MODEL, SYSTEM, TIMEOUT_SECONDS


class Contender:
    def __init__(self, url, functions):
        self.agent = create_agent(
            ChatOpenAI(model=MODEL, base_url=url, timeout=TIMEOUT_SECONDS, use_responses_api=False),
            [tool(function, parse_docstring=True) for function in functions],
            system_prompt=SYSTEM,
        )

    async def run(self, prompt):
        return (await self.agent.ainvoke(_state(prompt)))["messages"][-1].content

    async def stream(self, prompt, show):
        async for chunk, _ in self.agent.astream(_state(prompt), stream_mode="messages"):
            show(chunk.content)


def _state(prompt):
    return {"messages": [{"role": "user", "content": prompt}]}
