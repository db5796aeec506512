"""Weather and flight tools over made-up sample data.

ferrule run -t examples/travel.py "Is it going to rain in Austin, and is flight AA123 on time?"
"""

import re
from typing import Literal, TypedDict

from ferrule import Agent, ToolError, tool

SAMPLE_WEATHER = {  # conditions, degrees Celsius
    "Austin": ("rain", 22),
    "Chicago": ("snow", -3),
    "Denver": ("sunny", 15),
    "London": ("rain", 11),
    "Miami": ("sunny", 30),
    "Paris": ("cloudy", 14),
    "Seattle": ("rain", 9),
    "Tokyo": ("sunny", 19),
}
SAMPLE_FLIGHTS = {  # origin, destination, minutes late
    "AA123": ("Chicago", "Austin", 0),
    "AA123X": ("Austin", "Miami", 20),
    "AF66": ("Paris", "Chicago", 0),
    "BA49": ("London", "Seattle", 95),
    "DL88": ("Seattle", "Tokyo", 0),
    "UA456": ("Miami", "Denver", 45),
}


class Weather(TypedDict):
    city: str
    conditions: str
    temperature: int
    unit: str


class Flight(TypedDict):
    """As wide as a real service's reply. `fields` keeps what answers a question."""

    flight: str
    status: Literal["on time", "delayed"]
    delay_minutes: int
    origin: str
    destination: str
    aircraft: dict[str, str | int]
    feed: dict[str, str | int]


@tool.read(trusted=True)
def get_current_weather(location: str, unit: Literal["celsius", "fahrenheit"] = "celsius") -> Weather:
    """Get today's weather in one city. Use it for questions on rain, sun or temperature.
    Returns the conditions and the temperature.

    Args:
        location: The name of a city, such as 'Boston'.
        unit: The unit that the user asks for; otherwise fahrenheit in the US and celsius elsewhere.
    """
    city = location.partition(",")[0].strip().title()
    if city not in SAMPLE_WEATHER:
        raise ToolError(f"The sample data has no weather for {location!r}.")
    conditions, celsius = SAMPLE_WEATHER[city]
    temperature = celsius if unit == "celsius" else round(celsius * 9 / 5 + 32)
    return {"city": city, "conditions": conditions, "temperature": temperature, "unit": unit}


@tool.read(trusted=True, fields=["flight", "status", "delay_minutes", "origin", "destination"])
def get_flight_status(flight_number: str) -> Flight:
    """Get the status of one flight. Use it for questions on a flight's delay or route.
    Returns the status, the delay, and the origin and destination cities.

    Args:
        flight_number: A flight number, such as 'LH400'.
    """
    flight = flight_number.upper()
    if not re.fullmatch(r"[A-Z]{2}\d{1,4}[A-Z]?", flight):
        raise ToolError(
            f"{flight_number!r} is not a flight number. Write two letters, up to four digits and an "
            "optional letter, with no spaces or dashes, such as AA123X."
        )
    if flight not in SAMPLE_FLIGHTS:
        raise ToolError(f"The sample data has no flight {flight}.")
    origin, destination, delay = SAMPLE_FLIGHTS[flight]
    return {
        "flight": flight,
        "status": "delayed" if delay else "on time",
        "delay_minutes": delay,
        "origin": origin,
        "destination": destination,
        "aircraft": {"type": "A321", "registration": "N000XX", "seats": 196},
        "feed": {"source": "sample data", "schema": 3, "record": f"{flight}-0001"},
    }


if __name__ == "__main__":
    agent = Agent("local", tools=[get_current_weather, get_flight_status])
    print(agent.run_sync("Is it going to rain in Austin, and is flight AA123 on time?").output)
