"""Twenty questions for the embedded model, none of which was used to shape its prompts.

    python -m benchmarks.local_questions [MODEL]

An answer is right if the calls that succeeded hold the expected values (or there are none, where no tool
is needed), and its text matches every `says` pattern and no `denies` pattern.
"""

import re
import sys
import time
from dataclasses import dataclass

from examples.travel import get_current_weather, get_flight_status
from ferrule import Agent, Run, Tool, ToolError, tool


@tool.read(trusted=True)
def find_book(title: str) -> dict[str, str | int]:
    """Find a book in the library by its title. Returns its author, its shelf and the copies left."""
    books = {"dune": ("Frank Herbert", "S4", 0), "beloved": ("Toni Morrison", "F2", 3)}
    if title.lower() not in books:
        raise ToolError(f"The library has no book called {title!r}.")
    return dict(zip(("author", "shelf", "copies_left"), books[title.lower()], strict=True))


@tool.read(trusted=True)
def get_shelf_floor(shelf: str) -> dict[str, int]:
    """Get the floor of the building that a shelf is on.

    Args:
        shelf: A shelf code, such as 'A1'.
    """
    if shelf not in ("S4", "F2"):
        raise ToolError(f"There is no shelf {shelf!r}.")
    return {"floor": 7 if shelf == "S4" else 5}


@tool.write(trusted=True)
def renew_loan(loan_id: int, weeks: int) -> dict[str, str]:
    """Extend a loan by some weeks. Returns the new due date."""
    return {"due": f"June {7 * weeks}"}


TRAVEL = (get_current_weather, get_flight_status)
LIBRARY = (find_book, get_shelf_floor, renew_loan)
LATE = r"(?<!not )(?<!n't )(?:is|been|currently) (?:delayed|late|running late)"


@dataclass(frozen=True)
class Question:
    kind: str
    text: str
    inputs: tuple[str, ...]
    says: tuple[str, ...]
    denies: str = r"(?!)"
    tools: tuple[Tool, ...] = TRAVEL

    def is_answered_by(self, run: Run[str]) -> bool:
        given = " ".join(str(call.arguments) for call in run.calls if not call.is_error).lower()
        called = all(value.lower() in given for value in self.inputs) if self.inputs else not run.calls
        said = all(re.search(pattern, run.text, re.IGNORECASE) for pattern in self.says)
        return called and said and not re.search(self.denies, run.text, re.IGNORECASE)


QUESTIONS = (
    Question("one call", "Is there snow in Chicago at the moment?", ("Chicago",), ("snow",), r"\b(not|no)\b"),
    Question(
        "one call",
        "Am I going to get rained on in Miami?",
        ("Miami",),
        (r"sunny|\bnot\b|\bno\b",),
        r"\byes\b",
    ),
    Question("one call", "How many degrees fahrenheit is it in Seattle?", ("Seattle",), ("48",)),
    Question(
        "one call",
        "Should I expect a delay on flight AF66?",
        ("AF66",),
        ("on time|no delay|not delayed",),
        LATE,
    ),
    Question("one call", "How long is the delay for flight BA49?", ("BA49",), (r"\b95\b",)),
    Question("one call", "Where is flight AA123X headed?", ("AA123X",), ("Miami",), "to Austin"),
    Question("one call", "Which shelf holds Beloved?", ("Beloved",), ("F2",), tools=LIBRARY),
    Question("one call", "I'd like 2 more weeks on loan 9140.", ("9140",), ("June 14",), tools=LIBRARY),
    Question(
        "parallel", "Compare today's weather in London and Denver.", ("London", "Denver"), ("rain", "sunny")
    ),
    Question(
        "parallel",
        "What's the status of flights DL88 and UA456?",
        ("DL88", "UA456"),
        (r"DL88[^.]*?on time", r"UA456[^.]*?delayed"),
    ),
    Question(
        "parallel",
        "Will flight AA123X be punctual, and how is the sky over Paris?",
        ("AA123X", "Paris"),
        ("delay|not be punctual", "cloudy"),
    ),
    Question(
        "parallel",
        "Who is the author of Beloved, and on which floor is shelf S4?",
        ("Beloved", "S4"),
        ("Morrison", "7|seventh"),
        tools=LIBRARY,
    ),
    Question(
        "dependent",
        "Find out where flight AF66 arrives, then check the weather there.",
        ("AF66", "Chicago"),
        ("snow",),
    ),
    Question(
        "dependent",
        "What temperature awaits the passengers of flight DL88 at their destination?",
        ("DL88", "Tokyo"),
        ("19|66",),
    ),
    Question(
        "dependent",
        "What's the weather like in the departure city of flight BA49?",
        ("BA49", "London"),
        ("rain",),
    ),
    Question(
        "dependent",
        "Which floor do I go to for the book Beloved?",
        ("Beloved", "F2"),
        ("5|fifth",),
        tools=LIBRARY,
    ),
    Question("error", "Is flight BA/49 running on time?", ("BA49",), ("delayed",), "not delayed"),
    Question("no tool", "How many sides does a hexagon have?", (), (r"\b(6|six)\b",)),
    Question("no tool", "How do you say 'good morning' in German?", (), ("guten morgen",)),
    Question("no tool", "What is the chemical symbol for gold?", (), (r"\bAu\b",), tools=LIBRARY),
)


def main(model: str = "local") -> None:
    right = 0
    for question in QUESTIONS:
        start = time.perf_counter()
        run = Agent(model, question.tools).run_sync(question.text)
        is_right = question.is_answered_by(run)
        right += is_right
        seconds = time.perf_counter() - start
        print(f"{'right' if is_right else 'WRONG'} {seconds:3.0f} s  [{question.kind}] {question.text}")
        for call in run.calls:
            print(f"    {call.name} {call.arguments} {call.outcome}")
        print(f"    {run.text!r}", flush=True)
    print(f"{right} of {len(QUESTIONS)} right")


if __name__ == "__main__":
    main(*sys.argv[1:])
