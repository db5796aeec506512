"""The tools and the script that the server and every contender share."""

from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple

MODEL = "gpt-4.1"
SYSTEM = "You answer questions about the weather."
MAX_STEPS = 1000
# With 1,000 runs on one busy loop, the OpenAI SDK's 5 s for connecting would expire and cause retries.
TIMEOUT_SECONDS = 600

Function = Callable[..., Awaitable[str]]


class Script(NamedTuple):
    """One run. It travels as the prompt, so the server needs no state."""

    steps: int  # requests; the last is answered with text, and the others with calls
    calls: int = 2  # in each of those others
    tools: int = 10
    result_chars: int = 80
    words: int = 8  # in the answer; a stream has one in each delta
    latency: float = 0  # seconds before each reply
    pace: float = 0  # seconds between deltas
    run: int = 0  # gives each run its own arguments, so that results that cross over are caught

    def answer(self) -> list[str]:
        return [f"w{number} " for number in range(self.words - 1)] + ["done."]

    def turn(self, step: int) -> list[tuple[str, dict]]:
        """The names and arguments of a step's calls."""
        numbers = range(step * self.calls, (step + 1) * self.calls)
        return [
            (tool_name(n % self.tools), {"city": f"Town {self.run}-{n}", "days": n % 7 + 1, "unit": "kelvin"})
            for n in numbers
        ]

    def result(self, name: str, city: str, days: int, unit: str) -> str:
        text = f"{name} expects {days} dry days in {city}, at 290 {unit}."
        return (text + " Light wind, few clouds." * (self.result_chars // 24))[: self.result_chars - 1] + "."

    def functions(self) -> list[Function]:
        return [self._function(tool_name(number)) for number in range(self.tools)]

    def _function(self, name: str) -> Function:
        async def forecast(city: str, days: int = 3, unit: Literal["celsius", "kelvin"] = "celsius") -> str:
            """Forecast the weather in one city. Use it for any question about the coming days.

            Args:
                city: The city with its state or country, such as 'Austin, TX'.
                days: How many days to cover, from 1 to 7.
                unit: The unit of the temperatures.
            """
            return self.result(name, city, days, unit)

        forecast.__name__ = forecast.__qualname__ = name
        return forecast


def tool_name(number: int) -> str:
    return f"forecast_{number}"
