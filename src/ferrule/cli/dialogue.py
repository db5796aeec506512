"""Drives one conversation from a terminal or a pipe, and puts its held calls to the person."""

import asyncio
import json
import shlex
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

from rich.console import Console

from ferrule.cli.terminal import print_json, visible
from ferrule.cli.trace import Trace
from ferrule.core.events import ToolCall
from ferrule.core.records import JsonObject
from ferrule.errors import ModelError
from ferrule.runtime.as_json import run_as_json
from ferrule.runtime.decisions import Decisions
from ferrule.runtime.run import Run
from ferrule.runtime.stream import Stream

PAUSED = 3


class Dialogue:
    """`chat` is a Conversation or a RemoteConversation, and `given` goes to each of its runs."""

    def __init__(self, chat: Any, runner: asyncio.Runner, resume_command: str, **given: Any) -> None:
        self.trace = Trace(Console(file=sys.stderr, highlight=False))
        self._chat = chat
        self._given = given
        self._runner = runner
        self._resume_command = resume_command

    def send(self, prompt: Any) -> Run[str]:
        return self._settle(self._follow(self._chat.stream(prompt, **self._given)))

    def resume(self, decisions: Decisions) -> Run[str]:
        return self._settle(self._follow(self._chat.resume_stream(**self._given, **decisions)))

    def watch(self) -> Run[str]:
        return self._settle(self._follow(self._chat.follow()))

    def cancel(self) -> None:
        self._runner.run(self._chat.cancel())

    def report(self, run: Run[str], as_json: bool = False) -> int:
        """Print the answer, or why there is none, and give the exit status."""
        for call in run.pending:
            self.trace.held(call)
        self.trace.summary(run)
        if run.status == "paused":
            approvals = " ".join(f"--approve {shlex.quote(call.id)}" for call in run.pending)
            self.trace.note(
                f"\nTo go on (or use --deny CALL=REASON):\n  {self._resume_command} {approvals}", ""
            )
        elif run.status != "done":
            self.trace.note(
                f"Stopped ({run.status}): {run.reason or 'the provider gave no reason'}", "yellow"
            )
        if as_json:
            print_json(run_as_json(run))
        elif run.answered or run.status == "truncated":
            print(visible(run.text.strip()), flush=True)
        return {"done": 0, "paused": PAUSED}.get(run.status, 1)

    def _follow(self, events: Stream[Run[str]]) -> Run[str]:
        async def follow() -> Run[str]:
            async with events:
                return await self.trace.follow(events)

        try:
            with redirect_stdout(sys.stderr):  # what tools print is not the answer
                return self._runner.run(follow())
        except ModelError as error:
            raise ModelError(f"{error}\nTo try again: {self._resume_command}") from error

    def _settle(self, run: Run[str]) -> Run[str]:
        """One question at a time, so that a call which a no has made pointless is not asked about."""
        while run.pending and sys.stdin.isatty() and sys.stderr.isatty():
            decisions = self._ask(run.pending[0])
            if decisions is None:
                break
            try:
                run = self._follow(self._chat.resume_stream(**self._given, **decisions))
            except ValueError as error:
                self.trace.note(str(error), "red")
        return run

    def _ask(self, call: ToolCall) -> Decisions | None:
        _discard_typed_ahead()
        self.trace.held(call)
        answers: dict[str, tuple[str, Callable[[], Decisions | None]]] = {
            "y": ("yes", lambda: {"approve": [call.id]}),
            "n": ("no", lambda: {"deny": {call.id: ask_line("Why not? (the model reads this) ")}}),
            "e": ("edit", lambda: {"edit": {call.id: self._edited(call.arguments)}}),
            "l": ("later", lambda: None),
        }
        if "guard" in call.holds:
            answers["t"] = ("trust these targets", lambda: {"remember": {call.id: "target"}})
            answers["a"] = ("always allow this tool", lambda: {"remember": {call.id: "tool"}})
        menu = ", ".join(f"[{key}]{label[1:]}" for key, (label, _) in answers.items())
        try:
            while True:
                answer = ask_line(f"Run it? {menu}: ").lower()
                if answer[:1] in answers and answers[answer[0]][0].startswith(answer):
                    return answers[answer[0]][1]()
        except (EOFError, KeyboardInterrupt):
            return None

    def _edited(self, arguments: JsonObject) -> JsonObject:
        while True:
            try:
                return arguments | dict(json.loads(ask_line('Changes, as JSON such as {"cents": 500}: ')))
            except (TypeError, ValueError) as error:
                self.trace.note(f"That is not a JSON object: {error}", "red")


def ask_line(question: str) -> str:
    if sys.stdin.isatty() and sys.stdout.isatty():
        return input(question).strip()
    print(question if sys.stdin.isatty() else "", end="", file=sys.stderr, flush=True)
    return input().strip()


def _discard_typed_ahead() -> None:
    """A key pressed before the question was shown is no answer to it."""
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)
