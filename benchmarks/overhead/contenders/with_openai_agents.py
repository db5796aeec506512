from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

from benchmarks.overhead.work import MAX_STEPS, MODEL, SYSTEM, TIMEOUT_SECONDS


class Contender:
    def __init__(self, url, functions):
        set_tracing_disabled(True)
        self.agent = Agent(
            name="weather",
            model=OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(base_url=url, timeout=TIMEOUT_SECONDS)),
            tools=[function_tool(function) for function in functions],
            instructions=SYSTEM,
        )

    async def run(self, prompt):
        return (await Runner.run(self.agent, prompt, max_turns=MAX_STEPS)).final_output

    async def stream(self, prompt, show):
        async for event in Runner.run_streamed(self.agent, prompt).stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                show(event.data.delta)
