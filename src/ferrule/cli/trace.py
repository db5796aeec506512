"""Shows a run as it happens: each call, its result and its time."""

import time
from collections.abc import AsyncIterator
from contextlib import ExitStack
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from ferrule.cli.programs import Folding, Tally, code_of, print_code
from ferrule.cli.terminal import clipped, literal, visible
from ferrule.cli.wrapping import behind_bar
from ferrule.core.events import CallEnd, CallProgress, CallStart, TextDelta, ToolCall
from ferrule.quality.display import counted, duration, exact
from ferrule.runtime.run import Run

_MOST_OPEN_CALLS_LISTED = 10
_MOST_LINES_OF_CODE = 60
_SECONDS_BETWEEN_TALLIES = 10  # in a pipe, which has no spinner
_SYMBOLS = {
    "ok": ("✓", "green"),
    "error": ("✗", "red"),
    "not_run": ("–", "yellow"),
    "denied": ("–", "yellow"),
    "unknown": ("?", "bold red"),
}


class Trace:
    """Prints the events of runs on a console.

    Everything from a model or tool is passed as `Text`, so that rich reads no markup in it.
    """

    def __init__(self, console: Console) -> None:
        self.console = console
        self._model_text: list[str] = []  # the model's text so far in this turn
        self._running: dict[str, str] = {}  # the names of running calls, by id
        self._announced: set[str] = set()  # the calls that have had their line
        self._folding = Folding()
        self._in_programs: dict[str, ToolCall] = {}  # the running calls of programs, by id
        self._tallies: dict[str, Tally] = {}  # of running programs, by id
        self._tallied_at = 0.0
        self._seconds = 0.0  # of work since the last summary
        self._spinner = Spinner("dots", style="cyan")

    async def follow(self, events: AsyncIterator[Any]) -> Run[Any]:
        """Show each event of a stream, and return the Run with which it ends."""
        began = time.monotonic()
        live = None
        self._model_text = []
        self._running = {}
        self._in_programs = {}
        self._tallies = {}
        self._tallied_at = began
        with ExitStack() as stack:
            async for event in events:
                # The spinner waits for the first event, since a model's download shows its own bars.
                if live is None and self.console.is_terminal:
                    live = stack.enter_context(
                        Live(console=self.console, get_renderable=self._status, transient=True)
                    )
                if isinstance(event, Run):
                    run = event
                else:
                    self._show(event)
        self._seconds += time.monotonic() - began
        self._announce_open_calls(run)
        for call in run.calls:
            if call.outcome is None:
                self.program_so_far(call)
        return run

    def summary(self, run: Run[Any]) -> None:
        """Print a run's status and counts, and the time of work since the last summary."""
        calls = sum(1 + len(call.calls) for call in run.calls)
        counts = {"request": run.usage.requests, "call": calls, "token": run.usage.total_tokens}
        facts = (counted(number, noun) for noun, number in counts.items())
        self.note(" · ".join([run.status, *facts, duration(self._seconds)]))
        self._seconds = 0.0

    def note(self, text: str, style: str = "dim") -> None:
        """Print text in a rich style, with control characters spelt out and no line breaks added."""
        self.console.print(Text(visible(text), style), soft_wrap=True)

    def quote(self, text: str, style: str = "") -> None:
        """Print a model's prose behind a bar, so that it cannot pass for ferrule's own lines."""
        width = self.console.width if self.console.is_terminal else None
        self.console.print(Text("\n").join(behind_bar("", visible(text), width, style)), soft_wrap=True)

    def started(self, call: ToolCall, whole: bool = False, state: str = "") -> None:
        """Print a call with its arguments, which are clipped unless `whole`, and then its `state`."""
        code = code_of(call)
        arguments = _arguments(call, whole) if code is None else ""
        line = Text.assemble(("→ ", "cyan"), (clipped(call.name, 64), "bold"), arguments, (state, "yellow"))
        self.console.print(line, soft_wrap=True)
        if code is not None:
            print_code(self.console, code, None if whole else _MOST_LINES_OF_CODE)

    def ended(self, call: ToolCall, whole: bool = False) -> None:
        """Print a call's outcome, its time and its result, which is clipped unless `whole`."""
        self.program_so_far(call)
        symbol, colour = _SYMBOLS[call.outcome or "not_run"]
        line = Text()
        line.append(f"{symbol} {clipped(call.name, 64)}", colour)
        line.append(f" {duration(call.seconds)}  ", "dim")
        result = call.result or ""
        if whole:
            shown = visible(result).replace("\n", "\n    ")
        elif call.is_error:
            shown = clipped(result, 400)
        else:
            rest_of_two_lines = 2 * self.console.width - len(line)
            shown = clipped(result, max(120, rest_of_two_lines))
        line.append(shown, colour if call.is_error else "dim")
        self.console.print(line, soft_wrap=True)

    def ended_in_program(self, call: ToolCall, whole: bool = False) -> None:
        """Print a program's call on one line, unless enough like it have been. `whole` prints any, uncut."""
        if not (self._folding.shows_end(call) or whole):
            return
        symbol, colour = _SYMBOLS[call.outcome or "not_run"]
        line = Text.assemble("  ", (f"{symbol} {clipped(call.name, 64)}", colour), _arguments(call, whole))
        line.append(f" {duration(call.seconds)}  ", "dim")
        result = call.result or ""
        if whole:
            shown = visible(result).replace("\n", "\n      ")
        else:
            shown = clipped(result, 400 if call.is_error else max(40, self.console.width - line.cell_len))
        line.append(shown, colour if call.is_error else "dim")
        self.console.print(line, soft_wrap=True)

    def program_so_far(self, call: ToolCall) -> None:
        """Count the calls that a program has made, if this is one."""
        for each in call.calls:
            if each.is_error:  # it may have ended before this trace began
                self.ended_in_program(each)
        self._print_tally(Tally(call.calls))

    def _print_tally(self, tally: Tally) -> None:
        for line in tally.lines():
            self.console.print(line, soft_wrap=True)

    def _show(self, event: Any) -> None:
        match event:
            case CallStart(call) if "/" in call.id:
                self._in_programs[call.id] = call
                self._tally_of(call).add(call.name, "running")
            case CallProgress(call_id, text) if inner := self._in_programs.get(call_id):
                if self._folding.shows_progress(inner):
                    self.note(f"    {clipped(inner.name, 64)}: {clipped(text, 200)}")
            case CallEnd(call) if "/" in call.id:
                self._end_in_program(call)
            case TextDelta(text):
                self._model_text.append(text)
            case CallStart(call):
                self._running[call.id] = call.name
                self._announce(call)
            case CallProgress(call_id, text):
                self.note(f"  {self._running.get(call_id, '')}: {clipped(text, 200)}")
            case CallEnd(call):
                self._running.pop(call.id, None)
                self._tallies.pop(call.id, None)
                self.ended(call)

    def _tally_of(self, call: ToolCall) -> Tally:
        return self._tallies.setdefault(call.id.rpartition("/")[0], Tally())

    def _end_in_program(self, call: ToolCall) -> None:
        tally = self._tally_of(call)
        if self._in_programs.pop(call.id, None):
            tally.add(call.name, "running", -1)
        tally.add(call.name, call.outcome or "not_run")
        self.ended_in_program(call)
        if not self.console.is_terminal and time.monotonic() > self._tallied_at + _SECONDS_BETWEEN_TALLIES:
            self._tallied_at = time.monotonic()
            self._print_tally(tally)

    def _announce_open_calls(self, run: Run[Any]) -> None:
        new = [call for call in run.calls if call.outcome is None and call.id not in self._announced]
        for call in new[:_MOST_OPEN_CALLS_LISTED]:
            self._announce(call, " is held" if call.holds else " waits")
        if rest := new[_MOST_OPEN_CALLS_LISTED:]:
            self.note(f"  … and {len(rest):,} more")
            self._announced.update(call.id for call in rest)

    def _announce(self, call: ToolCall, state: str = "") -> None:
        """Print what the model wrote before a call, and then the call."""
        if remark := "".join(self._model_text).strip():
            self.quote(remark, "italic dim")
        self._model_text = []
        if call.id in self._announced and code_of(call) is not None:
            self.console.print(Text.assemble(("→ ", "cyan"), (call.name, "bold"), " goes on"))
        else:
            self.started(call, state=state)
        self._announced.add(call.id)

    def _status(self) -> Group:
        """The live part of the display: the end of the model's text, programs' counts, and a spinner."""
        running = ", ".join(list(self._running.values())[:5])
        self._spinner.update(text=Text(clipped(running, 100) or "the model is writing", "dim"))
        recent_text = "".join(self._model_text[-400:])
        three_lines = 3 * self.console.width
        last_lines = visible(recent_text[-three_lines:]).splitlines()[-6:]
        tallies = [line for tally in list(self._tallies.values()) for line in tally.lines()]
        return Group(*map(Text, last_lines), *tallies[-10:], self._spinner)


def _arguments(call: ToolCall, whole: bool) -> Text:
    line = Text("(")
    separator = ""
    for name, value in call.arguments.items():
        shown = literal(value) if whole else clipped(literal(value), 80)
        line.append(f"{separator}{exact(name)}=", "dim")
        line.append(shown, "cyan")
        separator = ", "
    failed_validation = not call.arguments and call.raw_arguments.strip() != "{}"
    if failed_validation:
        line.append(clipped(call.raw_arguments, 160), "red")
    line.append(")")
    return line
