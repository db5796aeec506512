"""Drives one conversation from a terminal or a pipe.

The commands are sync, so each step runs on one `asyncio.Runner` while the trace shows it on stderr. When
a run pauses on a terminal, the person is asked about its held calls, like ones together, and the run is
resumed with each answer. In a pipe it stays paused, and `report` prints the command that goes on.
"""

import asyncio
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from typing import Any

from rich.console import Console

from ferrule.cli.groups import grouped, names_a_group, with_groups_expanded
from ferrule.cli.pauses import how_to_decide, print_held
from ferrule.cli.questions import ask_about, ask_about_group, can_ask
from ferrule.cli.shell import Location, Option, command_line
from ferrule.cli.terminal import print_json, visible
from ferrule.cli.trace import Trace
from ferrule.core.events import ToolCall
from ferrule.errors import ModelError
from ferrule.runtime.as_json import run_as_json
from ferrule.runtime.conversation import Conversation
from ferrule.runtime.decisions import Decisions
from ferrule.runtime.run import Run
from ferrule.runtime.stream import Stream

EXIT_DONE = 0
EXIT_FAILED = 1
EXIT_PAUSED = 3


class Dialogue:
    """A conversation, with its trace.

    Args:
        chat: A Conversation or a RemoteConversation.
        location: How another command finds this conversation.
        by: Who makes the decisions, for the record.
        run_options: Keywords for each of its runs, such as `deps`.
    """

    def __init__(
        self, chat: Any, runner: asyncio.Runner, location: Location, by: str | None, **run_options: Any
    ) -> None:
        self.trace = Trace(Console(file=sys.stderr, highlight=False))
        self._chat = chat
        self._runner = runner
        self._location = location
        self._by = by
        self._run_options = run_options

    def send(self, prompt: Any) -> Run[str]:
        """Run a prompt, until the run ends or the person leaves it paused."""
        run = self._show(self._chat.stream(prompt, **self._run_options))
        return self._ask_while_paused(run)

    def resume(self, decisions: Decisions) -> Run[str]:
        """Go on with these decisions, until the run ends or the person leaves it paused."""
        if names_a_group(decisions):
            decisions = with_groups_expanded(decisions, self._pending())
        return self._ask_while_paused(self._resume_once(decisions))

    def follow(self) -> Run[str]:
        """Join a run that is going on elsewhere. Only a RemoteConversation can."""
        return self._ask_while_paused(self._show(self._chat.follow()))

    def cancel(self) -> None:
        """Stop a run that is going on elsewhere. Only a RemoteConversation can."""
        self._runner.run(self._chat.cancel())

    def command(self, name: str, decisions: Iterable[Option] = ()) -> str:
        """The shell command that does `name`, such as "resume", to this conversation."""
        return command_line(name, self._location.options, self._chat.id, decisions)

    def report(self, run: Run[str], as_json: bool = False) -> int:
        """Print the answer, or why there is none, and return the exit status."""
        approvals = print_held(self.trace, run.pending, self.command("resume"))
        self.trace.summary(run)
        if run.status == "done":
            exit_status = EXIT_DONE
        elif run.status == "paused":
            exit_status = EXIT_PAUSED
            if self._location.note:
                self.trace.note(self._location.note)
            self.trace.note(how_to_decide(self.command("resume", approvals)), style="")
        else:
            exit_status = EXIT_FAILED
            reason = run.reason or "the provider gave no reason"
            self.trace.note(f"Stopped ({run.status}): {reason}", "yellow")
        if as_json:
            print_json(run_as_json(run))
        elif run.answered or run.status == "truncated":
            print(visible(run.text.strip()), flush=True)
        return exit_status

    def _pending(self) -> list[ToolCall]:
        if isinstance(self._chat, Conversation):
            return self._chat.pending
        return list(self._runner.run(self._chat.pending()))

    def _resume_once(self, decisions: Decisions) -> Run[str]:
        return self._show(self._chat.resume_stream(**self._run_options, **decisions, by=self._by))

    def _show(self, events: Stream[Run[str]]) -> Run[str]:
        """Run a stream to its end, and trace it."""

        async def consume() -> Run[str]:
            async with events:
                return await self.trace.follow(events)

        try:
            with redirect_stdout(sys.stderr):  # what tools print is not the answer
                return self._runner.run(consume())
        except ModelError as error:
            lines = [str(error), self._location.note, f"To try again: {self.command('resume')}"]
            raise ModelError("\n".join(filter(None, lines))) from error

    def _ask_while_paused(self, run: Run[str]) -> Run[str]:
        """Ask one question at a time, since a no may make the later ones pointless."""
        one_by_one: set[str] = set()
        while run.pending and can_ask():
            group = grouped(run.pending)[0]
            if len(group) == 1 or group[0].id in one_by_one:
                decisions = ask_about(group[0], self.trace)
            else:
                decisions = ask_about_group(group, self.trace)
            if decisions is None:
                break
            if not decisions:
                one_by_one.update(call.id for call in group)
                continue
            try:
                run = self._resume_once(decisions)
            except ValueError as error:  # an edit that is not valid; the call is still held
                self.trace.note(str(error), "red")
        return run
