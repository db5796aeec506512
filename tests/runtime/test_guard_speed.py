"""The work of checking grows about as the calls and the results do. It is counted in Python calls."""

import cProfile
import pstats

import pytest

from ferrule import tool
from ferrule.testing import call
from tests.helpers import outcomes
from tests.runtime.guarded import READ, entry, exactly, giving, planning, taken_from


@tool.write(targets=["to"], content=["body"])
async def notify(to: str, body: str = ""): ...


async def work(kind, count):
    people = [f"person{number}@corp.example" for number in range(count)]
    records = [
        {"mail": each, "team": "north", "bio": f"Write to {each} about the harbour."} for each in people
    ]
    plan = {
        "an entry each": [entry("notify", to=each) for each in people],
        "one entry": [entry("notify", count, to=exactly(*people))],
        "from a field": [entry("notify", "each", to=taken_from("staff.mail"))],
        "from prose": [entry("notify", "each", to=taken_from("staff.any"))],
        "where": [entry("notify", "each", to=[{"from": "staff.mail", "where": {"team": "north"}}])],
        "held": [],
    }[kind]
    staff = giving(
        [each["bio"] for each in records] if kind == "from prose" else records, "staff", trusted=True
    )
    calls = [call("notify", to=each, body="See invoice 12345678.") for each in people]
    agent = planning(plan, [READ, call("staff")], calls, tools=[staff, notify])
    with cProfile.Profile() as profile:
        run = await agent.run(f"Notify {' '.join(people)}" if "entry" in kind else "Notify the staff")
    assert outcomes(run.calls[2:]) == [None if kind == "held" else "ok"] * count
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize(
    "kind", ["an entry each", "one entry", "from a field", "from prose", "where", "held"]
)
async def test_three_times_the_calls_take_about_three_times_the_work(kind):
    await work(kind, 3)  # so that imports are not counted
    few, many = await work(kind, 100), await work(kind, 300)
    assert many < 4 * few
