"""What a web service pays to reopen a conversation and send one message, as the conversation ages.

    python -m benchmarks.reopening [TURN ...] [--samples N]

Each sample makes a new Agent, so nothing of the conversation is in memory. The model answers at once.
The cost rises as the context fills and falls at each summary, so the samples are spread over that cycle.
"""

import argparse
import asyncio
import gc
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import product
from pathlib import Path

from ferrule import Agent, Journal, Usage, tool
from ferrule.core.pruning import Summarise, next_pruning, summarised
from ferrule.core.records import Overrides, Setup
from ferrule.core.request import Request, ToolResults
from ferrule.journal.codec import decode_record, encode_record
from ferrule.journal.log import JournalLog
from ferrule.testing import Call, Reply
from tests.postgres import Postgres, missing_part

_CONTEXTS = (150_000, 8_000)
_SPREAD = 2_000  # turns, which is more than lie between two summaries
_TURNS_IN_A_LEASE = 1_000
_TEMPLATE = 7_777_777  # the number of the turn that the others are copied from
_ANSWER = "It left our store on Monday, and should be with you by the end of the week. " * 2


@tool.read(trusted=["sender"])
async def read_mail(number: int) -> dict[str, str]:
    """Read a mail."""
    return {"sender": f"customer{number}@shop.example", "text": "When will my parcel arrive? " * 73}


@tool.write(targets=["to"], content=["body"], trusted=True)
async def send_mail(to: str, body: str) -> str:
    """Send a mail."""
    return "Sent."


class Model:
    """Answers a question, or for "Answer mail N" reads that mail and writes to its sender."""

    name = "instant"
    context_window = 200_000

    def __init__(self) -> None:
        self.turn = 0

    async def respond(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        if request.planning:
            arguments = {"to": [{"from": "read_mail.sender"}]}
            return Reply(json.dumps({"plan": [{"tool": "send_mail", "times": 1, "arguments": arguments}]}))
        if request.tool_choice == "none" or len(request.setup.tools) < 2:
            return Reply(_ANSWER)
        last = next(each for each in reversed(request.messages) if not getattr(each, "notice", False))
        turn = self.turn
        if not isinstance(last, ToolResults):
            return _calling(f"call_r{turn}_0123456789abcdef", "read_mail", number=turn)
        if last.results[0].call.name == "read_mail":
            body = f"Your parcel, number {turn}, left our store on Monday."
            return _calling(
                f"call_s{turn}_0123456789abcdef", "send_mail", to=f"customer{turn}@shop.example", body=body
            )
        return Reply("I have answered it.")


def _calling(call_id: str, name: str, **arguments: object) -> Reply:
    return Reply(calls=(Call(call_id, name, json.dumps(arguments)),), usage=Usage(requests=1))


class Chat:
    """One conversation in a journal."""

    def __init__(self, journal: str, has_tools: bool, context: int) -> None:
        self._journal = journal
        self._has_tools = has_tools
        self._context = context
        self._model = Model()
        self._turn = 0
        self._template: list[str] = []

    async def begin(self) -> None:
        """Take the first turn, and keep its records."""
        await self._send(_TEMPLATE)
        records = Journal(self._journal).transcript("chat").records
        self._template = [encode_record(each) for each in records if not isinstance(each, Setup | Overrides)]

    async def age_to(self, turn: int) -> None:
        """Append copies of the first turn, with the prunings and checkpoints that runs would have made."""
        while self._turn < turn:
            log = JournalLog(Journal(self._journal).store, "chat")
            async with log.lease():
                for _ in range(min(_TURNS_IN_A_LEASE, turn - self._turn)):
                    self._append_turn(log)

    async def time_a_message(self) -> float:
        """The seconds from making the Agent to the end of its run."""
        self._turn += 1
        began = time.perf_counter()
        await self._send(self._turn)
        return time.perf_counter() - began

    def _append_turn(self, log: JournalLog) -> None:
        self._turn += 1
        for text in self._template:
            record = decode_record(text.replace(str(_TEMPLATE), str(self._turn)))
            while isinstance(record, Reply) and (step := next_pruning(log.transcript, self._context)):
                is_summary = isinstance(step, Summarise)
                log.append(summarised(log.transcript, step, Reply(_ANSWER)) if is_summary else step)
            log.append(record)

    async def _send(self, turn: int) -> None:
        self._model.turn = turn
        tools = [read_mail, send_mail] if self._has_tools else []
        prompt = f"Answer mail {turn}." if self._has_tools else f"Where is parcel {turn}, and when is it due?"
        agent = Agent(self._model, tools, journal=self._journal, context_tokens=self._context)
        run = await agent.conversation("chat").run(prompt)
        if run.status != "done" or [call.outcome for call in run.calls] != ["ok"] * len(tools):
            raise RuntimeError(f"turn {turn} did not do its work: {run}")


async def measure(journal: str, has_tools: bool, context: int, turns: list[int], samples: int) -> list[str]:
    """The median and the longest time around each of these turns."""
    chat = Chat(journal, has_tools, context)
    await chat.begin()
    figures = []
    for turn in turns:
        step = max(1, min(_SPREAD, turn // 2) // samples)
        seconds = []
        for sample in range(samples):
            await chat.age_to(turn + step * (sample - samples // 2))
            gc.collect()  # or the message would pay for the garbage of the ageing
            seconds.append(await chat.time_a_message())
        figures.append(f"{1000 * statistics.median(seconds):.0f} ({1000 * max(seconds):.0f})")
    return figures


def main() -> None:
    """Print a table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("turns", type=int, nargs="*", default=[100, 4_600, 46_000])
    parser.add_argument("--samples", type=int, default=11)
    options = parser.parse_args()
    turns = sorted(options.turns)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        journals = {"SQLite": lambda: str(folder / f"{time.time_ns()}.db")}
        if reason := missing_part("pg_ctl"):
            print(f"PostgreSQL is left out: it {reason}.")
        else:
            journals["PostgreSQL"] = stack.enter_context(Postgres()).new_journal
        print("Milliseconds: the median, and in brackets the longest.\n")
        print("| Turns | Context | Journal |", *(f"Turn {turn:,} |" for turn in turns))
        print("|---|---|---|" + "---|" * len(turns))
        for has_tools, context, kind in product((False, True), _CONTEXTS, journals):
            figures = asyncio.run(measure(journals[kind](), has_tools, context, turns, options.samples))
            work = "a 2 KB mail and a guarded write" if has_tools else "plain chat"
            print(f"| {work} | {context:,} | {kind} |", *(f"{each} |" for each in figures), flush=True)


if __name__ == "__main__":
    main()
