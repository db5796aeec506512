"""Shows a run as it happens: each call, its result and its time."""

import time
from collections.abc import AsyncIterator
from contextlib import ExitStack
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from ferrule.cli.terminal import clipped, literal, visible
from ferrule.core.events import CallEnd, CallProgress, CallStart, TextDelta, ToolCall
from ferrule.quality.display import counted, duration, exact
from ferrule.runtime.run import Run

_MARKS = {
    "ok": ("✓", "green"),
    "error": ("✗", "red"),
    "not_run": ("–", "yellow"),
    "denied": ("–", "yellow"),
    "unknown": ("?", "bold red"),
}


class Trace:
    """Everything from a model or tool goes in as `Text`, which rich reads no markup in."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self._written: list[str] = []  # the model's text so far in this turn
        self._running: dict[str, str] = {}
        self._shown: set[str] = set()  # the calls that have had their line
        self._seconds = 0.0  # of work since the last summary
        self._spinner = Spinner("dots", style="cyan")

    async def follow(self, events: AsyncIterator[Any]) -> Run[Any]:
        began, live = time.monotonic(), None
        self._written, self._running = [], {}
        with ExitStack() as stack:
            async for event in events:
                if live is None and self.console.is_terminal:  # only now: a download may show its own bars
                    live = stack.enter_context(
                        Live(console=self.console, get_renderable=self._status, transient=True)
                    )
                if isinstance(event, Run):
                    run = event
                else:
                    self._show(event)
        self._seconds += time.monotonic() - began
        for call in run.calls:
            if call.outcome is None and call.id not in self._shown:
                self._announce(call, " is held" if call.holds else " waits")
        return run

    def summary(self, run: Run[Any]) -> None:
        counts = {"request": run.usage.requests, "call": len(run.calls), "token": run.usage.total_tokens}
        facts = (counted(number, noun) for noun, number in counts.items())
        self.note(" · ".join([run.status, *facts, duration(self._seconds)]))
        self._seconds = 0.0

    def note(self, text: str, style: str = "dim") -> None:
        self.console.print(Text(visible(text), style), soft_wrap=True)

    def started(self, call: ToolCall, whole: bool = False, state: str = "") -> None:
        line = Text.assemble(("→ ", "cyan"), (clipped(call.name, 64), "bold"), "(")
        for position, (name, value) in enumerate(call.arguments.items()):
            shown = literal(value) if whole else clipped(literal(value), 80)
            line.append(f"{', ' if position else ''}{exact(name)}=", "dim").append(shown, "cyan")
        if not call.arguments and call.raw_arguments.strip() != "{}":
            line.append(clipped(call.raw_arguments, 160), "red")
        self.console.print(line.append(")").append(state, "yellow"), soft_wrap=True)

    def ended(self, call: ToolCall, whole: bool = False) -> None:
        mark, colour = _MARKS[call.outcome or "not_run"]
        head = Text.assemble(
            (f"{mark} {clipped(call.name, 64)}", colour), (f" {duration(call.seconds)}  ", "dim")
        )
        room = 400 if call.is_error else max(120, 2 * self.console.width - len(head))
        result = call.result or ""
        shown = visible(result).replace("\n", "\n    ") if whole else clipped(result, room)
        self.console.print(head.append(shown, colour if call.is_error else "dim"), soft_wrap=True)

    def held(self, call: ToolCall) -> None:
        """Every argument whole, and the longest first, so that it cannot push the others off the screen."""
        print_line = self.console.print
        print_line(
            Text.assemble(("\n! ", "bold yellow"), (exact(call.name), "bold"), f" is held ({call.id})")
        )
        if call.description:
            print_line(Text(f"  {clipped(call.description, 400)}", "dim"), soft_wrap=True)
        values = [(exact(name), literal(value)) for name, value in call.arguments.items()]
        for name, value in sorted(values, key=lambda pair: -(len(pair[1]) // 200)):
            print_line(Text.assemble(f"    {name} = ", (value, "cyan")), soft_wrap=True)
        print_line(Text(f"  {exact(call.reason or '')}", "yellow"), soft_wrap=True)

    def _show(self, event: Any) -> None:
        match event:
            case TextDelta(text):
                self._written.append(text)
            case CallStart(call):
                self._running[call.id] = call.name
                self._announce(call)
            case CallProgress(call_id, text):
                self.note(f"  {self._running.get(call_id, '')}: {clipped(text, 200)}")
            case CallEnd(call):
                self._running.pop(call.id, None)
                self.ended(call)

    def _announce(self, call: ToolCall, state: str = "") -> None:
        if remark := "".join(self._written).strip():
            self.note(remark, "italic dim")
        self._written = []
        self._shown.add(call.id)
        self.started(call, state=state)

    def _status(self) -> Group:
        running = ", ".join(list(self._running.values())[:5])
        self._spinner.update(text=Text(clipped(running, 100) or "the model is writing", "dim"))
        tail = visible("".join(self._written[-400:])[-3 * self.console.width :]).splitlines()[-6:]
        return Group(*map(Text, tail), self._spinner)
